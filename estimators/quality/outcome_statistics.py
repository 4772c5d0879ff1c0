"""Descriptive statistics of one outcome's values and missingness, by arm."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estimators.aggregation.sums import Sum
from estimators.arrays import Floats
from estimators.inference.intervals import compute_sequence_half_width

_FALSE_ALARM_PROBABILITY = 1e-4


@dataclass(frozen=True)
class OutcomeStatistics:
    """One outcome's values and attrition. Each attribute has an entry for each arm.

    Attributes:
        observed_counts, missing_counts: The rows that have the outcome, and those that lack it.
        sparse_counts: The rows in spans of a partition where only a few rows have the outcome.
        totals, standard_deviations: Of the observed values.
        weighted_loss, weighted_loss_variance: The fraction of rows that would lack the outcome had all been
            in the arm, and its variance.
        unsupported_ratios: The fraction of rows with almost no probability of having the outcome, or 0 if
            that is not significant.
    """

    observed_counts: Floats
    missing_counts: Floats
    sparse_counts: Floats
    totals: Floats
    standard_deviations: Floats
    weighted_loss: Floats
    weighted_loss_variance: Floats
    unsupported_ratios: Floats

    @classmethod
    def from_sums(cls, partition_sums: Floats, centers: Floats) -> Self:
        """Return the statistics of ``partition_sums``, shape (partitions, ``Sum``, arms), at ``centers``."""
        sums, row_counts = partition_sums.sum(axis=0), partition_sums[:, Sum.ROWS]
        divisors = np.maximum(sums[Sum.ROWS], 1)
        totals = sums[Sum.Y1] + centers @ row_counts
        shifts = centers[:, None] - totals / divisors
        squares = partition_sums[:, Sum.Y2] + shifts * (2 * partition_sums[:, Sum.Y1] + shifts * row_counts)
        weight_sums = np.maximum(sums[Sum.W1], 1)
        loss = (sums[Sum.W1] - sums[Sum.OBSERVED_W1]) / weight_sums
        loss_variance = (
            sums[Sum.OBSERVED_W2] * loss**2 + (sums[Sum.W2] - sums[Sum.OBSERVED_W2]) * (1 - loss) ** 2
        )
        shortfall = sums[Sum.W1] - sums[Sum.SCORE_W1]
        critical_z = compute_sequence_half_width(1, max(sums[Sum.SCORED].sum(), 1), _FALSE_ALARM_PROBABILITY)
        is_significant = shortfall > critical_z * np.sqrt(np.abs(sums[Sum.SCORE_W2] - sums[Sum.W2]))
        return cls(
            sums[Sum.ROWS],
            sums[Sum.MISSING],
            sums[Sum.SPARSE],
            totals,
            np.sqrt(np.maximum(squares.sum(axis=0), 0) / divisors),
            loss,
            loss_variance / weight_sums**2,
            is_significant * shortfall / weight_sums,
        )

    def compute_mean(self) -> float:
        """Return the mean of the observed values over all arms, or 0 if there are none."""
        return float(self.totals.sum()) / max(float(self.observed_counts.sum()), 1)
