"""Snapshots of a partition's cumulative totals, at a resolution that decreases with their age."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from estimators.arrays import Booleans, Floats, Integers
from estimators.serialization.storable import Storable

_MAX_LEVEL_COUNT = 40


@dataclass(frozen=True)
class PyramidalSnapshots(Storable):
    """The cumulative count, sum and sum of squares of several series, at geometrically spaced past rows.

    Attributes:
        snapshot_rows: The row count at each snapshot. The first is 0 and the last is the current count.
        totals: The totals of the values minus ``origin``, shape (snapshots, 3, series).
        origin: The value that is subtracted from each series.
        step_size: The number of rows in one step. Snapshots are taken at the ends of steps.
        density: Twice the number of snapshots that are retained for each doubling of age.
        max_value_count: The approximate limit on snapshots × series, which bounds the size of a partition
            summary. The finest levels of snapshots are dropped to meet it.

    >>> snapshots = PyramidalSnapshots.create_empty(np.zeros(1), step_size=10, density=2)
    >>> snapshots.append_rows(np.ones((1, 1000))).snapshot_rows.tolist()
    [0, 640, 800, 880, 960, 980, 990, 1000]
    """

    snapshot_rows: Integers
    totals: Floats
    origin: Floats
    step_size: int
    density: int
    max_value_count: int

    @classmethod
    def create_empty(
        cls, origin: Floats, *, step_size: int, density: int = 6, max_value_count: int = 4000
    ) -> Self:
        """Return the snapshots of zero rows, with one series for each element of ``origin``."""
        return cls(
            np.zeros(1, np.int64), np.zeros((1, 3, len(origin))), origin, step_size, density, max_value_count
        )

    @property
    def row_count(self) -> int:
        """The number of rows so far."""
        return int(self.snapshot_rows[-1])

    def append_rows(self, values: Floats) -> Self:
        """Return a copy that includes ``values``. Only the last call may end with an incomplete step.

        ``values`` has shape (series, rows), has ``origin`` already subtracted, and is NaN where missing.
        """
        steps = split_into_steps(values.T, self.step_size).transpose(0, 2, 1)
        return self.append_step_sums(compute_step_sums(steps), values.shape[1])

    def append_step_sums(self, sums: Floats, row_count: int) -> Self:
        """Return a copy that includes ``row_count`` rows, given as ``sums`` of shape (steps, 3, series)."""
        first_step = self.row_count // self.step_size + 1
        step_numbers = np.concatenate(
            [self.snapshot_rows // self.step_size, np.arange(first_step, first_step + len(sums))]
        )
        level_count = min(
            max(2 * self.max_value_count // (self.density * len(self.origin) + 1), 2), _MAX_LEVEL_COUNT
        )
        is_retained = select_retained_snapshots(step_numbers, self.density, level_count)
        snapshot_rows = step_numbers[is_retained] * self.step_size
        snapshot_rows[-1] = self.row_count + row_count
        totals = np.concatenate([self.totals, sums])
        new_totals = totals[-len(sums) - 1 :]
        np.add.accumulate(new_totals, out=new_totals)
        return type(self)(
            snapshot_rows,
            totals[is_retained],
            self.origin,
            self.step_size,
            self.density,
            self.max_value_count,
        )

    def find_nearest_snapshots(self, row_counts: Floats) -> Integers:
        """Return the index of the snapshot that is nearest to each of ``row_counts``."""
        return np.searchsorted(self.snapshot_rows[:-1] + self.snapshot_rows[1:], 2 * row_counts)

    def get_totals_at_or_after(self, row_count: float) -> Floats:
        """Return the totals of the first snapshot at or after ``row_count``, or else of the latest."""
        totals: Floats = self.totals[np.searchsorted(self.snapshot_rows[:-1], row_count)]
        return totals

    def get_series_totals_since(self, series: int, row: float) -> Floats:
        """Return the count, sum and sum of squares of ``series`` since the first snapshot from ``row`` on."""
        return np.asarray((self.totals[-1] - self.get_totals_at_or_after(row))[:, series])

    def find_incomplete_series(self) -> Booleans:
        """Return a mask of the series that have had a missing value."""
        return np.asarray(self.totals[-1, 0] < self.row_count)

    def select_series(self, series_indices: Integers) -> Self:
        """Return the snapshots of ``series_indices``. An index past the last series gives an empty series."""
        exists = series_indices < len(self.origin)
        totals, origin = (
            np.zeros((len(self.snapshot_rows), 3, len(series_indices))),
            np.zeros(len(series_indices)),
        )
        totals[..., exists] = self.totals[..., series_indices[exists]]
        origin[exists] = self.origin[series_indices[exists]]
        return replace(self, totals=totals, origin=origin)

    def compute_missingness(self) -> Self:
        """Return the snapshots of each series' missingness indicator, which is 1 for a missing value."""
        missing_counts = self.snapshot_rows[:, None] - self.totals[:, 0]
        totals = np.stack([missing_counts + self.totals[:, 0], missing_counts, missing_counts], axis=1)
        return replace(self, totals=totals, origin=np.zeros_like(self.origin))


def select_retained_snapshots(
    step_numbers: Integers, density: int, level_count: int = _MAX_LEVEL_COUNT
) -> Booleans:
    """Return a mask of the ascending ``step_numbers`` to retain, which includes the first and the last.

    A multiple of 2ᵏ is at level k, and is retained for ``density`` × 2ᵏ steps. Only the ``level_count``
    highest levels are retained.
    """
    lowest_bits, latest_step = step_numbers & -step_numbers, step_numbers[-1]
    is_unexpired = lowest_bits * density > latest_step - step_numbers
    is_retained: Booleans = is_unexpired & (lowest_bits > latest_step >> level_count)
    is_retained[0] = is_retained[-1] = True
    return is_retained


def split_into_steps(values: Floats, step_size: int) -> Floats:
    """Reshape (rows, series) ``values`` to (steps, step_size, series), padding the last step with NaN."""
    if padding_count := -len(values) % step_size:
        values = np.concatenate([values, np.full((padding_count, values.shape[1]), np.nan)])
    return values.reshape(-1, step_size, values.shape[1])


def compute_step_sums(steps: Floats) -> Floats:
    """Return the count, sum and sum of squares of each step, shape (steps, 3, series).

    ``steps`` has shape (steps, series, rows). NaN values are skipped.
    """
    ones = np.ones(steps.shape[2])
    sums = np.empty((len(steps), 3, steps.shape[1]))
    sums[:, 0] = len(ones)
    sums[:, 1] = steps @ ones
    if math.isnan(sums[:, 1].sum()):
        is_missing = np.isnan(steps)
        steps = np.where(is_missing, 0.0, steps)
        sums[:, 0] -= is_missing @ ones
        sums[:, 1] = steps @ ones
    sums[:, 2] = np.vecdot(steps, steps)
    return sums
