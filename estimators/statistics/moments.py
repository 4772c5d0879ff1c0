"""The mean, the variance and the first four moments of a stream."""

import math
from typing import Any

from estimators.arrays import Floats
from estimators.statistics.weighted import BatchAverager, CentralMoments, WeightedStatistic


class Mean(WeightedStatistic):
    """θₜ = (1 − γₜ)θₜ₋₁ + γₜxₜ, where ``weight`` gives γₜ.

    As in OnlineStats.jl, θ₀ is 0, which biases ``value`` if γ₁ < 1. ``unbiased`` has no such bias.

    >>> Mean().update([1, 2, 6])
    Mean(n=3, value=3, weight=EqualWeight())
    >>> recent = Mean(weight=lambda t: 0.1).update(10)
    >>> recent.value, recent.unbiased
    (1.0, 10.0)
    """

    @property
    def value(self) -> float | None:
        return self._weight_sum * self._mean if self.n else None

    @property
    def unbiased(self) -> float | None:
        """The weighted mean of the observations, without the initial value θ₀."""
        return self._mean if self.n else None

    def _compute_central_moments(
        self, deviations: Floats, mean: Any, averager: BatchAverager
    ) -> CentralMoments:
        return ()

    def _combine_central_moments(
        self, old_fraction: float, new_fraction: float, delta: float, central_moments: CentralMoments
    ) -> CentralMoments:
        return ()


class Variance(WeightedStatistic):
    """The variance under ``weight``, corrected by the effective sample size so that it is unbiased.

    Chan, Golub and LeVeque, "Updating formulae and a pairwise algorithm for computing sample variances".

    >>> Variance().update([1e9 + 1, 1e9 + 2, 1e9 + 6]).value
    7.0
    >>> Variance().update(5).value is None
    True
    """

    @property
    def value(self) -> float | None:
        variance: float | None = self._apply_bessel_correction(self._central_moments[0])
        return variance

    @property
    def std(self) -> float | None:
        return None if self.value is None else math.sqrt(self.value)

    @property
    def mean(self) -> float | None:
        return self._mean if self.n else None

    def _compute_central_moments(
        self, deviations: Floats, mean: float, averager: BatchAverager
    ) -> CentralMoments:
        deviations -= mean
        return (float(averager.average_products(deviations)),)

    def _update_central_moments(self, old_fraction: float, new_fraction: float, delta: float) -> None:
        self._central_moments = (old_fraction * (self._central_moments[0] + new_fraction * delta * delta),)

    def _combine_central_moments(
        self, old_fraction: float, new_fraction: float, delta: float, central_moments: CentralMoments
    ) -> CentralMoments:
        return (
            old_fraction * (self._central_moments[0] + new_fraction * delta * delta)
            + new_fraction * central_moments[0],
        )


class Moments(WeightedStatistic):
    """Mean, variance, skewness and kurtosis under ``weight``. Central moments avoid cancellation.

    Pébay, "Formulas for robust, one-pass parallel computation of covariances and arbitrary-order
    statistical moments".

    >>> moments = Moments().update([0, 0, 0, 4])
    >>> moments.mean, moments.variance, moments.central(3), round(moments.skewness, 3)
    (1.0, 4.0, 6.0, 1.155)
    """

    @property
    def value(self) -> tuple[float, float, float, float] | None:
        """The means of x, x², x³ and x⁴, as in OnlineStats.jl."""
        if not self.n:
            return None
        mean, (m2, m3, m4) = self._mean, self._central_moments
        square = mean * mean
        return (
            mean,
            m2 + square,
            m3 + mean * (3 * m2 + square),
            m4 + 4 * mean * m3 + square * (6 * m2 + square),
        )

    @property
    def mean(self) -> float | None:
        return self._mean if self.n else None

    @property
    def variance(self) -> float | None:
        """The variance corrected by the effective sample size. ``central(2)`` is uncorrected."""
        variance: float | None = self._apply_bessel_correction(self._central_moments[0])
        return variance

    @property
    def skewness(self) -> float | None:
        m2, m3, _ = self._central_moments
        return m3 / m2 / m2**0.5 if m2 else None

    @property
    def kurtosis(self) -> float | None:
        """The excess kurtosis, which is 0 for a normal distribution."""
        m2, _, m4 = self._central_moments
        return m4 / m2 / m2 - 3 if m2 else None

    def central(self, order: int) -> float | None:
        """Return the weighted mean of (x − mean) to the power ``order``, which is 2, 3 or 4."""
        if order not in (2, 3, 4):
            raise ValueError(f"order must be 2, 3 or 4, not {order!r}")
        return self._central_moments[order - 2] if self.n else None

    def _compute_central_moments(
        self, deviations: Floats, mean: float, averager: BatchAverager
    ) -> CentralMoments:
        deviations -= mean
        return averager.average_powers(deviations)

    def _update_central_moments(self, old_fraction: float, new_fraction: float, delta: float) -> None:
        m2, m3, m4 = self._central_moments
        mean_shift = new_fraction * delta
        square = delta * delta
        cube = square * delta
        m4 += mean_shift * (
            6.0 * mean_shift * m2 - 4.0 * m3 + (1.0 - 3.0 * old_fraction * new_fraction) * cube
        )
        m3 += (old_fraction - new_fraction) * new_fraction * cube - 3.0 * mean_shift * m2
        self._central_moments = (
            old_fraction * (m2 + new_fraction * square),
            old_fraction * m3,
            old_fraction * m4,
        )

    def _combine_central_moments(
        self, old_fraction: float, new_fraction: float, delta: float, central_moments: CentralMoments
    ) -> CentralMoments:
        old_m2, old_m3, old_m4 = self._central_moments
        new_m2, new_m3, new_m4 = central_moments
        weighted_delta = old_fraction * new_fraction * delta
        square = delta * delta
        cross_term = (
            6.0 * (new_fraction * old_m2 + old_fraction * new_m2)
            + (1.0 - 3.0 * old_fraction * new_fraction) * square
        )
        return (
            old_fraction * old_m2 + new_fraction * new_m2 + weighted_delta * delta,
            old_fraction * old_m3
            + new_fraction * new_m3
            + weighted_delta * (3.0 * (new_m2 - old_m2) + (old_fraction - new_fraction) * square),
            old_fraction * old_m4
            + new_fraction * new_m4
            + weighted_delta * 4.0 * (new_m3 - old_m3)
            + weighted_delta * delta * cross_term,
        )
