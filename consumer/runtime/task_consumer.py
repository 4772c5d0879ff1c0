"""The fetch loop that the input topic, the source topics and the repartition topic have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Protocol

import numpy as np
from confluent_kafka import KafkaError, Message

from consumer.decoding import RegistryUnavailableError
from consumer.errors import OlosError
from consumer.kafka.cluster import Cluster
from consumer.kafka.consumer import AssignedConsumer
from consumer.kafka.errors import UnavailableError
from consumer.log import logger
from consumer.state.keys import TaskId
from consumer.state.restore import GapTolerantTask, handle_offset_gap
from consumer.state.topic_monitor import TopicMonitor
from estimators.arrays import Integers

RETRIABLE_ERRORS = (UnavailableError, RegistryUnavailableError)
_INITIAL_BATCH_RECORD_COUNT = 100
_MAX_BATCH_RECORD_COUNT = 25_000
_MAX_BATCH_BYTES = 4 << 20
_RETRY_DELAY_SECONDS = 0.5
_CONSUMER_OVERRIDES = {"auto.offset.reset": "error", "isolation.level": "read_committed"}
_CONSUMER_DEFAULTS = {
    # A busy topic would otherwise be fetched a few records at a time, thousands of times a second.
    "fetch.min.bytes": 250_000,
    "fetch.wait.max.ms": 50,
    # Each task has a fixed cost for every run of one partition's records, so long runs are cheaper.
    "max.partition.fetch.bytes": _MAX_BATCH_BYTES,
}


class PartitionTask(GapTolerantTask, Protocol):
    """One experiment's processing of one partition."""

    @property
    def task_id(self) -> TaskId: ...

    def advance_to(self, offset: int) -> None: ...


