"""Online change-point detection for the series of a stream that is merged from several partitions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.drift.change_point import Contrasts, compute_contrasts
from estimators.drift.partition_progress import SplitPoints, get_merged_row_counts, get_split_totals
from estimators.drift.recent_mean import WindowStatistics, create_window_statistics
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.serialization.storable import Storable


@dataclass
class ChangePoint(Storable):
    """The latest change point of one series.

    Attributes:
        sequence_number: The number of change points that the series has had, this one included.
        mean_before, mean_after: The means on the two sides of the split that raised or last extended
            the alarm.
        standard_deviation: The standard deviation of one row.
        effective_row_count: The effective sample size of the difference between the two means.
        start_snapshots: For each partition, the row count at which the new level is assumed to begin,
            followed by the count, sum and sum of squares at that row.
        change_position: The stream position of the change point.
        raised_position: The stream position of the interim analysis that detected the change.
        confirmed_position: The stream position of the last interim analysis that detected a shift in the
            same direction.
        is_active: Whether the alarm is raised. The caller clears it.
    """

    sequence_number: int
    mean_before: float
    mean_after: float
    standard_deviation: float
    effective_row_count: float
    start_snapshots: dict[int, list[float]]
    change_position: list[float]
    raised_position: list[float]
    confirmed_position: list[float]
    is_active: bool = True

    @property
    def standardized_shift(self) -> float:
        """The absolute shift in the mean, in standard deviations of one row."""
        return abs(self.mean_after - self.mean_before) / self.standard_deviation


class DriftDetector(Storable):
    """Detects changes in the mean of each series. The result depends on when ``detect_changes`` is called.

    Args:
        max_change_count: The maximum number of series whose change point is stored. Beyond it, the active
            and then the largest changes are retained, and the baseline of every other series restarts at
            ``baseline_start_rows``.
    """

    def __init__(self, max_change_count: int | None = None) -> None:
        self.max_change_count = max_change_count
        self.changes: dict[int, ChangePoint] = {}
        self.baseline_start_rows: dict[int, int] = {}

    def detect_changes(
        self,
        snapshots: Mapping[int, PyramidalSnapshots],
        splits: SplitPoints,
        false_alarm_rate: Floats | float,
    ) -> bool:
        """Run one interim analysis, and return whether ``changes`` was modified.

        Args:
            snapshots: The snapshots of each partition.
            splits: The candidate change points.
            false_alarm_rate: The expected number of false alarms per row, for all series or for each.
        """
        is_modified = self._add_new_partitions(snapshots)
        is_modified |= self._scan_splits(snapshots, splits, false_alarm_rate)
        # A backlog is read one partition at a time, so rows that precede a change may arrive after its alarm.
        active_series = {series for series, change in self.changes.items() if change.is_active}
        if len(snapshots) > 1 and active_series:
            is_modified |= self._scan_splits(
                snapshots, splits.interleave_uniformly(), false_alarm_rate, active_series
            )
        return is_modified

    def get_totals_since_change(self, series: int, snapshots: Mapping[int, PyramidalSnapshots]) -> Floats:
        """Return the count, sum and sum of squares since the change in ``series``, shape (partitions, 3)."""
        start_snapshots = self.changes[series].start_snapshots
        totals = np.zeros((len(snapshots), 3))
        for index, (partition, partition_snapshots) in enumerate(snapshots.items()):
            if partition in start_snapshots:
                totals[index] = partition_snapshots.totals[-1, :, series] - start_snapshots[partition][1:]
        # After a publisher failover, a partition's summary may be older than the change point.
        return np.where(totals[:, :1] > 0, totals, 0.0)

    def compute_window_since_change(
        self, series: int, snapshots: Mapping[int, PyramidalSnapshots]
    ) -> WindowStatistics | None:
        """Return the statistics of ``series`` since its change point, or ``None`` without a value since."""
        return create_window_statistics(*self.get_totals_since_change(series, snapshots).sum(axis=0).tolist())

    def compute_subset_window_since_change(
        self, series: int, subset_snapshots: Mapping[int, PyramidalSnapshots], subset_series: int
    ) -> WindowStatistics | None:
        """Return the statistics of ``subset_series`` since the change point of ``series``, or ``None``.

        ``subset_snapshots`` describe a subset of the rows, such as a segment. They may be coarser, so the
        window may omit some of the first rows after the change.
        """
        start_snapshots, totals = self.changes[series].start_snapshots, np.zeros(3)
        for partition in subset_snapshots.keys() & start_snapshots.keys():
            start_row_count = start_snapshots[partition][0]
            totals += subset_snapshots[partition].get_series_totals_since(subset_series, start_row_count)
        return create_window_statistics(*totals.tolist())

    def compute_mean_since_change(self, series: int, snapshots: Mapping[int, PyramidalSnapshots]) -> float:
        """Return the mean of ``series`` since its change point.

        Until the rows since the change number half of ``effective_row_count``, return ``mean_after``, the
        mean of the window that raised the alarm.
        """
        change = self.changes[series]
        counts, sums, _ = self.get_totals_since_change(series, snapshots).T
        if counts.sum() < change.effective_row_count / 2:
            return change.mean_after
        origins = [partition_snapshots.origin[series] for partition_snapshots in snapshots.values()]
        return float((sums.sum() + counts @ origins) / counts.sum())

    def _add_new_partitions(self, snapshots: Mapping[int, PyramidalSnapshots]) -> bool:
        """Give each change a start in the partitions that it lacks, and return whether any was added.

        The start is the latest snapshot, because any earlier row of such a partition may precede the change.
        """
        missing_starts = [
            (series, partition)
            for series, change in self.changes.items()
            for partition in snapshots.keys() - change.start_snapshots
        ]
        for series, partition in missing_starts:
            self.changes[series].start_snapshots[partition] = _get_snapshot(snapshots[partition], -1, series)
        return bool(missing_starts)

    def _scan_splits(
        self,
        snapshots: Mapping[int, PyramidalSnapshots],
        splits: SplitPoints,
        false_alarm_rate: Floats | float,
        selected_series: set[int] | None = None,
    ) -> bool:
        """Record the significant shifts in ``selected_series`` (default all). Return whether there is any."""
        snapshot_indices = splits.find_snapshot_indices(snapshots)
        split_totals = get_split_totals(snapshots, snapshot_indices)
        origins = np.array([partition_snapshots.origin for partition_snapshots in snapshots.values()])
        is_modified = False
        # Several changes may have occurred since the last interim analysis. Each iteration advances the
        # start of a baseline, so the loop terminates.
        while True:
            contrasts = compute_contrasts(self._get_baseline_totals(snapshots), split_totals, origins)
            shifted_series = [
                series
                for series in np.flatnonzero(
                    contrasts.find_significant_shifts(false_alarm_rate).any(axis=0)
                ).tolist()
                if selected_series is None or series in selected_series
            ]
            if not shifted_series:
                return is_modified
            is_modified = True
            for series in shifted_series:
                split_index = contrasts.find_best_split(series)
                start_snapshots = _get_next_snapshots(snapshots, snapshot_indices[:, split_index], series)
                row_counts = get_merged_row_counts(snapshots, snapshot_indices[:, [split_index, -1]])
                positions = [splits.interpolate_position(row_count) for row_count in row_counts]
                self._record_change(series, contrasts, split_index, start_snapshots, positions)
            self._evict_changes(snapshots)

    def _evict_changes(self, snapshots: Mapping[int, PyramidalSnapshots]) -> None:
        """Limit ``changes`` to ``max_change_count`` entries, and restart the other series' baselines."""
        if self.max_change_count is not None and len(self.changes) > self.max_change_count:
            ranked = sorted(
                self.changes.items(), key=lambda item: (not item[1].is_active, -item[1].standardized_shift)
            )
            self.changes = dict(ranked[: self.max_change_count])
            self.baseline_start_rows |= {partition: snapshots[partition].row_count for partition in snapshots}

    def _get_baseline_totals(self, snapshots: Mapping[int, PyramidalSnapshots]) -> Floats:
        """Return the totals at the start of each series' baseline, shape (partitions, 3, series)."""
        totals = np.zeros((len(snapshots), *next(iter(snapshots.values())).totals.shape[1:]))
        if self.baseline_start_rows:
            totals[:] = [
                partition_snapshots.get_totals_at_or_after(self.baseline_start_rows.get(partition, 0))
                for partition, partition_snapshots in snapshots.items()
            ]
        for series, change in self.changes.items():
            totals[:, :, series] = [change.start_snapshots[partition][1:] for partition in snapshots]
        return totals

    def _record_change(
        self,
        series: int,
        contrasts: Contrasts,
        split_index: int,
        start_snapshots: dict[int, list[float]],
        positions: list[list[float]],
    ) -> None:
        """Store a new change point of ``series``, or extend its active one if the direction is the same.

        ``positions`` holds the stream position of the split, then the current one.
        """
        mean_before, shift, standard_deviation, row_count = (
            float(values[split_index, series])
            for values in (
                contrasts.mean_before,
                contrasts.shift,
                contrasts.standard_deviation,
                contrasts.effective_row_count,
            )
        )
        change_position, current_position = positions
        previous = self.changes.get(series)
        if previous is not None:
            start_snapshots = previous.start_snapshots | {
                partition: max(start, previous.start_snapshots[partition])
                for partition, start in start_snapshots.items()
            }
        if (
            previous is not None
            and previous.is_active
            and (previous.mean_after > previous.mean_before) == (shift > 0)
        ):
            # A gradual change, or one that reaches the partitions at different times, is one alarm.
            previous.mean_after, previous.effective_row_count = mean_before + shift, row_count
            previous.start_snapshots, previous.confirmed_position = start_snapshots, current_position
        else:
            self.changes[series] = ChangePoint(
                sequence_number=1 if previous is None else previous.sequence_number + 1,
                mean_before=mean_before,
                mean_after=mean_before + shift,
                standard_deviation=standard_deviation,
                effective_row_count=row_count,
                start_snapshots=start_snapshots,
                change_position=change_position,
                raised_position=current_position,
                confirmed_position=current_position,
            )


def _get_next_snapshots(
    snapshots: Mapping[int, PyramidalSnapshots], indices: Integers, series: int
) -> dict[int, list[float]]:
    """Return each partition's snapshot of ``series`` after the one at ``indices``, or else its latest.

    A change point lies between the snapshots on either side of its split, so only the rows after the next
    snapshot are certain to follow it.
    """
    return {
        partition: _get_snapshot(
            partition_snapshots, min(index + 1, len(partition_snapshots.snapshot_rows) - 1), series
        )
        for (partition, partition_snapshots), index in zip(snapshots.items(), indices, strict=True)
    }


def _get_snapshot(snapshots: PyramidalSnapshots, index: int, series: int) -> list[float]:
    """Return the row count of snapshot ``index``, then the count, sum and sum of squares of ``series``."""
    return [float(snapshots.snapshot_rows[index]), *snapshots.totals[index, :, series].tolist()]
