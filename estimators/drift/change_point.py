"""A two-sample test for a shift in the mean of each series, at every split point of the merged stream."""

from dataclasses import dataclass

import numpy as np

from estimators.arrays import Booleans, Floats

# In standard deviations of one row. A smaller shift is not significant at any sample size.
MIN_STANDARDIZED_SHIFT = 0.008
# Calibrated by simulation: with an interim analysis after every minibatch, false alarms occur at about 0.6
# times the requested rate.
_EFFECTIVE_TESTS_PER_WINDOW = 24.0
_WINDOW_ROW_COUNT_RANGE = (1_000, 15_000)


@dataclass(frozen=True)
class Contrasts:
    """The comparison of the means after and before each split point. All arrays have shape (splits, series).

    Attributes:
        mean_before: The mean before the split.
        shift: The mean after the split minus ``mean_before``.
        standard_deviation: The standard deviation of one row.
        effective_row_count: The number of rows whose mean has the same variance as ``shift``.
    """

    mean_before: Floats
    shift: Floats
    standard_deviation: Floats
    effective_row_count: Floats

    def find_significant_shifts(self, false_alarm_rate: Floats | float) -> Booleans:
        """Return a mask of the significant shifts, at ``false_alarm_rate`` per row in each series.

        Long windows overlap more between consecutive interim analyses, so their threshold is lower.
        """
        window_row_counts = np.clip(self.effective_row_count, *_WINDOW_ROW_COUNT_RANGE)
        threshold = 2 * np.log(_EFFECTIVE_TESTS_PER_WINDOW / (false_alarm_rate * window_row_counts))
        critical_value = (
            threshold + self.effective_row_count * MIN_STANDARDIZED_SHIFT**2
        ) * self.standard_deviation**2
        is_significant: Booleans = self.effective_row_count * self.shift**2 > critical_value
        return is_significant

    def find_best_split(self, series: int) -> int:
        """Return the index of the split that is the least-squares change point of ``series``."""
        return int(np.argmax(self.effective_row_count[:, series] * self.shift[:, series] ** 2))


def compute_contrasts(baseline_totals: Floats, split_totals: Floats, origins: Floats) -> Contrasts:
    """Compare the rows after each split point with those between the start of the baseline and the split.

    The comparison is stratified by partition. Otherwise a change in the partitions' fractions of the
    traffic would appear as a change in the mean.

    Args:
        baseline_totals: The totals at the start of the baseline, shape (partitions, 3, series).
        split_totals: The totals at each split, shape (partitions, splits, 3, series). The last split is at
            the current row.
        origins: The value that was subtracted from each series, shape (partitions, series).
    """
    totals = np.ascontiguousarray(split_totals.transpose(2, 0, 1, 3))
    before, after = totals - baseline_totals.transpose(1, 0, 2)[:, :, None], totals[:, :, -1:] - totals
    has_both_sides = (before[0] > 0) & (after[0] > 0)
    count_before = np.where(has_both_sides, before[0], 1.0)
    count_after = np.where(has_both_sides, after[0], 1.0)
    fraction_after = count_after / (count_before + count_after)
    weights = has_both_sides * count_before * fraction_after
    effective_row_count = weights.sum(axis=0)
    weights /= np.maximum(effective_row_count, 1e-9)

    mean_before, mean_after = before[1] / count_before, after[1] / count_after
    shift = mean_after - mean_before
    pooled_mean = mean_before + fraction_after * shift

    def average_partitions(values: Floats) -> Floats:
        average: Floats = np.einsum("pck,pck->ck", weights, values)
        return average

    # With the larger of the two variances, an outlier raises the critical value of the window that contains
    # it, and a window without rare events is tested with the variance of the rows that have them.
    variance = np.maximum(
        average_partitions(before[2] / count_before - pooled_mean * (2 * mean_before - pooled_mean)),
        average_partitions(after[2] / count_after - pooled_mean * (2 * mean_after - pooled_mean)),
    )
    rounding_error = 1e-10 * totals[2, :, -1].sum(axis=0) / np.maximum(totals[0, :, -1].sum(axis=0), 1)
    return Contrasts(
        mean_before=average_partitions(mean_before + origins[:, None]),
        shift=average_partitions(shift),
        standard_deviation=np.sqrt(np.maximum(variance, rounding_error)),
        effective_row_count=effective_row_count,
    )
