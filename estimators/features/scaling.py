"""Robust scaling of numeric covariates, and range extensions for values outside the initial range."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.serialization.storable import Storable

# A value with fewer occurrences may be a data error, so it neither sets a scale nor adds an input.
MIN_OCCURRENCES = 3
MAX_ABSOLUTE_VALUE = 1e150
_MIN_VALUES_FOR_SCALE = 8


@dataclass(frozen=True)
class RangeExtension(Storable):
    """Two inputs for the values of ``column`` beyond ``edge``: an indicator, and a separately scaled value.

    ``sign`` is 1 above the edge and -1 below. ``center`` and ``clip_radius`` apply to distances from it.
    """

    input_index: int
    column: int
    sign: int
    edge: float
    center: float
    clip_radius: float
    inverse_scale: float

    @classmethod
    def from_distances(cls, input_index: int, column: int, sign: int, edge: float, distances: Floats) -> Self:
        """Return an extension whose scale is fitted to the observed ``distances`` beyond ``edge``."""
        center = float(np.median(distances))
        (clip_radius,), (inverse_scale,) = fit_robust_scale(distances[None, :] - center)
        if len(distances) < _MIN_VALUES_FOR_SCALE or not inverse_scale:
            clip_radius, inverse_scale = 3 * center, 1 / max(center, 1 / MAX_ABSOLUTE_VALUE)
        return cls(input_index, column, sign, edge, center, float(clip_radius), float(inverse_scale))

    def write_inputs(self, inputs: Floats, raw_columns: Floats) -> None:
        """Write the two inputs into ``inputs``, from ``raw_columns``."""
        distances = self.sign * (raw_columns[self.column] - self.edge)
        inputs[self.input_index] = is_beyond_edge = distances > 0
        inputs[self.input_index + 1] = np.where(
            is_beyond_edge,
            (distances - self.center).clip(-self.clip_radius, self.clip_radius) * self.inverse_scale,
            0,
        )


def compute_medians(columns: Floats) -> Floats:
    """Return the median of each of ``columns``, ignoring NaN; 0 if all its values are NaN."""
    sorted_values, value_counts = np.sort(columns), (~np.isnan(columns)).sum(axis=1)
    column_indices = np.arange(len(columns))
    middle_sums: Floats = np.where(
        value_counts,
        sorted_values[column_indices, (value_counts - 1) // 2]
        + sorted_values[column_indices, value_counts // 2],
        0,
    )
    return middle_sums / 2


def fit_robust_scale(centered_columns: Floats) -> tuple[Floats, Floats]:
    """Return the clip radius and the inverse scale of each of ``centered_columns``.

    Both use only nonzero values, so a sparse 0/1 column keeps a unit scale. The largest values are
    trimmed, so an outlier affects neither.
    """
    sorted_distances = np.sort(np.fmax(np.abs(centered_columns), 0))
    nonzero_counts = (sorted_distances > 0).sum(axis=1)
    trimmed_counts = np.maximum(nonzero_counts // 200, MIN_OCCURRENCES - 1)
    clip_radius = (
        3
        * sorted_distances[
            np.arange(len(sorted_distances)), np.maximum(sorted_distances.shape[1] - 1 - trimmed_counts, 0)
        ]
    )
    relative_distances = (
        np.minimum(sorted_distances, clip_radius[:, None])
        / np.where(clip_radius > 0, clip_radius, 1)[:, None]
    )
    scale = clip_radius * np.sqrt(np.square(relative_distances).sum(axis=1) / np.maximum(nonzero_counts, 1))
    return clip_radius, np.divide(1, scale, out=np.zeros_like(scale), where=scale > 1 / MAX_ABSOLUTE_VALUE)
