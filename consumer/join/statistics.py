"""The reconciliation counts and the progress of a join, as plain data that merges across tasks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from itertools import chain

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from consumer.config.durations import MAX_DURATION, parse_duration
from consumer.decoding.timestamps import MICROSECOND, NO_TIME
from estimators.arrays import Integers

EXPOSURES, EVENTS = "exposures", "events"
UNKNOWN_ARM = -1
_MAX_FREQUENT_ID_COUNT = 10
_GRACE_STEPS = (
    "1s 2s 5s 10s 20s 30s 1m 2m 5m 10m 20m 30m 1h 2h 3h 4h 6h 8h 12h 18h 1d 36h 2d 3d 4d 5d 7d 10d 14d 21d "
    "28d 35d 45d 60d 90d 120d 180d 270d 365d 730d"
)
_GRACE_BOUNDS = np.array(
    [parse_duration(step) // MICROSECOND for step in (*_GRACE_STEPS.split(), MAX_DURATION)]
)


class Category(StrEnum):
    """What became of a valid record. An invalid record is counted under its ``RejectionReason`` instead."""

    FIRST = "first"
    """The exposure that defines a unit."""
    REPEAT = "repeat"
    """Any other exposure of that unit."""
    BEFORE_START = "before_start"
    """An exposure before the experiment's ``start``."""
    IN_WINDOW = "in_window"
    """An event that counts towards an outcome."""
    LOOKBACK = "lookback"
    """An event that counts towards a covariate."""
    OUTSIDE_WINDOW = "outside_window"
    """An event after the end of its unit's windows."""
    UNEXPOSED = "unexposed"
    """An event whose unit has no exposure at or before the event's time."""
    DUPLICATE = "duplicate"
    """An event that repeats an ``id``. It is recognized when its unit's longest window closes."""
    LATE = "late"
    """A record that was read after a window that it belongs to could have closed."""


class UnitIdSample(Struct):
    """Unit ids as printable text. ``frequent_id_counts`` holds lower bounds, and depends on batching."""

    example_id: str = ""
    frequent_id_counts: dict[str, int] = {}

    def merge(self, other: UnitIdSample) -> UnitIdSample:
        counts = Counter(self.frequent_id_counts) + Counter(other.frequent_id_counts)
        return UnitIdSample(
            self.example_id or other.example_id, dict(counts.most_common(_MAX_FREQUENT_ID_COUNT))
        )


class RecordCounts(Struct):
    """The exposures of an experiment, or the events of one of its sources. Each record has one category.

    ``by_category`` has a count for each arm, and then one for the records whose arm is unknown.
    ``grace_histogram`` counts the late records by the smallest round ``grace`` that would have admitted them.
    """

    arm_count: int
    by_category: dict[str, list[int]] = {}
    grace_histogram: dict[int, int] = {}

    @property
    def read_count(self) -> int:
        return sum(map(sum, self.by_category.values()))

    def get_count(self, category: str) -> int:
        return sum(self.by_category.get(category, ()))

    def get_arm_counts(self, category: str) -> list[int]:
        return self.by_category.get(category, [0] * (self.arm_count + 1))[:-1]

    def sum_arm_counts(self, categories: Iterable[str]) -> list[int]:
        """Return each arm's number of records in ``categories``."""
        return list(map(sum, zip([0] * self.arm_count, *map(self.get_arm_counts, categories), strict=True)))

    def get_rejected_counts(self) -> dict[str, int]:
        """Return the number of invalid records for each rejection reason that occurred."""
        return {name: self.get_count(name) for name in sorted(self.by_category) if name not in Category}

    def get_sufficient_grace(self, fraction: float = 1.0) -> timedelta | None:
        """Return a round ``grace`` that would have admitted ``fraction`` of the late records, or None."""
        remaining_count = fraction * sum(self.grace_histogram.values())
        for grace, count in sorted(self.grace_histogram.items()):
            if (remaining_count := remaining_count - count) <= 0:
                return grace * MICROSECOND
        return None

    def add_records(self, category: str, arms: Integers, sign: int = 1) -> None:
        """Add one record for each of ``arms`` to ``category``, or remove them if ``sign`` is -1."""
        if len(arms):
            counts = np.bincount(arms % (self.arm_count + 1), minlength=self.arm_count + 1)
            self._add_counts(str(category), (sign * counts).tolist())

    def add_delays(self, delays: Integers, sign: int = 1) -> None:
        """Record late records that only a ``grace`` greater than ``delays`` would have admitted."""
        if len(delays):
            steps = np.searchsorted(_GRACE_BOUNDS[:-1], delays, side="right")
            graces, counts = np.unique(_GRACE_BOUNDS[steps], return_counts=True)
            self._add_histogram(dict(zip(graces.tolist(), (sign * counts).tolist(), strict=True)))

    def merge(self, other: RecordCounts) -> RecordCounts:
        merged = RecordCounts(self.arm_count, dict(self.by_category), dict(self.grace_histogram))
        for category, counts in other.by_category.items():
            merged._add_counts(category, counts)
        merged._add_histogram(other.grace_histogram)
        return merged

    def _add_counts(self, category: str, counts: list[int]) -> None:
        previous_counts = self.by_category.pop(category, [0] * len(counts))
        if any(total_counts := _add_lists(previous_counts, counts)):
            self.by_category[category] = total_counts

    def _add_histogram(self, histogram: dict[int, int]) -> None:
        for grace, count in histogram.items():
            if total_count := self.grace_histogram.pop(grace, 0) + count:
                self.grace_histogram[grace] = total_count


