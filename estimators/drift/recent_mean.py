"""Means of the most recent rows of the merged stream, under a decaying weight or in a window."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.drift.partition_progress import SplitPoints, get_merged_row_counts, get_split_totals
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.inference.intervals import Interval, compute_sequence_half_width, create_interval
from estimators.statistics.weights import Weight

_QUADRATURE_NODES = (np.arange(16) + 0.5) / 16


class WindowStatistics(NamedTuple):
    """The effective sample size, mean and variance of a window of rows, which may be weighted."""

    effective_row_count: float
    mean: float
    variance: float

    def compute_std_error(self, min_variance: float) -> float:
        """Return the standard error of the mean, with the variance raised to at least ``min_variance``.

        A short window may contain no rare event, so callers derive ``min_variance`` from all rows.
        """
        return math.sqrt(max(self.variance, min_variance) / self.effective_row_count)

    def compute_interval_after_alarm(
        self, min_variance: float, total_row_count: int, alpha: float
    ) -> Interval:
        """Return an anytime-valid interval for a window that a drift alarm selected.

        The alarm selected the window for its extreme mean, among the many windows of the same length in
        ``total_row_count`` rows, so ``alpha`` is divided among those windows.
        """
        alpha *= min(self.effective_row_count / total_row_count, 1) ** 2
        return create_interval(
            self.mean,
            compute_sequence_half_width(
                self.compute_std_error(min_variance), self.effective_row_count, alpha
            ),
        )


def create_window_statistics(
    count: float, total: float, sum_of_squares: float, effective_row_count: float | None = None
) -> WindowStatistics | None:
    """Return the statistics of a window from its totals, or ``None`` if ``count`` is not positive.

    ``effective_row_count`` defaults to ``count``, which is correct for unweighted rows.
    """
    if count <= 0:
        return None
    mean = total / count
    variance = max(sum_of_squares / count - mean**2, 0.0)
    return WindowStatistics(count if effective_row_count is None else effective_row_count, mean, variance)


def compute_weighted_means(
    snapshots: Mapping[int, PyramidalSnapshots], splits: SplitPoints, weight: Weight
) -> list[WindowStatistics | None]:
    """Return the statistics of each series under ``weight``, or ``None`` for less than one effective row.

    The mean approximates that of ``Mean(weight=weight)`` on the merged stream: all rows between two
    snapshots have the same weight. The weights are normalized, so the mean has no bias toward the initial
    value of zero.

    Args:
        snapshots: The snapshots of each partition. The origin of every series must be 0.
        splits: The split points that align the partitions.
        weight: The step size γₜ of row t.
    """
    snapshot_indices = splits.find_snapshot_indices(snapshots)
    boundaries = get_merged_row_counts(snapshots, snapshot_indices)
    interval_totals = np.diff(get_split_totals(snapshots, snapshot_indices).sum(axis=0), axis=0)
    row_weights = _compute_interval_weights(boundaries.astype(float), weight) / np.diff(boundaries)
    counts, sums, sums_of_squares = np.tensordot(row_weights, interval_totals, 1)
    effective_row_counts = counts**2 / np.maximum(row_weights**2 @ interval_totals[:, 0], 1e-300)
    columns = (counts.tolist(), sums.tolist(), sums_of_squares.tolist(), effective_row_counts.tolist())
    return [
        statistics if statistics and statistics.effective_row_count >= 1 else None
        for statistics in map(create_window_statistics, *columns, strict=True)
    ]


def _compute_interval_weights(boundaries: Floats, weight: Weight) -> Floats:
    """Return the total weight of the rows between consecutive ``boundaries``, which are row counts.

    Each later row t multiplies that weight by 1 − γₜ. The sum of log(1 − γₜ) over an interval is
    approximated by the midpoint rule in log t.
    """
    lower, upper = boundaries[:-1, None] + 0.5, boundaries[1:, None] + 0.5
    row_numbers = lower * (upper / lower) ** _QUADRATURE_NODES
    step_sizes = np.minimum(weight(np.maximum(row_numbers, 1.0)), 1 - 1e-12)
    log_decay = (np.log1p(-step_sizes) * row_numbers * np.log(upper / lower)).mean(axis=1)
    later_decay = np.exp(log_decay.sum() - log_decay.cumsum())
    interval_weights: Floats = later_decay * -np.expm1(log_decay)
    return interval_weights
