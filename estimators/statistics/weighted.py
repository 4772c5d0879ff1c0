"""The base class of ``Mean``, ``Variance``, ``Moments`` and ``Covariance``."""

from abc import abstractmethod
from math import isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.arrays import Floats
from estimators.statistics.base import (
    NOT_FINITE_MESSAGE,
    SCALAR_TYPES,
    Statistic,
    require_finite,
    to_float_array,
)
from estimators.statistics.batch_weights import MAX_BATCH_SIZE, compute_batch_weights
from estimators.statistics.weights import EqualWeight, WeightLike, to_weight

CentralMoments = tuple[Any, ...]


class WeightedStatistic(Statistic):
    """A weighted mean with central moments. Batches and merged statistics both enter through ``_combine``.

    Weights are normalized to sum to 1, so a first step below 1 does not bias the state toward zero.
    """

    parameter_names = ("weight",)

    def __init__(self, weight: WeightLike = EqualWeight()) -> None:  # noqa: B008 - immutable
        self.weight = to_weight(weight)
        self.n = 0
        # The sum of the weights before normalization.
        self._weight_sum = 0.0
        # The sum of the squared normalized weights.
        self._squared_weight_sum = 0.0
        # The mean is a compensated sum of these two. The second holds the low-order digits, which the central
        # moments of data far from zero depend on.
        self._mean: Any = 0.0
        self._mean_correction: Any = 0.0
        self._central_moments: CentralMoments = (0.0, 0.0, 0.0)

    @property
    def effective_n(self) -> float:
        """The number of equally weighted observations that would give a mean as precise (Kish's formula)."""
        return 1 / self._squared_weight_sum if self.n else 0.0

    def update(self, values: ArrayLike) -> Self:
        if not isinstance(values, SCALAR_TYPES):
            return self._update_array(to_float_array(values, 1))
        # _combine is inlined for one value, because the general form takes over a microsecond.
        value = float(values)
        if not isfinite(value):
            raise ValueError(NOT_FINITE_MESSAGE)
        n = self.n + 1
        new_fraction = self.weight.__call__(n)
        self.n = n
        if self._weight_sum != 1.0:
            self._weight_sum += new_fraction * (1.0 - self._weight_sum)
            new_fraction /= self._weight_sum
        old_fraction = 1.0 - new_fraction
        self._squared_weight_sum = (
            old_fraction * old_fraction * self._squared_weight_sum + new_fraction * new_fraction
        )
        base, correction = self._mean, self._mean_correction
        delta = (value - base) - correction
        if old_fraction >= new_fraction:
            correction += new_fraction * delta
        else:
            base, correction = value, -old_fraction * delta
        mean = self._mean = base + correction
        self._mean_correction = correction - (mean - base)
        self._update_central_moments(old_fraction, new_fraction, delta)
        return self

    def _update_array(self, values: Floats) -> Self:
        # Reuse one buffer: memory freed after each batch returns to the system, and page faults cost more
        # than the arithmetic.
        workspace = np.empty((2, *values[:MAX_BATCH_SIZE].T.shape))
        # Summarize every batch before changing the state, because a value or a user's weight may be invalid.
        batch_summaries = [
            self._summarize_batch(values[start : start + MAX_BATCH_SIZE], self.n + start, workspace)
            for start in range(0, len(values), MAX_BATCH_SIZE)
        ]
        for batch_summary in batch_summaries:
            self._combine(*batch_summary)
        return self

    def _summarize_batch(
        self, values: Floats, previous_count: int, workspace: Floats
    ) -> tuple[int, float, float, float, Any, Any, CentralMoments]:
        """Return the arguments of ``_combine`` for ``values`` after ``previous_count`` observations."""
        require_finite(values)
        count = len(values)
        decay, weight_sum, weights = compute_batch_weights(self.weight, previous_count, count)
        averager = BatchAverager(count, weights, weight_sum, workspace[0, ..., :count])
        # Deviations from an observed value give constant data a variance of exactly 0.
        base = values[-1].copy()
        deviations = np.subtract(values.T, base[..., None], out=workspace[1, ..., :count])
        correction = averager.average_values(deviations)
        central_moments = self._compute_central_moments(deviations, correction, averager)
        if values.ndim == 1:
            # Python floats keep later scalar updates fast.
            base, correction = float(base), float(correction)
        return (
            count,
            decay,
            weight_sum,
            averager.compute_squared_weight_sum(),
            base,
            correction,
            central_moments,
        )

    def _merge_in_place(self, other: Self) -> None:
        if other.n:
            n = self.n + other.n
            decay, weight_sum = self.n / n, other.n / n * other._weight_sum
            self._combine(
                other.n,
                decay,
                weight_sum,
                other._squared_weight_sum,
                other._mean,
                other._mean_correction,
                other._central_moments,
            )

    def _combine(
        self,
        count: int,
        decay: float,
        weight_sum: float,
        squared_weight_sum: float,
        base: Any,
        correction: Any,
        central_moments: CentralMoments,
    ) -> None:
        """Multiply the current weights by ``decay``, and add ``count`` observations.

        Their weights sum to ``weight_sum``, and their mean is ``base + correction``.
        """
        decay *= self._weight_sum
        total_weight = self._weight_sum = decay + weight_sum
        old_fraction, new_fraction = decay / total_weight, weight_sum / total_weight
        self.n += count
        self._squared_weight_sum = (
            old_fraction * old_fraction * self._squared_weight_sum
            + new_fraction * new_fraction * squared_weight_sum
        )
        delta = (base - self._mean) + (correction - self._mean_correction)
        self._central_moments = self._combine_central_moments(
            old_fraction, new_fraction, delta, central_moments
        )
        # Start from the mean with more weight, so that a fully decayed outlier leaves no rounding error.
        if old_fraction >= new_fraction:
            base, correction = self._mean, self._mean_correction + new_fraction * delta
        else:
            correction = correction - old_fraction * delta
        mean = self._mean = base + correction
        self._mean_correction = correction - (mean - base)

    @abstractmethod
    def _compute_central_moments(
        self, deviations: Floats, mean: Any, averager: BatchAverager
    ) -> CentralMoments:
        """Return a batch's central moments. May overwrite ``deviations``, whose last axis is observations."""

    @abstractmethod
    def _combine_central_moments(
        self, old_fraction: float, new_fraction: float, delta: Any, central_moments: CentralMoments
    ) -> CentralMoments:
        """Return the central moments of a mixture of the current state and new observations.

        The two have weights ``old_fraction`` and ``new_fraction``. The new observations have
        ``central_moments``, and their mean exceeds the current mean by ``delta``.
        """

    def _update_central_moments(self, old_fraction: float, new_fraction: float, delta: float) -> None:
        """Apply ``_combine_central_moments`` in place for one new value. ``Mean`` needs no override."""

    def _apply_bessel_correction(self, second_moment: Any) -> Any:
        """Return ``second_moment`` corrected by ``effective_n``, or ``None`` if that is at most 1."""
        return second_moment / (1 - self._squared_weight_sum) if self.effective_n > 1 else None


