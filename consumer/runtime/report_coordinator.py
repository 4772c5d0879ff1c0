"""From the local tasks and the other workers' summaries to the merged report and its publication."""

import time
from collections.abc import Callable

from confluent_kafka import Producer

from consumer.config import Settings
from consumer.kafka.cluster import Cluster
from consumer.kafka.producer import TopicProducer
from consumer.processing.stream_task import StreamTask, TaskSummary
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Report
from consumer.runtime.global_state import GlobalStateConsumer
from consumer.runtime.publisher import Publisher
from consumer.runtime.summary_exchange import SummarySender
from consumer.runtime.timers import ReportTimer
from consumer.state.checkpoint import StateIdentity, get_task_partitions
from consumer.state.topic_monitor import TopicMonitor


class ReportCoordinator:
    """Every worker builds the report when ``timer`` fires. Only the one with ``is_publisher`` publishes."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        identities: dict[str, StateIdentity],
        topic_monitor: TopicMonitor,
        producer: Producer,
    ) -> None:
        kafka = settings.kafka
        self.is_publisher = False
        self.timer = ReportTimer(kafka.publish_seconds)
        self._identities, self._topic_monitor = identities, topic_monitor
        self._reporter = Reporter(settings)
        self._global_state = GlobalStateConsumer(
            cluster, topic_monitor.state_topic, identities, self._reporter
        )
        self.summary_store = self._global_state.summary_store
        self._summary_sender = SummarySender(TopicProducer(producer, kafka.state_topic), identities)
        self._publisher = Publisher(
            TopicProducer(producer, kafka.output_topic),
            TopicProducer(producer, kafka.state_topic),
            self._global_state.publisher_state,
        )

    @property
    def failure_count(self) -> int:
        """The number of failed writes of summaries, publisher state and estimates, and of skipped reports."""
        return self._summary_sender.failure_count + self._publisher.failure_count

    @property
    def last_publish_time(self) -> float | None:
        return self._publisher.last_publish_time

    def close(self) -> None:
        self._global_state.close()

    def restore_global_state(self, on_progress: Callable[[], None]) -> None:
        """Block until what the group wrote before this worker started is applied."""
        self._global_state.restore(on_progress)

    def poll(self) -> None:
        """Send queued summaries, and apply the other workers' summaries and publisher state."""
        self._summary_sender.send_pending()
        if self._global_state.poll(is_publisher=self.is_publisher):
            self.timer.mark_dirty(time.time())

    def send_summaries(self, tasks: list[StreamTask]) -> None:
        """Summarize those of ``tasks`` that have advanced, for the local report and the other workers."""
        summaries = self.summary_store.local_summaries
        positions = {task_id: summary.position for task_id, summary in summaries.items()}
        if advanced_tasks := [task for task in tasks if positions.get(task.task_id) != task.position]:
            self._topic_monitor.check_topic_ids()
            self.timer.mark_dirty(time.time())
            self._distribute_summaries([task.get_summary() for task in advanced_tasks])

    def repeat_summaries(self, tasks: list[StreamTask]) -> None:
        """Send the latest summaries of ``tasks`` again, as a heartbeat and as a retry."""
        summaries = self.summary_store.local_summaries
        self._distribute_summaries([summaries[task.task_id] for task in tasks if task.task_id in summaries])

    def flush_summaries(self, timeout_seconds: float) -> None:
        """Hand every queued summary to the producer, blocking for at most ``timeout_seconds``."""
        self._summary_sender.flush(timeout_seconds)

    def remove_tasks(self, tasks: list[StreamTask]) -> None:
        """Stop sending the summaries of ``tasks``, and accept those of their next owner."""
        task_ids = [task.task_id for task in tasks]
        self.summary_store.remove_local_tasks(task_ids)
        self._summary_sender.remove_tasks(task_ids)

    def build_report(self) -> Report:
        """Merge the latest summaries of all partitions. Only the publisher raises and clears alarms."""
        if self.is_publisher:
            self._global_state.publisher_state.check_readable()
        partitions = get_task_partitions(self._identities, self._topic_monitor.topics)
        return self._reporter.build_report(time.time(), partitions, detect_drift=self.is_publisher)

    def publish_report(self, report: Report, experiments_without_checkpoint: set[str]) -> None:
        """Publish ``report``, less those of ``experiments_without_checkpoint`` that have no summary yet."""
        unmerged = {experiment.name for experiment in report.experiments if not experiment.partitions_merged}
        self._publisher.publish_report(report, unmerged & experiments_without_checkpoint)

    def _distribute_summaries(self, summaries: list[TaskSummary]) -> None:
        for summary in summaries:
            self.summary_store.add_local_summary(summary, time.time())
            self._summary_sender.enqueue(summary)
        self._summary_sender.send_pending()
