"""Consumers with manually assigned partitions, which never join the group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import compress
from typing import NamedTuple, Self

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from consumer.errors import OlosError
from consumer.kafka.admin import Topic
from consumer.kafka.clients import Properties
from consumer.kafka.cluster import Cluster
from consumer.kafka.errors import create_authorization_error
from consumer.log import logger

_STALL_TIMEOUT_SECONDS = 60
_METADATA_TIMEOUT_SECONDS = 1
_SCAN_BATCH_RECORD_COUNT = 1000
SCAN_POLL_SECONDS = 0.02
# After these errors librdkafka continues with the next batch, which would lose records silently.
_FATAL_FETCH_ERRORS = (
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError._FATAL,
)


class FetchResult(NamedTuple):
    """One batch of records, and the partition events that came with it.

    ``eof_offsets`` has the end offset of each partition that was read to its end. ``offset_errors`` has
    the partitions that stopped because the requested offset does not exist.
    """

    records: list[Message]
    eof_offsets: dict[int, int]
    offset_errors: dict[int, KafkaError]


class AssignedConsumer:
    """A consumer of ``topic``. Nothing fetched before a ``seek`` or an ``unassign`` is returned after it."""

    def __init__(self, cluster: Cluster, topic: str, overrides: Properties, defaults: Properties) -> None:
        self.topic = topic
        self.partitions: set[int] = set()
        self._consumer = cluster.clients.create_assigned_consumer(overrides, defaults)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Continue each partition in ``offsets`` from its offset, assigning the partition if necessary."""
        if not offsets:
            return
        if offsets.keys() - self.partitions:
            # Without this request, librdkafka takes a second or two to find the leaders.
            with suppress(KafkaException):
                self._consumer.list_topics(self.topic, _METADATA_TIMEOUT_SECONDS)
        # Reassignment works in every fetch state, whereas librdkafka's seek needs a started partition.
        self.unassign(set(offsets))
        self._consumer.incremental_assign(
            [TopicPartition(self.topic, partition, offset) for partition, offset in offsets.items()]
        )
        self.partitions |= offsets.keys()

    def unassign(self, partitions: set[int]) -> None:
        """Stop fetching those of ``partitions`` that are assigned."""
        if assigned := partitions & self.partitions:
            self._consumer.incremental_unassign(
                [TopicPartition(self.topic, partition) for partition in assigned]
            )
            self.partitions -= assigned

    def get_high_watermark(self, partition: int) -> int | None:
        """Return the end offset of ``partition`` as of the latest fetch, or None before the first."""
        _, offset = self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), cached=True)
        return offset if offset >= 0 else None

    def fetch_batch(self, max_record_count: int, timeout_seconds: float) -> FetchResult:
        """Block until ``max_record_count`` messages have arrived or ``timeout_seconds`` have passed."""
        messages = self._consumer.consume(max_record_count, timeout_seconds)
        if not any(map(Message.error, messages)):
            return FetchResult(messages, {}, {})
        errors = list(map(Message.error, messages))
        records = [message for message, error in zip(messages, errors, strict=True) if not error]
        result = FetchResult(records, {}, {})
        for event in compress(messages, errors):
            error, partition, offset = event.error(), event.partition(), event.offset()
            assert error is not None
            if error.code() == KafkaError._PARTITION_EOF and partition is not None and offset is not None:
                result.eof_offsets[partition] = offset
            elif error.code() == KafkaError._AUTO_OFFSET_RESET and partition is not None:
                result.offset_errors[partition] = error
            else:
                self._handle_error(error)
        return result

    def _handle_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise create_authorization_error(f"Read topic {self.topic}")
        if error.code() in _FATAL_FETCH_ERRORS:
            raise OlosError(f"cannot read topic {self.topic}: {error.str()}")
        if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # This consumer does not use its group.
            logger.warning("reading topic %s: %s", self.topic, error.str())


class TopicScanner(AssignedConsumer):
    """Reads ``topic`` from ``start_offsets``, by default all of it, to its end and optionally beyond.

    The end is the one that the scanner reaches, not the one at its start: in between, compaction may
    replace an unread record with a later one. Only ``read_committed`` excludes aborted records.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: Topic,
        start_offsets: Mapping[int, int] | None = None,
        *,
        read_committed: bool = False,
    ) -> None:
        # olos writes no transactions, and another producer's open transaction must not hide later records.
        isolation_level = "read_committed" if read_committed else "read_uncommitted"
        overrides = {"auto.offset.reset": "earliest", "isolation.level": isolation_level}
        super().__init__(cluster, topic.name, overrides, {})
        self.seek(start_offsets or dict.fromkeys(range(topic.partition_count), OFFSET_BEGINNING))
        self._unfinished_partitions = set(self.partitions)
        self._deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS

    @property
    def has_reached_end(self) -> bool:
        return not self._unfinished_partitions

    def poll(self, timeout_seconds: float) -> list[Message]:
        """Return the next records. Raises OlosError if the scan stalls before it has reached the end."""
        records, eof_offsets, _ = self.fetch_batch(_SCAN_BATCH_RECORD_COUNT, timeout_seconds)
        if self._unfinished_partitions:
            self._unfinished_partitions -= eof_offsets.keys()
            # While records keep arriving, librdkafka reports no end of partition.
            for partition, offset in {record.partition(): record.offset() for record in records}.items():
                assert partition is not None
                if offset is not None and self.get_high_watermark(partition) == offset + 1:
                    self._unfinished_partitions.discard(partition)
            if records or eof_offsets:
                self._deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS
            elif time.monotonic() > self._deadline:
                raise OlosError(
                    f"timed out reading topic {self.topic}: partitions {sorted(self._unfinished_partitions)} "
                    f"have not responded for {_STALL_TIMEOUT_SECONDS} s"
                )
        return records

    def read_to_end(self) -> Iterator[Message]:
        """Yield records until every partition has reached its end."""
        while not self.has_reached_end:
            yield from self.poll(SCAN_POLL_SECONDS)
