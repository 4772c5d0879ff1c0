"""Converts covariates to numeric series whose means are monitored for drift."""

import numpy as np

from estimators.arrays import Floats
from estimators.drift.snapshots import PyramidalSnapshots, compute_step_sums, split_into_steps
from estimators.serialization.storable import Storable

SERIES_PER_CATEGORY = 8
# The low bits of a category's code split its levels in two, eight ways. That needs no list of levels, so
# partitions agree without coordination.
_SPLITS = (np.arange(2**SERIES_PER_CATEGORY)[:, None] >> np.arange(SERIES_PER_CATEGORY) & 1).astype(float)
_CLIP_RADIUS_FACTOR = 10


class CovariateSeries(Storable):
    """One series for each numeric covariate, then eight for each of the last ``categorical_count`` columns.

    Numeric values are clipped far outside the range of ``first_rows``, or one outlier would permanently
    inflate the variance of a series.
    """

    def __init__(self, first_rows: Floats, categorical_count: int) -> None:
        self.categorical_count = categorical_count
        numeric = first_rows[:, : first_rows.shape[1] - categorical_count]
        sorted_values, last_indices = (
            np.sort(numeric, axis=0),
            np.maximum((~np.isnan(numeric)).sum(axis=0) - 1, 0),
        )
        quantile_indices = np.rint(np.outer([0.05, 0.5, 0.95], last_indices)).astype(int)
        low, self.centers, high = np.nan_to_num(np.take_along_axis(sorted_values, quantile_indices, axis=0))
        self.clip_radii = np.where(high > low, _CLIP_RADIUS_FACTOR * (high - low), np.inf)

    def create_snapshots(self, step_size: int) -> PyramidalSnapshots:
        """Return an empty history of these series, with steps of ``step_size`` rows."""
        origin = np.concatenate([self.centers, np.zeros(self.categorical_count * SERIES_PER_CATEGORY)])
        return PyramidalSnapshots.create_empty(origin, step_size=step_size, density=4, max_value_count=1600)

    def compute_sums(self, covariates: Floats, step_size: int) -> Floats:
        """Return the count, sum and sum of squares of ``covariates`` by step; shape (steps, 3, series)."""
        steps, numeric_count = split_into_steps(covariates, step_size), len(self.centers)
        parts = [self._compute_numeric_sums(steps[..., :numeric_count])] if numeric_count else []
        parts += [
            _compute_category_sums(steps[..., column]) for column in range(numeric_count, steps.shape[2])
        ]
        return np.concatenate(parts, axis=2)

    def _compute_numeric_sums(self, steps: Floats) -> Floats:
        # Long rows subtract twice as fast as short ones.
        values = (steps.reshape(len(steps), -1) - np.tile(self.centers, steps.shape[1])).reshape(steps.shape)
        sums = compute_step_sums(values.transpose(0, 2, 1))
        may_have_outlier = sums[:, 2] > self.clip_radii**2
        if may_have_outlier.any():
            columns = may_have_outlier.any(axis=0)
            clip_radii = self.clip_radii[columns]
            sums[..., columns] = compute_step_sums(
                values[..., columns].clip(-clip_radii, clip_radii).transpose(0, 2, 1)
            )
        return sums


def _compute_category_sums(codes: Floats) -> Floats:
    """Return the step sums of the binary splits of ``codes``, which has shape (steps, rows)."""
    step_count, step_size = codes.shape
    # A missing value becomes the code 0, which is on the zero side of every split.
    bins = np.fmax(codes, 0).astype(np.int64) & (len(_SPLITS) - 1)
    bins += np.arange(step_count)[:, None] * len(_SPLITS)
    counts = np.bincount(bins.ravel(), minlength=step_count * len(_SPLITS)).reshape(step_count, -1)
    sums = np.empty((step_count, 3, SERIES_PER_CATEGORY))
    sums[:, 0] = step_size - np.isnan(codes).sum(axis=1, keepdims=True)
    sums[:, 1] = sums[:, 2] = counts.astype(float) @ _SPLITS
    return sums
