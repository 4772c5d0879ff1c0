"""The hot path of raw events: decodes a batch of a source topic, and buffers it for repartitioning."""

import time
from collections.abc import Callable
from typing import override

from confluent_kafka import Message

from consumer.join.repartition import Repartitioner
from consumer.kafka.cluster import Cluster
from consumer.runtime.dead_letters import DeadLetterProducer
from consumer.runtime.task_consumer import TaskConsumer, extract_column, extract_timestamps
from consumer.state.keys import TaskId
from consumer.state.topic_monitor import TopicMonitor


def get_clock() -> int:
    """Return the Unix time in microseconds, the join's unit of time."""
    return time.time_ns() // 1000


class SourceTask:
    """One experiment's position in one source partition. It has no state that needs a checkpoint.

    Args:
        repartitioner: Buffers the task's records.
        task_id: The experiment and the source partition.
        offset: The offset up to which the repartition topic has frames.
        start_offset: The offset below which the experiment needs no record.
        on_gap: Receives ``task_id`` and the log start offset if records expired unread.

    Attributes:
        acknowledged_offset: The offset up to which the broker has acknowledged the frames.
    """

    def __init__(
        self,
        repartitioner: Repartitioner,
        task_id: TaskId,
        offset: int,
        start_offset: int,
        on_gap: Callable[[TaskId, int], None],
    ) -> None:
        self.experiment, self.partition = self.task_id = task_id
        self._repartitioner, self._start_offset, self._on_gap = repartitioner, start_offset, on_gap
        self.rewind_to(offset)

    @property
    def next_offset(self) -> int:
        return self._repartitioner.get_offset(*self.task_id)

    def rewind_to(self, offset: int) -> None:
        """Discard the buffered records, and continue at ``offset``. The task must not be in a consumer."""
        self.acknowledged_offset = offset
        self._repartitioner.open_partition(*self.task_id, offset)
        self.advance_to(self._start_offset)

    def advance_to(self, offset: int) -> None:
        self._repartitioner.advance_to(*self.task_id, offset)

    def record_gap(self, log_start_offset: int) -> None:
        self._on_gap(self.task_id, log_start_offset)


class SourceConsumer(TaskConsumer[SourceTask]):
    """A consumer of the source ``topic``, whose records ``repartitioner`` buffers."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        topic_monitor: TopicMonitor,
        repartitioner: Repartitioner,
        dead_letters: DeadLetterProducer,
    ) -> None:
        super().__init__(cluster, topic, topic_monitor)
        self._repartitioner, self._dead_letters = repartitioner, dead_letters

    @override
    def _process_records(self, records: list[Message]) -> None:
        rejections = self._repartitioner.add_records(
            list(map(Message.value, records)),
            extract_column(Message.partition, records),
            extract_column(Message.offset, records),
            extract_timestamps(records),
            get_clock(),
            members=self._tasks,
        )
        self._dead_letters.send_rejected_records(records, rejections)
