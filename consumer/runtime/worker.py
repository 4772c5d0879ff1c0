"""One member of the consumer group: the poll loop, and the handling of assigned and released partitions."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from confluent_kafka import KafkaException

from consumer.config import Settings
from consumer.errors import OlosError
from consumer.join.limits import check_capacity
from consumer.kafka.cluster import Cluster
from consumer.kafka.group import GroupMember
from consumer.kafka.producer import TopicProducer
from consumer.kafka.topics import prepare_topics
from consumer.kafka.topology import Topology
from consumer.log import logger
from consumer.metrics.worker_status import WorkerStatus
from consumer.processing.stream_task import StreamTask
from consumer.runtime.dead_letters import DeadLetterProducer
from consumer.runtime.frame_consumer import FrameConsumer
from consumer.runtime.input_consumer import InputConsumer
from consumer.runtime.report_coordinator import ReportCoordinator
from consumer.runtime.source_manager import SourceManager
from consumer.runtime.task_consumer import log_retriable_errors
from consumer.runtime.task_manager import TaskManager
from consumer.runtime.timers import DutyCycleLimiter, PeriodicTimer, get_heartbeat_seconds
from consumer.state.checkpoint import create_state_identities
from consumer.state.checkpoint_writer import CheckpointWriter
from consumer.state.restore import StateRestorer
from consumer.state.topic_monitor import TopicMonitor

# The owner of this partition of the topology's publisher topic is the group's publisher.
_PUBLISHER_PARTITION = 0
_POLL_TIMEOUT_SECONDS = 0.1
_BACKLOG_SLEEP_SECONDS = 0.01
_FRAME_INTERVAL_SECONDS = 1
_FLUSH_TIMEOUT_SECONDS = 5
_FIRST_CHECKPOINT_RETRY_SECONDS = 5


def run_worker(
    settings: Settings, status: WorkerStatus, http_port: int, should_stop: Callable[[], bool]
) -> None:
    """Run the poll loop until ``should_stop`` returns True, then checkpoint and leave the group.

    Outages are retried. ``status`` receives the reports, metrics and health that the HTTP server shows.
    ``http_port`` is the port that the server has bound, for the log.
    """
    try:
        with ExitStack() as resources:
            worker = _Worker(settings, status, resources)
            group, host = settings.kafka.group, settings.http.host
            logger.info("joining group %s; status page at http://%s:%d/", group, host, http_port)
            while not should_stop():
                worker.run_once()
            worker.shutdown()
    except KafkaException as exception:
        raise OlosError(f"the Kafka client failed: {exception.args[0].str()}") from None


class _Worker:
    """Owns the runtime's components, whose Kafka clients ``resources`` closes."""

    def __init__(self, settings: Settings, status: WorkerStatus, resources: ExitStack) -> None:
        kafka = settings.kafka
        self._settings, self._status = settings, status
        self._cluster = cluster = Cluster(kafka)
        self._producer = producer = cluster.clients.create_producer()
        self._topology = topology = Topology(settings)
        topics = prepare_topics(cluster, topology)
        monitored_names = [*sorted(topology.consumed_topics), kafka.state_topic]
        self._topic_monitor = monitor = TopicMonitor(cluster, [topics[name] for name in monitored_names])
        self._identities = identities = create_state_identities(settings, topics)
        self._dead_letters = DeadLetterProducer(TopicProducer(producer, kafka.dead_letter_topic))
        self._task_managers: dict[str, TaskManager[Any]] = {}
        if topology.row_settings.experiments:
            self._task_managers[kafka.input_topic] = TaskManager(
                partial(InputConsumer, cluster, topology.row_settings, monitor, self._dead_letters)
            )
        if topology.plans:
            self._task_managers[kafka.repartition_topic] = TaskManager(
                partial(FrameConsumer, cluster, identities, monitor)
            )
        self._coordinator = ReportCoordinator(
            cluster, settings, self._identities, self._topic_monitor, producer
        )
        resources.enter_context(closing(self._coordinator))
        self._coordinator.restore_global_state(status.record_heartbeat)
        self._source_managers = {
            topic: SourceManager(
                cluster,
                settings,
                topic,
                identities,
                monitor,
                self._coordinator.summary_store,
                TopicProducer(producer, kafka.repartition_topic),
                self._dead_letters,
            )
            for topic in sorted(topology.source_topics)
        }
        for manager in self._consuming_managers:
            resources.callback(manager.close)
        self._restorer: StateRestorer | None = None
        resources.callback(self._close_restorer)
        self._group_member = GroupMember(cluster, topology.consumed_topics, self._release_partitions)
        resources.enter_context(closing(self._group_member))
        self._checkpoint_writer = CheckpointWriter(
            TopicProducer(producer, kafka.state_topic),
            self._topic_monitor,
            self._identities,
            self._dead_letters.flush,
            self._group_member.commit_offsets,
        )
        self._frame_timer = PeriodicTimer(_FRAME_INTERVAL_SECONDS)
        # The summaries of join tasks also control how fast the sources are read.
        max_summary_seconds = _FRAME_INTERVAL_SECONDS if topology.plans else kafka.publish_seconds
        self._summary_timer = PeriodicTimer(min(kafka.publish_seconds, max_summary_seconds))
        self._heartbeat_timer = PeriodicTimer(get_heartbeat_seconds(settings))
        self._summary_limiter, self._report_limiter = DutyCycleLimiter(), DutyCycleLimiter()
        self._next_checkpoint_time = 0.0
        self._has_been_ready = False

    @property
    def _tasks(self) -> list[StreamTask]:
        return [task for manager in self._task_managers.values() for task in manager.tasks]

    @property
    def _consuming_managers(self) -> list[TaskManager[Any]]:
        return [
            *(source.task_manager for source in self._source_managers.values()),
            *self._task_managers.values(),
        ]

    @property
    def _is_source_blocked(self) -> bool:
        """Whether an outage keeps events from being decoded, so that the join tasks must become stale."""
        return any(source.task_manager.is_blocked for source in self._source_managers.values())

    @property
    def _has_backlog(self) -> bool:
        return any(manager.has_backlog for manager in self._consuming_managers)

    def run_once(self) -> None:
        """Run one iteration of the poll loop: rebalance, restore, process a batch, then the jobs now due."""
        self._status.record_heartbeat()
        self._group_member.poll()
        with log_retriable_errors():
            self._restore_assigned_partitions()
        self._poll_input()
        self._producer.poll(0)
        self._coordinator.poll()
        now = time.time()
        sources = self._source_managers.values()
        if sources and (self._frame_timer.poll(now) or any(source.needs_flush for source in sources)):
            with log_retriable_errors():
                self._update_sources()
        if self._summary_timer.poll(now):
            self._update_lag()
            self._run_throttled(self._send_summaries, self._summary_limiter)
        if self._heartbeat_timer.poll(now):
            with log_retriable_errors():
                self._send_heartbeat()
        if self._has_been_ready and self._coordinator.timer.poll(now):
            self._run_throttled(self._update_report, self._report_limiter)
        if time.monotonic() >= self._next_checkpoint_time:
            self._commit_tasks()
        self._update_metrics()

    def shutdown(self) -> None:
        """Checkpoint and publish once more. Raises OlosError if the checkpoint fails, which loses no data."""
        logger.info("stopping")
        self._status.set_ready(False)
        for topic in self._source_managers:
            self._drain_source(topic)
        is_committed = self._checkpoint_writer.commit_tasks(self._tasks)
        if is_committed:
            self._send_summaries()
            if self._coordinator.is_publisher:
                self._coordinator.poll()
                self._update_report()
            self._coordinator.flush_summaries(_FLUSH_TIMEOUT_SECONDS)
        self._producer.flush(_FLUSH_TIMEOUT_SECONDS)
        if not is_committed:
            raise OlosError(
                "stopped without a last checkpoint; the next worker will read those records again"
            )

    def _poll_input(self) -> None:
        """Process a batch of input, blocking no longer than until the next timer fires."""
        now = time.time()
        timeout_seconds = min(_POLL_TIMEOUT_SECONDS, self._summary_timer.get_remaining_seconds(now))
        if self._has_been_ready:
            timeout_seconds = min(timeout_seconds, self._coordinator.timer.get_remaining_seconds(now))
        if self._dead_letters.has_backpressure:
            self._producer.poll(timeout_seconds)
            return
        if self._restorer:
            timeout_seconds = 0
        if self._source_managers:
            self._poll_all_topics(timeout_seconds)
        else:
            self._poll_records(self._task_managers[self._settings.kafka.input_topic], timeout_seconds)

    def _poll_records(self, manager: TaskManager[Any], timeout_seconds: float) -> None:
        with log_retriable_errors():
            self._status.metrics.message_count += manager.poll(timeout_seconds)

    def _poll_all_topics(self, timeout_seconds: float) -> None:
        """Process a batch of each topic. No consumer blocks, since an idle topic would delay a busy one."""
        kafka, deadline = self._settings.kafka, time.monotonic() + timeout_seconds
        managers = [source.task_manager for source in self._source_managers.values() if source.has_capacity]
        if kafka.input_topic in self._task_managers:
            managers.append(self._task_managers[kafka.input_topic])
        for manager in managers:
            self._poll_records(manager, 0)
        frame_manager = self._task_managers[kafka.repartition_topic]
        with log_retriable_errors():
            if frame_manager.poll(0):
                check_capacity([task.store for task in frame_manager.tasks], self._settings.join)
        if not any(manager.has_full_batch for manager in [*managers, frame_manager]):
            remaining_seconds = max(deadline - time.monotonic(), 0)
            time.sleep(
                min(remaining_seconds, _BACKLOG_SLEEP_SECONDS) if self._has_backlog else remaining_seconds
            )

    def _update_sources(self) -> None:
        """Start, pause and rewind the source partitions, and send their frames."""
        self._topic_monitor.check_topic_ids()
        for topic, source in self._source_managers.items():
            source.start_tasks(self._group_member.partitions[topic])
            source.apply_backpressure()
            source.send_frames()

    def _drain_source(self, topic: str) -> None:
        """Send the buffered events of ``topic``, so that the next owner does not read them again."""
        with log_retriable_errors():
            self._topic_monitor.check_topic_ids()
            self._source_managers[topic].flush_frames()
        self._commit_source_offsets(topic)

    def _commit_source_offsets(self, topic: str) -> None:
        if topic not in self._task_managers:  # A partition has one group offset, and a task's has precedence.
            self._group_member.commit_offsets(topic, self._source_managers[topic].get_commits())

    def _restore_assigned_partitions(self) -> None:
        """Advance the restore of the assigned partitions that have no tasks yet, one topic at a time."""
        unrestored = {
            topic: partitions
            for topic, manager in self._task_managers.items()
            if (partitions := self._group_member.partitions[topic] - manager.partitions)
        }
        is_ready = self._group_member.has_joined and not unrestored
        self._status.set_ready(is_ready)
        self._has_been_ready |= is_ready
        if self._restorer and self._restorer.partitions != unrestored.get(self._restorer.topic):
            self._close_restorer()
        if not unrestored:
            return
        if self._restorer is None:
            self._topic_monitor.check_topic_ids()
            topic, state_topic = min(unrestored), self._topic_monitor.state_topic
            self._restorer = StateRestorer(
                self._cluster, self._settings, self._identities, topic, state_topic, unrestored[topic]
            )
        if self._restorer.poll():
            self._start_tasks(self._restorer)
            self._close_restorer()

    def _start_tasks(self, restorer: StateRestorer) -> None:
        topic, (restored_tasks, new_tasks) = restorer.topic, restorer.create_tasks()
        self._checkpoint_writer.add_restored_tasks(topic, restored_tasks, restorer.index)
        self._task_managers[topic].add_tasks(restored_tasks, new_tasks)
        logger.info(
            "took partitions %s, restoring %d states, of topic %s",
            sorted(restorer.partitions),
            len(restored_tasks),
            topic,
        )
        publisher_manager = self._task_managers[self._topology.publisher_topic]
        self._coordinator.is_publisher = _PUBLISHER_PARTITION in publisher_manager.partitions
        self._coordinator.timer.mark_dirty(time.time())
        if new_tasks:
            self._commit_tasks()
        self._send_summaries()

    def _close_restorer(self) -> None:
        if self._restorer:
            self._restorer.close()
            self._restorer = None

    def _release_partitions(self, topic: str, partitions: set[int], is_revoked: bool) -> None:
        """Stop reading ``partitions`` of ``topic``. Progress is stored first if revoked, but not if lost."""
        if topic in self._source_managers:
            if is_revoked:
                self._drain_source(topic)
            self._source_managers[topic].remove_partitions(partitions)
        if topic in self._task_managers:
            self._stop_tasks(topic, partitions, is_revoked)
        logger.info("gave up partitions %s of topic %s", sorted(partitions), topic)

    def _stop_tasks(self, topic: str, partitions: set[int], is_revoked: bool) -> None:
        tasks = [task for task in self._task_managers[topic].tasks if task.partition in partitions]
        if topic == self._topology.publisher_topic and _PUBLISHER_PARTITION in partitions:
            self._coordinator.is_publisher = False
            self._status.stop_publishing()
        if tasks and is_revoked:
            self._checkpoint_writer.commit_tasks(tasks)
        self._task_managers[topic].remove_tasks(tasks)
        self._checkpoint_writer.remove_tasks(tasks)
        self._coordinator.remove_tasks(tasks)
        # A running restore could miss the checkpoints that another owner writes for these partitions.
        self._close_restorer()

    def _send_summaries(self) -> None:
        # Without a checkpoint, the next owner could start a task elsewhere and contradict its summaries.
        tasks = list(filter(self._checkpoint_writer.has_checkpoint, self._tasks))
        if self._is_source_blocked:
            tasks = [task for task in tasks if task.experiment not in self._topology.plans]
        with log_retriable_errors():
            self._coordinator.send_summaries(tasks)

    def _send_heartbeat(self) -> None:
        """Repeat the summaries of the partitions that can be consumed. The others become stale."""
        has_backpressure = self._dead_letters.has_backpressure
        self._dead_letters.retry_failed_records()
        self._topic_monitor.check_topic_ids()
        for topic, manager in self._task_managers.items():
            is_source_blocked = topic == self._settings.kafka.repartition_topic and self._is_source_blocked
            if not (has_backpressure or manager.is_blocked or is_source_blocked):
                leaderless = self._topic_monitor.topics[topic].leaderless_partitions
                self._coordinator.repeat_summaries(
                    [task for task in manager.tasks if task.partition not in leaderless]
                )
        self._group_member.detect_empty_assignment()

    def _update_report(self) -> None:
        report = self._coordinator.build_report()
        self._status.update_report(report, self._coordinator.is_publisher)
        if self._coordinator.is_publisher:
            self._coordinator.publish_report(report, self._get_experiments_without_checkpoint())

    def _commit_tasks(self) -> None:
        self._checkpoint_writer.commit_tasks(self._tasks)
        for topic in self._source_managers:
            self._commit_source_offsets(topic)
        interval_seconds = self._settings.kafka.checkpoint_seconds
        if self._get_experiments_without_checkpoint():
            interval_seconds = min(interval_seconds, _FIRST_CHECKPOINT_RETRY_SECONDS)
        delay_seconds = max(interval_seconds, self._checkpoint_writer.cooldown_seconds)
        self._next_checkpoint_time = time.monotonic() + delay_seconds

    def _get_experiments_without_checkpoint(self) -> set[str]:
        return {task.experiment for task in self._tasks if not self._checkpoint_writer.has_checkpoint(task)}

    def _run_throttled(self, job: Callable[[], None], limiter: DutyCycleLimiter) -> None:
        """Run ``job``, except in the cooldown of ``limiter`` during a backlog, when consuming comes first."""
        if not (limiter.is_cooling_down(time.time()) and self._has_backlog):
            start_cpu_time = time.thread_time()
            job()
            limiter.record_run(time.time(), time.thread_time() - start_cpu_time)

    def _update_lag(self) -> None:
        lag: dict[tuple[str, int], int | None] = {
            (topic, partition): None
            for topic, partitions in self._group_member.partitions.items()
            for partition in partitions
        }
        managers: list[tuple[str, TaskManager[Any] | SourceManager]]
        managers = [*self._task_managers.items(), *self._source_managers.items()]
        for topic, manager in managers:
            for partition, count in manager.get_lag().items():
                if count is not None:
                    lag[topic, partition] = max(count, lag.get((topic, partition)) or 0)
        input_topic = self._settings.kafka.input_topic
        self._status.metrics.lag_by_partition = {
            partition if topic == input_topic else f"{topic}-{partition}": count
            for (topic, partition), count in lag.items()
        }

    def _update_metrics(self) -> None:
        """Copy the components' counters to the worker status, which none of them knows."""
        metrics = self._status.metrics
        metrics.rejection_counts = self._dead_letters.rejection_counts
        metrics.rebalance_count = self._group_member.rebalance_count
        metrics.last_publish_time = self._coordinator.last_publish_time
        metrics.publish_failure_count = self._coordinator.failure_count + self._dead_letters.failure_count
        metrics.publish_failure_count += sum(
            source.frame_producer.failure_count for source in self._source_managers.values()
        )
        metrics.checkpoint_failure_count = self._checkpoint_writer.failure_count
        if write := self._checkpoint_writer.last_write:
            metrics.last_checkpoint_time = write.end_time
            metrics.checkpoint_duration_seconds = write.duration_seconds
            metrics.checkpoint_size_bytes = write.byte_count
