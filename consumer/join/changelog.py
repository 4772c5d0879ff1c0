"""The rows added to a table, as immutable segments. A checkpoint writes each row's segment only once."""

from collections.abc import Callable, Iterator
from hashlib import sha256

from msgspec import Struct

from consumer.join.columns import (
    Columns,
    EncodedColumns,
    concatenate_rows,
    count_bytes,
    count_rows,
    decode_columns,
    encode_columns,
    filter_rows,
    take_rows,
)
from consumer.join.serialization import deserialize_value, serialize_value
from estimators.serialization.errors import StateFormatError

MIN_SEGMENT_BYTES = 128 << 10
_MAX_SEGMENT_BYTES = 4 << 20


class SegmentReference(Struct, array_like=True):
    """``name`` is a hash of the segment's bytes. ``max_time`` is the latest time among its rows."""

    name: str
    max_time: int


class ChangelogState(Struct):
    """The segments in order, and the ``tail`` of later rows that are too few to form a segment."""

    segments: list[SegmentReference]
    tail: EncodedColumns


class _Segment(Struct):
    columns: EncodedColumns


class Changelog:
    """Segments are never merged or rewritten: one is dropped only when all its rows have expired.

    ``unsaved_segments`` holds, by name, the segments that are not yet known to be stored.
    """

    def __init__(self) -> None:
        self.unsaved_segments: dict[str, bytes] = {}
        self._segments: list[SegmentReference] = []
        self._tail: list[Columns] = []
        self._expiry_time: int | None = None

    def append_rows(self, columns: Columns) -> None:
        self._tail.append(columns)

    def expire_rows(self, time: int) -> None:
        self._expiry_time = time

    def create_state(self) -> ChangelogState:
        """Drop expired rows, move the tail into segments if it is large enough, and describe the result."""
        tail = concatenate_rows(self._tail) if self._tail else {}
        if self._expiry_time is not None:
            self._segments = [segment for segment in self._segments if segment.max_time > self._expiry_time]
            tail = tail and filter_rows(tail, tail["time"] > self._expiry_time)
        if count_bytes(tail) >= MIN_SEGMENT_BYTES:
            step = -(-count_rows(tail) // -(-count_bytes(tail) // _MAX_SEGMENT_BYTES))
            for start in range(0, count_rows(tail), step):
                self._add_segment(take_rows(tail, slice(start, start + step)))
            tail = {}
        self._tail = [tail] if count_rows(tail) else []
        names = {segment.name for segment in self._segments}
        self.unsaved_segments = {name: data for name, data in self.unsaved_segments.items() if name in names}
        return ChangelogState(list(self._segments), encode_columns(tail))

    def restore_rows(self, state: ChangelogState, read_segment: Callable[[str], bytes]) -> Iterator[Columns]:
        """Adopt ``state`` and yield its rows in order. Raises StateFormatError for a corrupt segment."""
        tail = decode_columns(state.tail)
        self._segments, self._tail = list(state.segments), [tail] if count_rows(tail) else []
        for segment in state.segments:
            data = read_segment(segment.name)
            if (actual_name := compute_segment_name(data)) != segment.name:
                raise StateFormatError(f"segment hash mismatch: expected {segment.name}, got {actual_name}")
            yield decode_columns(deserialize_value(data, _Segment).columns)
        yield from self._tail

    def _add_segment(self, columns: Columns) -> None:
        data = serialize_value(_Segment(encode_columns(columns)))
        name = compute_segment_name(data)
        self.unsaved_segments[name] = data
        self._segments.append(SegmentReference(name, int(columns["time"].max())))


def compute_segment_name(data: bytes) -> str:
    return sha256(data).hexdigest()[:20]
