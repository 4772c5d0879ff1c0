"""Frames, the records of the repartition topic, and the writer that makes them from a source partition."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from consumer.decoding.timestamps import NO_TIME
from consumer.join.columns import (
    Columns,
    EncodedColumns,
    concatenate_rows,
    count_bytes,
    encode_columns,
    filter_rows,
    mix_bits,
    take_rows,
)
from consumer.join.decoder import EventBatch
from consumer.join.plan import JoinPlan
from consumer.join.serialization import deserialize_value, serialize_value
from consumer.join.statistics import EVENTS, EXPOSURES, UnitIdSample
from estimators.arrays import Booleans, Floats, Integers

MAX_FRAME_BYTES = 60_000
_TARGET_COLUMN_BYTES = 54_000


class FrameHeader(Struct, array_like=True):
    """Describes the offsets [``first_offset``, ``next_offset``) of one partition of one source.

    ``watermark`` is the partition's at ``next_offset``. ``event_count``, ``median_time`` and ``max_time``
    cover the source's records in the range, for all tasks. ``clock`` is the writer's wall-clock time, and
    ``is_at_end`` says that the partition had no record at ``next_offset`` at that time. ``is_lost`` says that
    the records in the range expired unread.
    """

    source_index: int
    topic: str
    partition: int
    partition_count: int
    first_offset: int
    next_offset: int
    clock: int
    watermark: int = NO_TIME
    event_count: int = 0
    median_time: int = NO_TIME
    max_time: int = NO_TIME
    is_at_end: bool = False
    is_lost: bool = False


class Frame(Struct, array_like=True):
    """One task's share of the records in a header's range. ``tables`` are as in EventBatch, by ``offset``.

    Exposures and events have a ``watermark`` column: their partition's watermark when they were read.
    """

    header: FrameHeader
    tables: dict[str, EncodedColumns] = {}
    labels: dict[float, str] = {}
    unit_ids: UnitIdSample | None = None


def decode_frame(data: bytes) -> Frame:
    """Raises StateFormatError if ``data`` is corrupt, and NewerFormatError if a later olos wrote it."""
    return deserialize_value(data, Frame)


def compute_row_keys(partitions: Integers | int, offsets: Integers) -> Integers:
    """Return pseudo-random keys that stand in for unit hashes when rows are only reordered.

    A hash of the content would not do: among rows with equal times, it would group equal outcomes.
    """
    return mix_bits(((np.asarray(partitions, np.int64) << 48) ^ offsets).astype(np.uint64))


def split_by_task(columns: Columns, task_count: int) -> list[Columns]:
    """Return each task's rows, in order. Rows without a ``unit`` column are only counted, by task 0."""
    if "unit" not in columns or task_count == 1:
        return [columns, *[take_rows(columns, slice(0))] * (task_count - 1)]
    tasks = (columns["unit"] % np.uint64(task_count)).astype(np.uint16)
    order = np.argsort(tasks, kind="stable")
    ordered = take_rows(columns, order)
    bounds = np.searchsorted(tasks[order], np.arange(task_count + 1)).tolist()
    return [take_rows(ordered, slice(start, stop)) for start, stop in pairwise(bounds)]


def collect_labels(segments: Floats, labels: Mapping[float, str]) -> dict[float, str]:
    """Return the entries of ``labels`` for the codes in ``segments``."""
    codes = np.unique(segments[~np.isnan(segments)]).tolist() if segments.size else ()
    return {code: labels[code] for code in codes}


