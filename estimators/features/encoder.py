"""Encodes raw covariates as bounded inputs that are invariant to each covariate's scale and location."""

from collections.abc import Sequence

import numpy as np

from estimators.arrays import Booleans, Floats, Integers
from estimators.features.one_hot import OneHotEncoder
from estimators.features.scaling import (
    MAX_ABSOLUTE_VALUE,
    MIN_OCCURRENCES,
    RangeExtension,
    compute_medians,
    fit_robust_scale,
)
from estimators.serialization.storable import Storable

MAX_LEVELS = 512
_MAX_SEGMENT_LEVELS = 64
# Clipping barely changes a value near the bound, so more such values are required to extend a range.
_MIN_CLIPPED_OCCURRENCES = 30
_EXTRA_EXTENSION_CAPACITY = 128
# An isolated value above this multiple of the clip bound is an outlier, and is imputed by the median.
_OUTLIER_FACTOR = 5
# Below this many columns, a transposing copy is faster than NumPy's iteration over short rows.
_TRANSPOSE_COLUMN_LIMIT = 256
_VALUES_PER_CHUNK = 16_000


class Encoder(Storable):
    """Centres numeric covariates on their medians, clips and scales them, and adds indicators.

    The leading inputs are the covariates in order; the input of a ``categorical`` one is always 0. The
    other inputs indicate a missing value or a category level, or extend a numeric range. They are added
    when the stream first needs them. Each would have been about 0 on earlier rows, so accumulated
    statistics stay valid.

    The last ``segment_count`` columns of ``covariates`` are categorical, and have no leading input.
    """

    def __init__(self, covariates: Floats, categorical: Sequence[int], segment_count: int = 0) -> None:
        covariate_count = covariates.shape[1] - segment_count
        columns = np.clip(covariates.T[:covariate_count], -MAX_ABSOLUTE_VALUE, MAX_ABSOLUTE_VALUE, order="C")
        self.width: int = covariate_count
        self.numeric_mask = np.ones(self.width, bool)
        self.numeric_mask[list(categorical)] = False
        columns[~self.numeric_mask] = 0
        self.centers = compute_medians(columns)
        clip_radius, self.inverse_scales = fit_robust_scale(columns - self.centers[:, None])
        self.covered_ranges = np.array([self.centers - clip_radius, self.centers + clip_radius])
        self.clip_bounds = (clip_radius * self.inverse_scales).astype(np.float32)
        self.outlier_thresholds = _OUTLIER_FACTOR * self.clip_bounds
        self.missing_indicator_indices: dict[int, int] = {}
        self.level_encoders = {
            column: OneHotEncoder(MAX_LEVELS // len(categorical) + 8) for column in categorical
        }
        self.level_encoders |= {
            covariate_count + column: OneHotEncoder(_MAX_SEGMENT_LEVELS) for column in range(segment_count)
        }
        self.extensions: list[RangeExtension] = []
        self.out_of_range_values: dict[tuple[int, int], Floats] = {}
        self._add_inputs(covariates, np.flatnonzero(self.numeric_mask))

    def get_varying_inputs(self) -> Integers:
        """Return the indices of the inputs that can be nonzero."""
        return np.append(np.flatnonzero(self.inverse_scales), np.arange(len(self.inverse_scales), self.width))

    def count_segment_indicators(self) -> int:
        """Return the number of segment indicators, which do not count towards a model's term limit."""
        return sum(
            len(level_encoder.input_indices)
            for column, level_encoder in self.level_encoders.items()
            if column >= len(self.inverse_scales)
        )

    def get_source_columns(self) -> tuple[int, ...]:
        """Return the covariate index of each input after the leading ones."""
        source_by_index = {index: column for column, index in self.missing_indicator_indices.items()}
        source_by_index |= {
            index: column
            for column, level_encoder in self.level_encoders.items()
            for index in level_encoder.input_indices.values()
        }
        source_by_index |= {
            extension.input_index + offset: extension.column
            for extension in self.extensions
            for offset in (0, 1)
        }
        return tuple(source_by_index[index] for index in sorted(source_by_index))

    def encode(self, covariates: Floats) -> Floats:
        """Return the float32 inputs of ``covariates``, by input and row."""
        return self._encode_and_check(covariates)[0]

    def grow_and_encode(self, covariates: Floats) -> tuple[Floats, Integers]:
        """Add the inputs that ``covariates`` needs. Return all inputs, and the new ones' indices."""
        previous_width, (inputs, is_irregular) = self.width, self._encode_and_check(covariates)
        self._add_inputs(
            covariates, np.flatnonzero((is_irregular | (self.inverse_scales == 0)) & self.numeric_mask)
        )
        new_indices = np.arange(previous_width, self.width)
        return self.encode(covariates) if len(new_indices) else inputs, new_indices

    def find_emerging_levels(self, covariates: Floats, inputs: Floats) -> list[tuple[Integers, Integers]]:
        """Return the result of ``OneHotEncoder.find_emerging_levels`` for each categorical column."""
        return [
            level_encoder.find_emerging_levels(inputs, covariates[:, column])
            for column, level_encoder in self.level_encoders.items()
        ]

    def update_level_counts(self, inputs: Floats) -> None:
        """Add the rows of ``inputs`` to the cumulative count of each level."""
        for level_encoder in self.level_encoders.values():
            level_encoder.level_counts += level_encoder.count_levels(inputs)

    def _encode_and_check(self, covariates: Floats) -> tuple[Floats, Booleans]:
        """Return the inputs, and a mask of the covariates that had a missing or clipped value."""
        covariate_count, row_count = len(self.inverse_scales), len(covariates)
        is_narrow = covariate_count < _TRANSPOSE_COLUMN_LIMIT
        raw = np.ascontiguousarray(covariates.T) if is_narrow else covariates.T
        inputs = np.empty((self.width, row_count), np.float32, order="C" if is_narrow else "F")
        numeric_inputs = inputs[:covariate_count]
        center = self.centers[:, None]
        inverse_scale = self.inverse_scales[:, None]
        chunk_size = row_count if is_narrow else _VALUES_PER_CHUNK // covariate_count + 1
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)):
                np.multiply(
                    raw[:covariate_count, chunk] - center,
                    inverse_scale,
                    out=numeric_inputs[:, chunk],
                    casting="same_kind",
                )
            for extension in self.extensions:
                extension.write_inputs(inputs, raw)
        # Comparisons with NaN are false, so a missing value makes its covariate irregular.
        is_irregular = ~(
            (numeric_inputs.max(axis=1) <= self.clip_bounds)
            & (numeric_inputs.min(axis=1) >= -self.clip_bounds)
        )
        if is_irregular.any():
            values, bound = numeric_inputs[is_irregular], self.clip_bounds[is_irregular, None]
            values[~(np.abs(values) <= self.outlier_thresholds[is_irregular, None])] = 0
            numeric_inputs[is_irregular] = values.clip(-bound, bound)
        for column, level_encoder in self.level_encoders.items():
            level_encoder.write_indicators(inputs, raw[column])
        if self.missing_indicator_indices:
            inputs[list(self.missing_indicator_indices.values())] = np.isnan(
                raw[list(self.missing_indicator_indices)]
            )
        return inputs, is_irregular

    def _add_inputs(self, covariates: Floats, candidate_columns: Integers) -> None:
        """Add level indicators, and missing-value indicators and extensions for ``candidate_columns``."""
        if len(candidate_columns):
            values = covariates[:, candidate_columns]
            for column in candidate_columns[np.isnan(values).sum(axis=0) >= MIN_OCCURRENCES].tolist():
                if column not in self.missing_indicator_indices:
                    self.missing_indicator_indices[column] = self._allocate_inputs()
            low, high = self.covered_ranges[:, candidate_columns]
            for side, is_out_of_range in enumerate([values < low, values > high]):
                for column in candidate_columns[is_out_of_range.any(axis=0)].tolist():
                    self._extend_range(column, covariates[:, column], side)
        for column, level_encoder in self.level_encoders.items():
            self.width += level_encoder.add_levels(covariates[:, column], self.width)

    def _allocate_inputs(self, count: int = 1) -> int:
        """Reserve ``count`` new inputs, and return the index of the first."""
        self.width += count
        return self.width - count

    def _extend_range(self, column: int, values: Floats, side: int) -> None:
        """Add a range extension once out-of-range ``values`` recur on ``side`` (0 below, 1 above).

        Without one, clipping would hide a distribution shift or a rare class.
        """
        sign, edge = 2 * side - 1, float(self.covered_ranges[side, column])
        distances = np.minimum(sign * (values - edge), MAX_ABSOLUTE_VALUE)
        distances = np.append(self.out_of_range_values.pop((column, side), []), distances[distances > 0])
        far_count = (distances > sign * (edge - self.centers[column])).sum()
        if far_count < MIN_OCCURRENCES and len(distances) < _MIN_CLIPPED_OCCURRENCES:
            self.out_of_range_values[column, side] = distances
        elif len(self.extensions) < 2 * len(self.inverse_scales) + _EXTRA_EXTENSION_CAPACITY:
            extension = RangeExtension.from_distances(self._allocate_inputs(2), column, sign, edge, distances)
            self.extensions.append(extension)
            self.covered_ranges[side, column] += sign * (extension.center + extension.clip_radius)
            self.outlier_thresholds[column] = np.inf
