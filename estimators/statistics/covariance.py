"""The covariance matrix of a stream of rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.arrays import Floats
from estimators.statistics.base import to_float_array
from estimators.statistics.weighted import BatchAverager, CentralMoments, WeightedStatistic


class Covariance(WeightedStatistic):
    """The covariance under ``weight``, corrected by the effective sample size so that it is unbiased.

    ``update`` takes a matrix with one row per observation, or a one-dimensional array as a single row.

    >>> Covariance().update([[1, 2], [3, 0]]).update([5, 4])
    Covariance(n=3, value=[[4, 2], [2, 4]], weight=EqualWeight())
    """

    @property
    def value(self) -> Floats | None:
        covariance: Floats | None = self._apply_bessel_correction(self._central_moments[0])
        return covariance

    @property
    def scatter(self) -> Floats | None:
        """The weighted mean of the products of deviations: the covariance without its correction."""
        return self._central_moments[0].copy() if self.n else None

    @property
    def mean(self) -> Floats | None:
        return self._mean.copy() if self.n else None

    def update(self, values: ArrayLike) -> Self:
        rows = to_float_array(values, 2)
        if not rows.size:
            return self
        self._require_column_count(rows.shape[1])
        return self._update_array(rows)

    def _merge_in_place(self, other: Self) -> None:
        if other.n:
            self._require_column_count(len(other._mean))
        super()._merge_in_place(other)

    def _require_column_count(self, column_count: int) -> None:
        if self.n and column_count != len(self._mean):
            raise ValueError(f"expected rows of {len(self._mean)} values, as before, not {column_count}")

    def _compute_central_moments(
        self, deviations: Floats, mean: Floats, averager: BatchAverager
    ) -> CentralMoments:
        deviations -= mean[:, None]
        products = averager.average_products(deviations)
        # Rounding makes the weighted products slightly asymmetric.
        return ((products + products.T) / 2,)

    def _combine_central_moments(
        self, old_fraction: float, new_fraction: float, delta: Floats, central_moments: CentralMoments
    ) -> CentralMoments:
        between_scatter = np.multiply.outer(delta, delta)
        return (
            old_fraction * (self._central_moments[0] + new_fraction * between_scatter)
            + new_fraction * central_moments[0],
        )
