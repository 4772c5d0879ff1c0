"""Samples records from a file or a topic, and parses all their fields."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
lazy from confluent_kafka import Message

from consumer.config.base import flatten_to_dotted_paths
from consumer.config.kafka import KafkaSettings
from consumer.decoding.json_parser import parse_object
from consumer.decoding.key_paths import ROW_KEY_PATHS
from consumer.decoding.observations import RejectionReason
from consumer.files import FileBatch
from estimators.arrays import Integers
lazy from consumer.kafka.cluster import Cluster
lazy from consumer.kafka.consumer import TopicScanner

MAX_SAMPLE_RECORDS = 2_000
# Exposures and outcomes may be a small part of a stream of events.
MAX_SAMPLE_EVENTS = 50_000
_FILE_SAMPLE_BYTES = 10_000_000


class Sample:
    """Parsed JSON ``messages``. ``rows`` and ``fields`` hold the values by dotted path inside ``envelope``.

    ``detected_envelope`` is inferred from the messages, and is the default for ``envelope``.
    """

    def __init__(self, messages: Sequence[bytes | None], envelope: str | None = None) -> None:
        results = list(map(parse_object, messages))
        objects = [result for result in results if isinstance(result, dict)]
        self.undecodable_count = sum(
            isinstance(result, tuple) and result[0] == RejectionReason.NOT_UTF8 for result in results
        )
        self.detected_envelope = _detect_envelope(objects)
        self.envelope = envelope or self.detected_envelope
        rows = filter(None, (_unwrap_row(message, self.envelope) for message in objects))
        self.rows = list(map(flatten_to_dotted_paths, rows))
        self.record_count = len(self.rows)
        self.fields = collect_fields(self.rows)


def collect_fields(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the values of each key in ``rows``."""
    fields = defaultdict(list)
    for row in rows:
        for path, value in row.items():
            fields[path].append(value)
    return fields


def read_first_batches(batches: Iterable[FileBatch]) -> list[FileBatch]:
    """Return the batches that hold about the first 10 MB of a file."""
    first_batches, byte_count = [], 0
    for batch in batches:
        first_batches.append(batch)
        byte_count += batch.byte_count
        if byte_count >= _FILE_SAMPLE_BYTES:
            break
    return first_batches


def sample_messages(
    batches: Sequence[FileBatch], candidates: Integers | None = None, max_count: int = MAX_SAMPLE_RECORDS
) -> list[bytes]:
    """Return a random sample of the messages in ``batches``, in order. A file may be sorted by arm.

    ``candidates`` limits the sample to the messages at those indices.
    """
    messages = [message for batch in batches for message in batch.encode_messages()]
    indices = np.random.default_rng(0).permutation(len(messages) if candidates is None else candidates)[
        :max_count
    ]
    return [messages[index] for index in sorted(indices)]


def sample_topic(
    kafka: KafkaSettings, max_count: int = MAX_SAMPLE_RECORDS
) -> tuple[list[bytes | None], list[int]]:
    """Return the values and partitions of the input topic's newest records."""
    records = list(TopicReader(kafka, kafka.input_topic).read_newest(max_count))
    return [record.value() for record in records], [record.partition() or 0 for record in records]


class TopicReader:
    """Reads the newest records of the topic ``name``. A missing topic has one partition and no records."""

    def __init__(self, kafka: KafkaSettings, name: str) -> None:
        self._cluster = Cluster(kafka)
        self._topic = self._cluster.describe_topic(name)
        self.partition_count = self._topic.partition_count if self._topic else 1
        self._offset_ranges: dict[int, range] = {}
        if self._topic:
            first_offsets = self._cluster.get_log_start_offsets(name, range(self.partition_count))
            end_offsets = self._cluster.get_end_offsets(name, first_offsets)
            self._offset_ranges = {
                partition: range(first, end_offsets[partition]) for partition, first in first_offsets.items()
            }

    def exceeds(self, max_count: int) -> bool:
        """Return whether ``read_newest`` omits older records for this ``max_count``."""
        return any(
            len(offsets) > self._get_partition_limit(max_count) for offsets in self._offset_ranges.values()
        )

    def read_newest(self, max_count: int) -> Iterator[Message]:
        """Yield about ``max_count`` records at most, evenly from all partitions and in order within each."""
        if self._topic is None:
            return
        limit = self._get_partition_limit(max_count)
        start_offsets = {
            partition: max(offsets.start, offsets.stop - limit)
            for partition, offsets in self._offset_ranges.items()
        }
        with TopicScanner(self._cluster, self._topic, start_offsets, read_committed=True) as scanner:
            yield from islice(scanner.read_to_end(), limit * self.partition_count)

    def _get_partition_limit(self, max_count: int) -> int:
        return max(max_count // self.partition_count, 1)


def _detect_envelope(messages: list[dict[str, Any]]) -> str:
    rows = (_unwrap_row(message, "connect") or {} for message in messages)
    if any({"op", "after"} <= row.keys() for row in rows):
        return "debezium"
    return "connect" if any(message.keys() == {"schema", "payload"} for message in messages) else "none"


def _unwrap_row(message: dict[str, Any], envelope: str) -> dict[str, Any] | None:
    for path in ROW_KEY_PATHS[envelope]:
        row: Any = message
        for key in path:
            row = row.get(key) if isinstance(row, dict) else None
        if isinstance(row, dict):
            return row
    return None