class FrameWriter:
    """Turns one partition of one source of an experiment into frames for ``task_count`` tasks.

    ``first_offset`` is an offset up to which every task already has frames: the committed offset, or 0.

    The writer keeps no durable state. After a restart its running maximum covers only the records from
    ``first_offset`` on, but a task raises every watermark to the last one that it received from the
    partition, which covers all earlier records. So lateness is a function of the partition's log alone.
    """

    def __init__(
        self, plan: JoinPlan, source_index: int, partition: int, task_count: int, first_offset: int
    ) -> None:
        self._plan, self._source_index = plan, source_index
        self._partition, self._task_count = partition, task_count
        self.flushed_offset = self.next_offset = first_offset
        self.buffered_bytes = 0
        self._flushed_watermark = self._watermark = NO_TIME
        self._progress: list[Columns] = []
        self._tables: dict[str, list[Columns]] = {}
        self._labels: dict[float, str] = {}
        self._unit_ids = UnitIdSample()

    def add_batch(self, batch: EventBatch, offsets: Integers, is_member: Booleans) -> None:
        """Buffer the records of ``batch`` that ``is_member`` selects, of which there is at least one.

        They are from this partition, and their ``offsets`` ascend from ``next_offset`` or later.
        """
        progress = _select_records(batch.progress, is_member)
        watermarks = np.full(len(offsets), self._watermark)
        index = progress["index"]
        watermarks[index] = np.maximum(progress["progress_time"] - self._plan.grace, self._watermark)
        watermarks = np.maximum.accumulate(watermarks)
        self._progress.append(
            {"offset": offsets[index], "time": progress["time"], "watermark": watermarks[index]}
        )
        for name, table in batch.tables.items():
            columns = _select_records(table, is_member)
            index = columns.pop("index")
            columns["offset"] = offsets[index]
            if name in (EXPOSURES, EVENTS):
                columns["watermark"] = watermarks[index]
            if name == EXPOSURES:
                self._labels |= collect_labels(columns["segments"], batch.labels)
                if self._plan.is_reorder_only:
                    columns["unit"] = compute_row_keys(self._partition, columns["offset"])
            self._tables.setdefault(name, []).append(columns)
            self.buffered_bytes += count_bytes(columns)
        if is_member[-1]:  # The sample covers the whole batch, so only one partition's writer takes it.
            self._unit_ids = self._unit_ids.merge(batch.unit_ids)
        self._watermark, self.next_offset = int(watermarks[-1]), int(offsets[is_member][-1]) + 1

    def advance_to(self, offset: int) -> None:
        """Record that there is no unread record below ``offset``, as after a transaction marker."""
        self.next_offset = max(self.next_offset, offset)

    def flush(self, clock: int, partition_count: int, *, is_at_end: bool) -> list[tuple[int, bytes]]:
        """Return (task, frame) pairs for the buffered records: at least one for every task, in order.

        Pass ``is_at_end`` only if the broker confirmed, at ``clock`` or later, that the partition has no
        record at ``next_offset``. Commit ``flushed_offset`` only after all the frames are acknowledged.
        """
        no_progress: Columns = dict.fromkeys(("offset", "time", "watermark"), np.empty(0, np.int64))
        progress = concatenate_rows([no_progress, *self._progress])
        shares = {
            name: split_by_task(concatenate_rows(parts), self._task_count)
            for name, parts in self._tables.items()
        }
        template = self._create_header(clock, partition_count, self.next_offset)
        frames = []
        for task in range(self._task_count):
            tables = {name: parts[task] for name, parts in shares.items()}
            encoded = self._encode_range(
                template, self.flushed_offset, self.next_offset, tables, progress, is_at_end, task
            )
            frames += [(task, frame) for frame in encoded]
        self.flushed_offset, self._flushed_watermark, self.buffered_bytes = (
            self.next_offset,
            self._watermark,
            0,
        )
        self._progress, self._tables, self._labels, self._unit_ids = [], {}, {}, UnitIdSample()
        return frames

    def skip_lost_records(
        self, next_offset: int, clock: int, partition_count: int
    ) -> list[tuple[int, bytes]]:
        """Flush, and then declare that the records up to ``next_offset`` expired unread."""
        frames = self.flush(clock, partition_count, is_at_end=False)
        header = self._create_header(clock, partition_count, next_offset)
        header.is_lost = True
        self.flushed_offset = self.next_offset = next_offset
        return frames + [(task, serialize_value(Frame(header))) for task in range(self._task_count)]

    def _create_header(self, clock: int, partition_count: int, next_offset: int) -> FrameHeader:
        topic = self._plan.sources[self._source_index].source.topic
        return FrameHeader(
            self._source_index,
            topic,
            self._partition,
            partition_count,
            self.flushed_offset,
            next_offset,
            clock,
        )

    def _encode_range(
        self,
        template: FrameHeader,
        start: int,
        stop: int,
        tables: dict[str, Columns],
        progress: Columns,
        is_at_end: bool,
        task: int,
    ) -> Iterator[bytes]:
        """Yield frames for the offsets [``start``, ``stop``), splitting the range until each frame fits."""
        tables = {name: _slice_by_offset(columns, start, stop) for name, columns in tables.items()}
        tables = {name: columns for name, columns in tables.items() if len(columns["offset"])}
        part_count = -(-sum(map(count_bytes, tables.values())) // _TARGET_COLUMN_BYTES)
        if part_count <= 1 or stop - start == 1:
            header = self._describe_range(template, start, stop, progress)
            header.is_at_end = is_at_end and stop == self.next_offset
            frame = Frame(header, {name: encode_columns(columns) for name, columns in tables.items()})
            if EXPOSURES in tables:
                frame.labels = collect_labels(tables[EXPOSURES]["segments"], self._labels)
            if task == 0 and stop == self.next_offset:
                frame.unit_ids = self._unit_ids
            if len(data := serialize_value(frame)) < MAX_FRAME_BYTES or stop - start == 1:
                yield data
                return
        offsets = np.sort(np.concatenate([columns["offset"] for columns in tables.values()]))
        part_count = max(part_count, 2)
        cuts = set(offsets[np.arange(1, part_count) * len(offsets) // part_count].tolist()) - {start}
        for bounds in pairwise([start, *sorted(cuts or {start + 1}), stop]):
            yield from self._encode_range(template, *bounds, tables, progress, is_at_end, task)

    def _describe_range(self, template: FrameHeader, start: int, stop: int, progress: Columns) -> FrameHeader:
        first_index, stop_index = progress["offset"].searchsorted((start, stop)).tolist()
        watermark = int(progress["watermark"][stop_index - 1]) if stop_index else self._flushed_watermark
        header = replace(template, first_offset=start, next_offset=stop, watermark=watermark)
        if count := stop_index - first_index:
            times = progress["time"][first_index:stop_index]
            sample = np.sort(times[:: 1 + count // 64])
            header.event_count, header.median_time, header.max_time = (
                count,
                int(sample[len(sample) // 2]),
                int(times.max()),
            )
        return header


def _select_records(columns: Columns, is_member: Booleans) -> Columns:
    return filter_rows(columns, is_member[columns["index"]])


def _slice_by_offset(columns: Columns, start: int, stop: int) -> Columns:
    return take_rows(columns, slice(*columns["offset"].searchsorted((start, stop)).tolist()))
