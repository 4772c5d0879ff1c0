"""Aligns the rows of different partitions by their time of arrival."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.drift.snapshots import PyramidalSnapshots, select_retained_snapshots

_MIN_WINDOW_ROW_COUNT = 16
_SPLITS_PER_DOUBLING = 3


@dataclass(frozen=True)
class SplitPoints:
    """Points in time that split the merged stream in two, in order from its start to its current row.

    Attributes:
        row_counts: For each partition, its row count at each split.
        positions: The stream position of each split, shape (splits, coordinates).
    """

    row_counts: Mapping[int, Floats]
    positions: Floats

    def find_snapshot_indices(self, snapshots: Mapping[int, PyramidalSnapshots]) -> Integers:
        """Return the index of each partition's snapshot nearest to each split, shape (partitions, splits).

        A split that has the same snapshots as the previous split is omitted.
        """
        indices = np.array(
            [
                snapshots[partition].find_nearest_snapshots(self.row_counts[partition])
                for partition in snapshots
            ]
        )
        return indices[:, np.diff(indices.sum(axis=0), prepend=-1) > 0]

    def interpolate_position(self, row_count: float) -> list[float]:
        """Return the interpolated stream position at which the merged stream had ``row_count`` rows."""
        return [float(np.interp(row_count, self._merged_row_counts, values)) for values in self.positions.T]

    def interleave_uniformly(self) -> SplitPoints:
        """Return the splits that would result if each partition were a constant fraction of the stream."""
        progress = self._merged_row_counts / max(self._merged_row_counts[-1], 1)
        row_counts = {partition: counts[-1] * progress for partition, counts in self.row_counts.items()}
        return SplitPoints(row_counts, self.positions)

    @cached_property
    def _merged_row_counts(self) -> Floats:
        row_counts: Floats = np.sum(list(self.row_counts.values()), axis=0)
        return row_counts


def get_merged_row_counts(
    snapshots: Mapping[int, PyramidalSnapshots], snapshot_indices: Integers
) -> Integers:
    """Return the merged row count at each column of the (partitions, splits) ``snapshot_indices``."""
    pairs = zip(snapshots.values(), snapshot_indices, strict=True)
    row_counts: Integers = np.sum(
        [partition_snapshots.snapshot_rows[indices] for partition_snapshots, indices in pairs], axis=0
    )
    return row_counts


def get_split_totals(snapshots: Mapping[int, PyramidalSnapshots], snapshot_indices: Integers) -> Floats:
    """Return each partition's totals at ``snapshot_indices``, shape (partitions, splits, 3, series)."""
    pairs = zip(snapshots.values(), snapshot_indices, strict=True)
    return np.array([partition_snapshots.totals[indices] for partition_snapshots, indices in pairs])


class PartitionProgress:
    """The row count of each partition at past interim analyses, interpolated linearly between them.

    A window of the latest rows of the merged stream therefore contains no row of an idle partition, and
    many rows of a partition with high throughput.
    """

    def __init__(self) -> None:
        self._partitions: list[int] = []
        self._analysis_numbers = np.zeros(1, np.int64)
        self._row_counts: Floats = np.zeros((1, 0))
        self._positions: Floats | None = None

    def record_progress(
        self, row_counts: Mapping[int, int], position: Sequence[float], start_position: Sequence[float]
    ) -> SplitPoints:
        """Record the current progress, and return split points at geometrically spaced ages.

        Args:
            row_counts: The current row count of every partition that has been seen so far.
            position: The current stream position: numeric coordinates, such as a time and an offset.
            start_position: The position of the start of the stream. Only the first call uses it.
        """
        if self._positions is None:
            self._positions = np.array([start_position], float)
        self._add_new_partitions(row_counts)
        current_counts = np.array([row_counts[partition] for partition in self._partitions], float)
        if current_counts.sum() > self._row_counts[-1].sum():
            analysis_numbers = np.append(self._analysis_numbers, self._analysis_numbers[-1] + 1)
            is_retained = select_retained_snapshots(analysis_numbers, density=16)
            self._analysis_numbers = analysis_numbers[is_retained]
            self._row_counts = np.vstack([self._row_counts, current_counts])[is_retained]
            self._positions = np.vstack([self._positions, position])[is_retained]
        merged_counts = self._row_counts.sum(axis=1)
        doubling_count = np.log2(max(merged_counts[-1] / _MIN_WINDOW_ROW_COUNT, 1))
        ages = _MIN_WINDOW_ROW_COUNT * 2 ** np.arange(0, doubling_count, 1 / _SPLITS_PER_DOUBLING)
        split_rows = np.concatenate([[0], merged_counts[-1] - ages[::-1], merged_counts[-1:]])
        return SplitPoints(
            {
                partition: np.interp(split_rows, merged_counts, self._row_counts[:, index])
                for index, partition in enumerate(self._partitions)
            },
            np.column_stack([np.interp(split_rows, merged_counts, values) for values in self._positions.T]),
        )

    def _add_new_partitions(self, row_counts: Mapping[int, int]) -> None:
        """Add the partitions of ``row_counts`` that are new, assuming that they advanced with the others.

        The rows of a partition whose first summary is late did not all arrive since the last analysis.
        """
        if new_partitions := sorted(row_counts.keys() - set(self._partitions)):
            known_row_count = sum(row_counts[partition] for partition in self._partitions)
            progress = self._row_counts.sum(axis=1) / max(known_row_count, 1)
            new_row_counts = np.outer(progress, [row_counts[partition] for partition in new_partitions])
            self._row_counts = np.hstack([self._row_counts, new_row_counts])
            self._partitions += new_partitions