class BatchAverager:
    """Weighted averages over one batch. ``weights=None`` means equal weights, which is faster."""

    def __init__(self, count: int, weights: Floats | None, weight_sum: float, scratch: Floats) -> None:
        self._weights = weights
        self._scratch = scratch
        self._weight_sum = count if weights is None else weight_sum

    def average_values(self, values: Floats) -> Any:
        return (values.sum(axis=-1) if self._weights is None else values @ self._weights) / self._weight_sum

    def average_products(self, rows: Floats) -> Floats:
        """Return the average product of each pair of ``rows``, or the average square of a single row."""
        weighted = rows if self._weights is None else np.multiply(rows, self._weights, out=self._scratch)
        products: Floats = weighted @ rows.T / self._weight_sum
        return products

    def average_powers(self, values: Floats) -> CentralMoments:
        """Return the averages of the second, third and fourth powers of ``values``, which is overwritten."""
        squares = np.multiply(values, values, out=self._scratch)
        second_moment = self.average_values(squares)
        values *= squares
        squares *= squares
        return float(second_moment), float(self.average_values(values)), float(self.average_values(squares))

    def compute_squared_weight_sum(self) -> float:
        if self._weights is None:
            return 1 / self._weight_sum
        return float(self._weights @ self._weights) / (self._weight_sum * self._weight_sum)
