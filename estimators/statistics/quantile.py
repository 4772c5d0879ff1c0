"""A quantile of a stream."""

from math import isfinite
from typing import Self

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
from estimators.statistics.batch_weights import compound_steps
from estimators.statistics.weights import EqualWeight, WeightLike, to_weight

_CAPACITY = 4096
# Normalized ranks that separate the sketch's clusters. They are densest in the tails, where the quantile
# function is steepest.
_CLUSTER_BOUNDARIES = np.sin(np.linspace(0, np.pi / 2, 512, endpoint=False)) ** 2
_MIN_RELATIVE_WEIGHT = 1e-18


class Quantile(Statistic):
    """The ``q`` quantile of Fₜ = (1 − γₜ)Fₜ₋₁ + γₜ·1{xₜ ≤ x}, where ``rate`` gives γₜ.

    F is stored as a sketch, so no scale parameter is needed, and streams with different distributions merge.
    The result is exact below 4,096 values, and otherwise accurate to about 0.001 in rank.
    Dunning and Ertl, "Computing extremely accurate quantiles using t-digests".

    >>> Quantile(0.5).update([1, 2, 4, 100])
    Quantile(n=4, value=3, q=0.5, rate=EqualWeight())
    """

    parameter_names = ("q", "rate")

    def __init__(self, q: float = 0.5, rate: WeightLike = EqualWeight()) -> None:  # noqa: B008 - immutable
        if not 0 < q < 1:
            raise ValueError(f"q must be in (0, 1), not {q!r}")
        self.q = q
        self.rate = to_weight(rate)
        self.n = 0
        self._centroids: Floats = np.empty(0)
        self._centroid_weights: Floats = np.empty(0)
        # The buffer is flushed at a fixed count, so the sketch does not depend on batch boundaries.
        self._buffered_values: list[float] = []
        self._buffered_steps: list[float] = []

    @property
    def value(self) -> float | None:
        if not self.n:
            return None
        centroids, weights = self._compute_updated_sketch(self._buffered_values, self._buffered_steps)
        order = np.lexsort((weights, centroids))
        ranks = np.cumsum(weights[order]) - weights[order] / 2
        return float(np.interp(self.q * weights.sum(), ranks, centroids[order]))

    def update(self, values: ArrayLike) -> Self:
        if isinstance(values, SCALAR_TYPES):
            if not isfinite(values):
                raise ValueError(NOT_FINITE_MESSAGE)
            self._buffered_steps.append(self.rate(self.n + 1))
            self._buffered_values.append(float(values))
            self.n += 1
            if len(self._buffered_values) == _CAPACITY:
                self._flush_buffer()
            return self
        array = to_float_array(values, 1)
        require_finite(array)
        steps = self.rate(np.arange(self.n + 1.0, self.n + len(array) + 1))
        self.n += len(array)
        remaining_capacity = _CAPACITY - len(self._buffered_values)
        while len(array) >= remaining_capacity:
            self._flush_buffer(array[:remaining_capacity], steps[:remaining_capacity])
            array, steps, remaining_capacity = (
                array[remaining_capacity:],
                steps[remaining_capacity:],
                _CAPACITY,
            )
        self._buffered_values += array.tolist()
        self._buffered_steps += steps.tolist()
        return self

    def _flush_buffer(self, values: ArrayLike = (), steps: ArrayLike = ()) -> None:
        sketch = self._compute_updated_sketch(
            np.append(self._buffered_values, values), np.append(self._buffered_steps, steps)
        )
        self._centroids, self._centroid_weights = _compress_sketch(*sketch)
        self._buffered_values, self._buffered_steps = [], []

    def _compute_updated_sketch(self, values: ArrayLike, steps: ArrayLike) -> tuple[Floats, Floats]:
        """Return the sketch's centroids and weights after adding ``values`` with ``steps``."""
        decay, value_weights = compound_steps(np.asarray(steps))
        centroids, weights = (
            np.append(self._centroids, values),
            np.append(decay * self._centroid_weights, value_weights),
        )
        is_retained = weights > _MIN_RELATIVE_WEIGHT * weights.max(initial=0)
        return centroids[is_retained], weights[is_retained]

    def _merge_in_place(self, other: Self) -> None:
        self_centroids, self_weights = self._compute_updated_sketch(
            self._buffered_values, self._buffered_steps
        )
        other_centroids, other_weights = other._compute_updated_sketch(
            other._buffered_values, other._buffered_steps
        )
        n = self.n + other.n
        centroids = np.append(self_centroids, other_centroids)
        weights = np.append(self_weights * self.n, other_weights * other.n) / n
        if len(centroids) > _CAPACITY:
            centroids, weights = _compress_sketch(centroids, weights)
        self._centroids, self._centroid_weights = centroids, weights
        self._buffered_values, self._buffered_steps, self.n = [], [], n


def _compress_sketch(centroids: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Merge adjacent ``centroids`` into clusters, and return each cluster's mean and total weight."""
    order = np.argsort(centroids)
    centroids, weights = centroids[order], weights[order]
    ranks = np.cumsum(weights)
    boundary_indices = np.searchsorted(ranks, _CLUSTER_BOUNDARIES * ranks[-1])
    cluster_starts = np.unique(boundary_indices)
    cluster_weights = np.add.reduceat(weights, cluster_starts)
    means = np.add.reduceat(weights * centroids, cluster_starts) / cluster_weights
    # Clipping keeps a cluster of equal values exact.
    return np.clip(
        means, centroids[cluster_starts], np.maximum.reduceat(centroids, cluster_starts)
    ), cluster_weights