class TaskConsumer[Task: PartitionTask](ABC):
    """One consumer of ``topic``, and the tasks that process its records.

    On each partition the consumer is at the lowest next offset of those tasks, and a task skips the records
    that it has already processed. ``is_blocked`` is true while an outage keeps records from being processed.
    ``has_full_batch`` is true if the last poll was limited by the batch size.
    """

    def __init__(self, cluster: Cluster, topic: str, topic_monitor: TopicMonitor) -> None:
        self.is_blocked = self.has_full_batch = False
        self._cluster, self._topic_monitor = cluster, topic_monitor
        self._tasks: dict[TaskId, Task] = {}
        self._batch_record_count = _INITIAL_BATCH_RECORD_COUNT
        self._consumer = AssignedConsumer(cluster, topic, _CONSUMER_OVERRIDES, _CONSUMER_DEFAULTS)

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    @property
    def partitions(self) -> set[int]:
        return self._consumer.partitions

    def close(self) -> None:
        self._consumer.close()

    def get_next_offsets(self) -> dict[int, int]:
        """Return, by partition, the lowest offset that a task still needs."""
        offsets: dict[int, int] = {}
        for task in self.tasks:
            offsets[task.partition] = min(task.next_offset, offsets.get(task.partition, task.next_offset))
        return offsets

    def get_lag(self) -> dict[int, int | None]:
        """Return, by partition, the number of offsets left to consume, or None before the first fetch."""
        lag: dict[int, int | None] = {}
        for partition, next_offset in self.get_next_offsets().items():
            end_offset = self._consumer.get_high_watermark(partition)
            lag[partition] = None if end_offset is None else max(end_offset - next_offset, 0)
        return lag

    def add_tasks(self, tasks: list[Task]) -> None:
        """Start ``tasks``. The consumer seeks back for a task that is behind it."""
        previous_offsets = self.get_next_offsets()
        self._tasks.update({task.task_id: task for task in tasks})
        self._update_assignment(previous_offsets)

    def remove_tasks(self, tasks: list[Task]) -> None:
        """Stop ``tasks``, and unassign the partitions that have no task left."""
        previous_offsets = self.get_next_offsets()
        for task in tasks:
            self._tasks.pop(task.task_id, None)
        self._update_assignment(previous_offsets)

    def poll_batch(self, timeout_seconds: float) -> int:
        """Process one batch, waiting at most ``timeout_seconds`` for it to fill. Return its record count.

        After one of ``RETRIABLE_ERRORS``, the next call fetches the unprocessed records again.
        """
        records, eof_offsets, errors = self._consumer.fetch_batch(self._batch_record_count, timeout_seconds)
        self.has_full_batch = len(records) + len(eof_offsets) >= self._batch_record_count
        try:
            if records:
                self._process_records(records)
                record_bytes = max(len(records[0]), len(records[-1]), 1)
                self._batch_record_count = min(_MAX_BATCH_BYTES // record_bytes + 1, _MAX_BATCH_RECORD_COUNT)
            for task in self.tasks if eof_offsets else ():  # Skips transaction markers and aborted records.
                task.advance_to(eof_offsets.get(task.partition, 0))
            for partition in errors.keys() & self.partitions:
                self._handle_offset_out_of_range(partition, errors[partition])
        except RETRIABLE_ERRORS:
            # Fetching the batch again is simpler than retaining it across a rebalance.
            self.is_blocked = True
            self._seek_to_next_offsets(self.partitions)
            time.sleep(_RETRY_DELAY_SECONDS)
            raise
        if records or (eof_offsets and self.is_blocked and not any(self.get_lag().values())):
            self.is_blocked = False
        return len(records)

    @abstractmethod
    def _process_records(self, records: list[Message]) -> None:
        """Pass non-empty ``records`` to the tasks. One of ``RETRIABLE_ERRORS`` must precede any change."""

    def _recover_task(self, task: Task, log_start_offset: int, *, is_truncated: bool) -> None:
        """Move ``task`` past deleted records if that is allowed. Raises OlosError if ``is_truncated``."""
        if is_truncated:
            raise OlosError(
                f"experiment {task.experiment}: partition {task.partition} of topic {self._consumer.topic} "
                f"has lost records below offset {task.next_offset}, which were already counted; to start "
                f"again: olos state reset {task.experiment}"
            )
        handle_offset_gap(task, self._consumer.topic, log_start_offset, self._cluster.settings)

    def _handle_offset_out_of_range(self, partition: int, error: KafkaError) -> None:
        self._topic_monitor.check_topic_ids()
        topic = self._consumer.topic
        log_start_offset = self._cluster.get_log_start_offsets(topic, [partition])[partition]
        end_offset = self._cluster.get_end_offsets(topic, [partition])[partition]
        for task in self.tasks:
            is_truncated = task.next_offset > end_offset or "truncation detected" in error.str()
            if task.partition == partition and (is_truncated or task.next_offset < log_start_offset):
                self._recover_task(task, log_start_offset, is_truncated=is_truncated)
        self._seek_to_next_offsets([partition])

    def _update_assignment(self, previous_offsets: dict[int, int]) -> None:
        offsets = self.get_next_offsets()
        self._consumer.unassign(self.partitions - offsets.keys())
        self._seek_to_next_offsets(partition for partition, _ in offsets.items() - previous_offsets.items())

    def _seek_to_next_offsets(self, partitions: Iterable[int]) -> None:
        offsets = self.get_next_offsets()
        self._consumer.seek({partition: offsets[partition] for partition in partitions})


@contextmanager
def log_retriable_errors() -> Iterator[None]:
    """Log and suppress an outage of the brokers or the Schema Registry. A later iteration retries."""
    try:
        yield
    except RETRIABLE_ERRORS as error:
        logger.warning("%s; trying again", error)


def extract_column(get_field: Callable[[Message], int | None], records: list[Message]) -> Integers:
    return np.fromiter(map(get_field, records), np.int64, len(records))


def extract_timestamps(records: list[Message]) -> Integers:
    """Return the timestamps of ``records`` in milliseconds."""
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, records)), np.int64, len(records))
