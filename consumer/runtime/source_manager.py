"""The first stage of the join for one source topic: where to read, when to pause, and when to send frames."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from consumer.config import Settings
from consumer.decoding.timestamps import NO_TIME, SECOND
from consumer.join.limits import select_paused_partitions
from consumer.join.repartition import OutboundFrame, Repartitioner
from consumer.join.statistics import JoinStatistics
from consumer.kafka.cluster import Cluster, CommittedOffset
from consumer.kafka.errors import UnavailableError
from consumer.kafka.producer import TopicProducer
from consumer.log import logger
from consumer.runtime.dead_letters import DeadLetterProducer
from consumer.runtime.frame_producer import FrameProducer
from consumer.runtime.source_consumer import SourceConsumer, SourceTask, get_clock
from consumer.runtime.summary_exchange import JoinProgress, SummaryStore
from consumer.runtime.task_manager import TaskManager
from consumer.state.checkpoint import StateIdentity, create_source_metadata
from consumer.state.keys import TaskId
from consumer.state.topic_monitor import TopicMonitor

_MAX_BUFFERED_BYTES = 8 << 20
_REQUEST_TIMEOUT_SECONDS = 2
_FLUSH_TIMEOUT_SECONDS = 5
# Frames that were sent again take this long to show in the summaries of the join tasks.
_REWIND_INTERVAL_SECONDS = 15
# The decoder accepts an event time up to this much after the record's timestamp.
_MAX_CLOCK_SKEW = 24 * 3600 * SECOND


class _Rewind(NamedTuple):
    """The join tasks lacked the frames from ``offset`` on, and first did so at monotonic ``start_time``."""

    offset: int
    start_time: float


class SourceManager:
    """Repartitions the assigned partitions of ``topic`` for the experiments that read it.

    The summaries of the join tasks, in ``summary_store``, say up to which source offset they have frames.
    Reading starts there, or at the group's offset if that is higher, and rewinds there if frames are missing.
    So a wrong or lost group offset costs only time.
    """

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        topic: str,
        identities: Mapping[str, StateIdentity],
        topic_monitor: TopicMonitor,
        summary_store: SummaryStore,
        frame_producer: TopicProducer,
        dead_letters: DeadLetterProducer,
    ) -> None:
        self._cluster, self._topic, self._topic_monitor = cluster, topic, topic_monitor
        self._summary_store, self._dead_letters = summary_store, dead_letters
        self._plans = {
            name: identity.plan
            for name, identity in identities.items()
            if identity.plan and topic in identity.plan.topics
        }
        self._commit_metadata = create_source_metadata(
            {name: identities[name] for name in self._plans}, summary_store.reset_generations
        )
        self._task_count = topic_monitor.topics[frame_producer.topic].partition_count
        self._repartitioner = Repartitioner(settings, list(self._plans.values()), topic, self._task_count)
        self.frame_producer = FrameProducer(frame_producer, identities)
        self.task_manager = TaskManager(
            lambda: SourceConsumer(cluster, topic, topic_monitor, self._repartitioner, dead_letters)
        )
        self._tasks: dict[TaskId, SourceTask] = {}
        self._rewinds: dict[TaskId, _Rewind] = {}
        self._gap_frames: list[OutboundFrame] = []
        self._end_offsets: dict[int, int] = {}

    @property
    def has_capacity(self) -> bool:
        """Whether more records may be polled."""
        return self._repartitioner.buffered_bytes <= _MAX_BUFFERED_BYTES

    @property
    def needs_flush(self) -> bool:
        """Whether ``send_frames`` is due before the next heartbeat."""
        return not (self.has_capacity or self.frame_producer.is_full or self._dead_letters.has_backpressure)

    def get_lag(self) -> dict[int, int | None]:
        """Return, by partition, the lag of the slowest experiment, including paused ones."""
        lag: dict[int, int | None] = {}
        for task in self._tasks.values():
            if (end_offset := self._end_offsets.get(task.partition)) is not None:
                lag[task.partition] = max(end_offset - task.next_offset, lag.get(task.partition) or 0)
        return lag

    def start_tasks(self, partitions: set[int]) -> None:
        """Start reading ``partitions`` for each experiment whose join tasks have all sent a summary."""
        unstarted = {
            name: (missing_partitions, progress)
            for name in self._plans
            if (missing_partitions := [index for index in partitions if (name, index) not in self._tasks])
            and (progress := self._summary_store.get_join_progress(name, self._task_count))
        }
        if not unstarted:
            return
        commits = self._cluster.get_committed_offsets(self._topic, partitions)
        committed_offsets = {
            partition: commit.offset
            for partition, commit in commits.items()
            if commit.metadata == self._commit_metadata
        }
        for name, (missing_partitions, progress) in unstarted.items():
            start_offsets = self._get_start_offsets(name, missing_partitions, progress, committed_offsets)
            received_offsets = self._get_received_offsets(progress.statistics)
            for partition in missing_partitions:
                offset = max(committed_offsets.get(partition, 0), received_offsets.get(partition, 0))
                self._tasks[name, partition] = SourceTask(
                    self._repartitioner, (name, partition), offset, start_offsets[partition], self._queue_gap
                )
        self.apply_backpressure()

    def remove_partitions(self, partitions: set[int]) -> None:
        """Stop reading ``partitions``, and discard their buffered records."""
        tasks = [task for task in self._tasks.values() if task.partition in partitions]
        self.task_manager.remove_tasks(tasks)
        for task in tasks:
            del self._tasks[task.task_id]
            self._repartitioner.close_partition(*task.task_id)

    def apply_backpressure(self) -> None:
        """Rewind, pause and resume the tasks according to the deliveries and the join tasks' progress."""
        if not self.frame_producer.apply_acknowledgements():
            for task in self._tasks.values():
                self._rewind_task(task, task.acknowledged_offset)
        paused_tasks: set[SourceTask] = set()
        for name in self._plans:
            tasks = {(self._topic, task.partition): task for task in self._list_tasks(name)}
            if tasks and (progress := self._summary_store.get_join_progress(name, self._task_count)):
                self._resend_missing_frames(name, progress.statistics)
                positions = {key: task.next_offset for key, task in tasks.items()}
                paused_keys = select_paused_partitions(progress.statistics, positions)
                paused_tasks.update(tasks[key] for key in paused_keys)
        # A paused task leaves its consumer, so that it does not delay the other experiments.
        running_tasks = set(self.task_manager.tasks)
        self.task_manager.remove_tasks(list(running_tasks & paused_tasks))
        self.task_manager.add_tasks(list(set(self._tasks.values()) - paused_tasks - running_tasks), [])

    def send_frames(self) -> None:
        """Send the buffered records, and a heartbeat for each other task. Raises UnavailableError.

        The caller must have checked the topic ids since the last poll.
        """
        if not self._tasks or self.frame_producer.is_full:
            return
        # Reading resumes after the frames, so a dead letter that is not stored first could be lost.
        if not self._dead_letters.flush(_REQUEST_TIMEOUT_SECONDS):
            raise UnavailableError("dead letters are waiting to be stored")
        clock, topic = get_clock(), self._topic_monitor.topics[self._topic]
        partitions = {partition for _, partition in self._tasks} - topic.leaderless_partitions
        # The consumer's cached end offsets would not do: during an outage, they make a partition look idle.
        end_offsets = {}
        with suppress(UnavailableError):
            end_offsets = self._cluster.get_end_offsets(topic.name, partitions, _REQUEST_TIMEOUT_SECONDS)
        self._end_offsets |= end_offsets
        frames = self._gap_frames + self._repartitioner.flush(clock, topic.partition_count, end_offsets)
        self._gap_frames = []
        self.frame_producer.send_frames(frames, self._tasks.values())

    def flush_frames(self) -> None:
        """Send the buffered records, and block until they are acknowledged or a timeout has passed."""
        self.frame_producer.flush(_FLUSH_TIMEOUT_SECONDS)
        self.send_frames()
        self.frame_producer.flush(_FLUSH_TIMEOUT_SECONDS)
        self.apply_backpressure()

    def get_commits(self) -> dict[int, CommittedOffset]:
        """Return, by partition, the offset up to which every experiment's frames are acknowledged."""
        commits = {}
        for partition in {partition for _, partition in self._tasks}:
            tasks = [task for name in self._plans if (task := self._tasks.get((name, partition)))]
            if len(tasks) == len(self._plans):
                offset = min(task.acknowledged_offset for task in tasks)
                commits[partition] = CommittedOffset(offset, self._commit_metadata)
        return commits

    def _list_tasks(self, experiment: str) -> list[SourceTask]:
        return [task for task in self._tasks.values() if task.experiment == experiment]

    def _get_start_offsets(
        self,
        experiment: str,
        partitions: list[int],
        progress: JoinProgress,
        committed_offsets: dict[int, int],
    ) -> dict[int, int]:
        """Return the offset of each of ``partitions`` below which deleted records are not a gap."""
        plan = self._plans[experiment]
        log_start_offsets = start_offsets = self._cluster.get_log_start_offsets(self._topic, partitions)
        if plan.start_time != NO_TIME:
            timestamp_ms = (plan.start_time - plan.history_length - _MAX_CLOCK_SKEW) // 1000
            start_offsets = self._cluster.get_offsets_for_time(self._topic, partitions, timestamp_ms)
        received_offsets = self._get_received_offsets(progress.statistics)
        # A partition that has never been read keeps the experiment from having a watermark.
        is_new = not progress.is_rebuilt and progress.statistics.watermark == NO_TIME
        return {
            partition: offset
            if offset > log_start_offsets[partition]
            or (is_new and partition not in committed_offsets and not received_offsets.get(partition))
            else 0
            for partition, offset in start_offsets.items()
        }

    def _get_received_offsets(self, statistics: JoinStatistics) -> dict[int, int]:
        """Return, by partition, the offset up to which every join task has the frames of every source."""
        statuses = [status for status in statistics.partitions if status.topic == self._topic]
        statuses.sort(key=lambda status: status.next_offset, reverse=True)
        return {status.partition: status.next_offset for status in statuses}

    def _resend_missing_frames(self, experiment: str, statistics: JoinStatistics) -> None:
        """Rewind the tasks whose frames are missing, and again if the join tasks then make no progress."""
        received_offsets, now = self._get_received_offsets(statistics), time.monotonic()
        incomplete_partitions = {
            status.partition
            for status in statistics.partitions
            if status.topic == self._topic and status.has_missing_frames
        }
        for task in self._list_tasks(experiment):
            previous = self._rewinds.pop(task.task_id, None)
            if task.partition not in incomplete_partitions:
                continue
            offset = received_offsets[task.partition]
            if (
                previous
                and previous.offset == offset
                and now - previous.start_time < _REWIND_INTERVAL_SECONDS
            ):
                self._rewinds[task.task_id] = previous
                continue
            self._rewinds[task.task_id] = _Rewind(offset, now)
            if previous is None or previous.offset >= offset:
                logger.warning(
                    "experiment %s: frames are missing; reading partition %d of topic %s from offset %d",
                    *task.task_id,
                    self._topic,
                    offset,
                )
                self._rewind_task(task, offset)

    def _rewind_task(self, task: SourceTask, offset: int) -> None:
        self.task_manager.remove_tasks([task])
        self.frame_producer.remove_task(task)
        task.rewind_to(offset)

    def _queue_gap(self, task_id: TaskId, log_start_offset: int) -> None:
        partition_count = self._topic_monitor.topics[self._topic].partition_count
        self._gap_frames += self._repartitioner.skip_lost_records(
            *task_id, log_start_offset, get_clock(), partition_count
        )
