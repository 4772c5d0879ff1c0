"""The layout of the array of sums, and the pooling of that array over partitions."""

import math

import numpy as np

from estimators.arrays import Floats

# Expands (y + shift)^power, for powers 0 to 4, into the 25 products shift^k × y^j.
_BINOMIAL_COEFFICIENTS = np.array(
    [[math.comb(power, k) * (k + j == power) for k in range(5) for j in range(5)] for power in range(5)],
    float,
)


class Sum:
    """The index of each sum of an arm. The indices are part of the stored format.

    Outcomes and scores are measured from the partition's center.
    """

    # Over the arm's rows that have the outcome: powers of the outcome.
    ROWS, Y1, Y2, Y3, Y4 = range(5)
    # Over the arm's scored rows, with or without the outcome: powers of the inverse propensity.
    SCORED, W1, W2, W4 = range(5, 9)
    # The rows whose propensity for the arm was clipped. Deterministic assignments count under control.
    CLIPPED = 9
    # Over the scored rows of all arms. The estimand adds these.
    SCORE, SCORE_SQUARED, SCORE_BY_CONTROL = range(10, 13)
    LINEARIZATION_OFFSET, UNMODELLED, UNMODELLED_SQUARED = range(13, 16)
    # Only in a summary: the result of re-scoring with the current outcome model.
    RESCORE, MODEL_VARIANCE, MODEL_BY_CONTROL = range(16, 19)
    # The arm's rows that lack the outcome, and its rows in spans where most rows lack it.
    MISSING, SPARSE = range(19, 21)
    # Over the arm's scored rows that have the outcome: powers of the inverse propensity, and then of the
    # weight in the score, which is the inverse probability of both the arm and the outcome.
    OBSERVED_W1, OBSERVED_W2, SCORE_W1, SCORE_W2, SCORE_W4 = range(21, 26)
    # Over the scored rows of all arms, with a learned propensity: the arm's weight less control's, times the
    # mean residual of the preceding rows; and the square of that.
    LOCAL_BIAS, LOCAL_BIAS_SQUARED = range(26, 28)
    COUNT = 28


class PooledSums:
    """One outcome's ``sums``, of shape (partitions, ``Sum``, arms), added over partitions.

    A partition's shift is its entry of ``centers`` less the common ``center``. The attributes are lists,
    because scalar arithmetic on them is faster than on arrays.

    Attributes:
        center: The center of the partition with the most rows.
        shifted_sums: Entry k, up to 2, totals the sums times the k-th power of their partition's shift.
        total: The plain total, by ``Sum`` and arm.
        outcome_powers: By power from 0 to 4 and by arm, the sums of the outcome measured from ``center``.
        observed_count, scored_count: The rows that have the outcome, and the rows that were scored.
    """

    def __init__(self, sums: Floats, centers: Floats) -> None:
        self.center = float(centers[sums[:, Sum.ROWS].sum(axis=1).argmax()])
        shift_powers = np.vander(centers - self.center, 5, increasing=True).T
        shifted = (shift_powers @ sums.reshape(len(sums), -1)).reshape(5, *sums.shape[1:])
        self.shifted_sums: list[list[list[float]]] = shifted[:3].tolist()
        self.total: list[list[float]] = self.shifted_sums[0]
        outcome_powers = _BINOMIAL_COEFFICIENTS @ shifted[:, : Sum.SCORED].reshape(25, -1)
        self.outcome_powers: list[list[float]] = outcome_powers.tolist()
        self.observed_count: int = round(sum(self.total[Sum.ROWS]))
        self.scored_count: int = round(sum(self.total[Sum.SCORED]))

    def compute_outcome_moments(self) -> tuple[float, float]:
        """Return the outcome's second and fourth central moments over all arms."""
        m1, m2, m3, m4 = (sum(by_arm) / self.observed_count for by_arm in self.outcome_powers[1:])
        variance, fourth_moment = m2 - m1**2, m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        return variance if variance > 1e-13 * m2 else 0.0, max(fourth_moment, variance**2)