class JoinCounts(Struct):
    """Counts that depend only on the records read and the watermark, not on interleaving or batching.

    ``events`` is indexed like ``JoinPlan.sources``, and ``scored_unit_counts`` like ``JoinPlan.windows``.
    ``crossover_unit_counts`` counts the units exposed to several arms, by the arm of their first exposure.
    ``max_unit_event_count`` is the most events that one source held for one fully scored unit.
    """

    exposures: RecordCounts
    events: list[RecordCounts]
    scored_unit_counts: list[int]
    crossover_unit_counts: list[int]
    exposed_unit_count: int = 0
    max_unit_event_count: int = 0

    @classmethod
    def create_empty(cls, arm_count: int, source_count: int, window_count: int) -> JoinCounts:
        events = [RecordCounts(arm_count) for _ in range(source_count)]
        return cls(RecordCounts(arm_count), events, [0] * window_count, [0] * arm_count)

    @property
    def pending_unit_counts(self) -> list[int]:
        """For each window, the units that are exposed and not yet scored."""
        return [self.exposed_unit_count - count for count in self.scored_unit_counts]

    def merge(self, other: JoinCounts) -> JoinCounts:
        return JoinCounts(
            self.exposures.merge(other.exposures),
            list(map(RecordCounts.merge, self.events, other.events, strict=True)),
            _add_lists(self.scored_unit_counts, other.scored_unit_counts),
            _add_lists(self.crossover_unit_counts, other.crossover_unit_counts),
            self.exposed_unit_count + other.exposed_unit_count,
            max(self.max_unit_event_count, other.max_unit_event_count),
        )


class PartitionStatus(Struct):
    """One source partition as a task has seen it.

    ``ahead_event_count`` counts its events, over all tasks, that were read beyond the join's watermark.
    ``lost_offset_count`` counts the offsets that expired unread. ``has_missing_frames`` means that frames
    are absent from the repartition topic: the partition must be read again from ``next_offset``.
    """

    source_index: int
    topic: str
    partition: int
    next_offset: int
    watermark: int
    ahead_event_count: int
    lost_offset_count: int
    has_missing_frames: bool

    @property
    def description(self) -> str:
        return f"topic {self.topic} partition {self.partition}"


class SourceStatus(Struct):
    """``latest_time`` is NO_TIME before the first event. A stalled source holds the watermark.

    ``late_start_time`` is set only for files whose events begin improbably long after the first windows.
    """

    latest_time: int = NO_TIME
    is_stalled: bool = False
    late_start_time: int | UnsetType = UNSET


class RecentCounts(Struct):
    """Exponentially weighted record counts, in which old valid records cannot mask new rejections."""

    read_count: float = 0.0
    rejected_count: float = 0.0

    def merge(self, other: RecentCounts) -> RecentCounts:
        return RecentCounts(self.read_count + other.read_count, self.rejected_count + other.rejected_count)


class JoinStatistics(Struct):
    """A snapshot of one task, or the merged snapshots of all tasks of an experiment.

    ``watermark`` is NO_TIME until every source partition has one. ``next_result_times`` gives, for each
    window, the event time at which its next unit is due (exposure + window + grace), or None if no unit is
    pending. ``unit_ids`` and ``sources`` are indexed like ``JoinPlan.sources``. Files have no ``partitions``.
    ``progress_clock`` is the wall clock time at which the watermark last advanced or no partition was ahead
    of it, or NO_TIME before the first frame. ``recent_counts`` has an entry for the exposures, and then
    one for each source's events. Files have neither.
    """

    counts: JoinCounts
    watermark: int
    next_result_times: list[int | None]
    unit_ids: list[UnitIdSample]
    sources: list[SourceStatus]
    partitions: list[PartitionStatus]
    progress_clock: int = NO_TIME
    recent_counts: list[RecentCounts] = []

    @property
    def blocking_partition(self) -> PartitionStatus | None:
        """The source partition with the lowest watermark."""
        return min(self.partitions, key=lambda status: status.watermark, default=None)


def merge_statistics(snapshots: Sequence[JoinStatistics]) -> JoinStatistics:
    """Merge the snapshots of one experiment's tasks. Progress is that of the slowest task."""
    merged = snapshots[0]
    for other in snapshots[1:]:
        due_times = zip(merged.next_result_times, other.next_result_times, strict=True)
        merged = JoinStatistics(
            merged.counts.merge(other.counts),
            min(merged.watermark, other.watermark),
            [min((time for time in pair if time is not None), default=None) for pair in due_times],
            list(map(UnitIdSample.merge, merged.unit_ids, other.unit_ids, strict=True)),
            list(map(_merge_source_statuses, merged.sources, other.sources, strict=True)),
            _merge_partition_statuses(merged.partitions, other.partitions),
            min(merged.progress_clock, other.progress_clock),
            list(map(RecentCounts.merge, merged.recent_counts, other.recent_counts, strict=True)),
        )
    return merged


def _merge_source_statuses(first: SourceStatus, second: SourceStatus) -> SourceStatus:
    return SourceStatus(max(first.latest_time, second.latest_time), first.is_stalled or second.is_stalled)


def _merge_partition_statuses(
    first: list[PartitionStatus], second: list[PartitionStatus]
) -> list[PartitionStatus]:
    merged: dict[tuple[int, int], PartitionStatus] = {}
    for status in chain(first, second):
        other = merged.get(key := (status.source_index, status.partition), status)
        merged[key] = PartitionStatus(
            status.source_index,
            status.topic,
            status.partition,
            min(status.next_offset, other.next_offset),
            min(status.watermark, other.watermark),
            max(status.ahead_event_count, other.ahead_event_count),
            max(status.lost_offset_count, other.lost_offset_count),
            status.has_missing_frames or other.has_missing_frames,
        )
    return [merged[key] for key in sorted(merged)]


def _add_lists(first: list[int], second: list[int]) -> list[int]:
    return [left + right for left, right in zip(first, second, strict=True)]
