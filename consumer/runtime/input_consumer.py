"""The hot path of finished rows: decodes a batch of the input topic, and passes it to the tasks."""

from typing import override

from confluent_kafka import Message

from consumer.config import Settings
from consumer.decoding import Decoder
from consumer.kafka.cluster import Cluster
from consumer.processing.estimation_task import EstimationTask
from consumer.processing.processor import RecordProcessor
from consumer.runtime.dead_letters import DeadLetterProducer
from consumer.runtime.task_consumer import TaskConsumer, extract_column, extract_timestamps
from consumer.state.restore import get_start_timestamp_ms
from consumer.state.topic_monitor import TopicMonitor
from estimators.arrays import Integers


class InputConsumer(TaskConsumer[EstimationTask]):
    """A consumer of the input topic. ``settings`` must have only experiments on finished rows."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        topic_monitor: TopicMonitor,
        dead_letters: DeadLetterProducer,
    ) -> None:
        super().__init__(cluster, settings.kafka.input_topic, topic_monitor)
        self._dead_letters = dead_letters
        self._decoder = Decoder(settings)
        self._processor = RecordProcessor(settings)
        self._tasks = self._processor.tasks
        self._start_timestamps_ms = {
            experiment.name: timestamp_ms
            for experiment in settings.experiments
            if (timestamp_ms := get_start_timestamp_ms(experiment)) is not None
        }

    @override
    def _process_records(self, records: list[Message]) -> None:
        partitions = extract_column(Message.partition, records)
        offsets = extract_column(Message.offset, records)
        decoded = self._decoder.decode(list(map(Message.value, records)))
        if self._start_timestamps_ms:
            self._skip_to_start_times(records, partitions, offsets)
        self._dead_letters.send_rejected_records(
            records, self._processor.process_batch(decoded, partitions, offsets)
        )

    def _skip_to_start_times(self, records: list[Message], partitions: Integers, offsets: Integers) -> None:
        """Start each unstarted task at its first record that is not older than the experiment's ``start``."""
        unstarted_tasks = [
            task
            for task in self.tasks
            if task.experiment in self._start_timestamps_ms and not task.counts.consumed_count
        ]
        if not unstarted_tasks:
            return
        timestamps_ms = extract_timestamps(records)
        for task in unstarted_tasks:
            is_new = (partitions == task.partition) & (offsets >= task.next_offset)
            if is_new.any():
                eligible = offsets[is_new & (timestamps_ms >= self._start_timestamps_ms[task.experiment])]
                task.start_at(int(eligible[0] if len(eligible) else offsets[is_new][-1] + 1))
