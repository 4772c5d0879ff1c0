"""Stratifies a block by time and by new levels, to remove variation that the outcome model cannot know."""

from dataclasses import dataclass

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.learners.training_batch import take_by_arm

_TIME_STRATUM_ROWS = 100
_MIN_TIME_STRATUM_ROWS, _MIN_LEVEL_STRATUM_ROWS = 25, 4
# Each stratification adds to the variance.
_MAX_STRATIFIED_COLUMNS = 2
# The test for different means has a false positive rate of at most exp(−this).
_LOG_INVERSE_ERROR_RATE = 8


@dataclass(frozen=True)
class Strata:
    """Disjoint groups of rows, each with a common baseline.

    Attributes:
        row_indices: The rows of each stratum in turn.
        sizes: The row count of each stratum.
        min_count: A mean over fewer observed rows than this is shrunk towards 0.
    """

    row_indices: Integers | slice
    sizes: Integers
    min_count: int

    def compute_leave_one_out_means(self, values: Floats, observed_indicators: Floats) -> Floats:
        """Return, for each row, the mean of ``values`` over the other observed rows of its stratum."""
        starts, member_values = self.sizes.cumsum() - self.sizes, values[..., self.row_indices]
        divisors = np.maximum(
            np.add.reduceat(observed_indicators[self.row_indices], starts) - 1, self.min_count
        )
        other_means = np.add.reduceat(member_values, starts, axis=-1).repeat(self.sizes, axis=-1)
        other_means -= member_values
        other_means *= (1 / divisors).repeat(self.sizes)
        if isinstance(self.row_indices, slice):
            return other_means
        means = np.zeros_like(values)
        means[..., self.row_indices] = other_means
        return means

    def have_different_means(self, residuals: Floats, observed_indicators: Floats) -> bool:
        """Return whether the strata differ significantly in their mean ``residuals``."""
        starts, member_residuals = self.sizes.cumsum() - self.sizes, residuals[self.row_indices]
        counts = np.maximum(np.add.reduceat(observed_indicators[self.row_indices], starts), 1)
        between_squares, stratum_count = (
            float(np.square(np.add.reduceat(member_residuals, starts)) @ (1 / counts)),
            len(counts),
        )
        within_variance = (float(member_residuals @ member_residuals) - between_squares) / max(
            int(counts.sum()) - stratum_count, 1
        )
        return bool(
            between_squares
            > within_variance
            * (
                stratum_count
                + 2 * (stratum_count * _LOG_INVERSE_ERROR_RATE) ** 0.5
                + 2 * _LOG_INVERSE_ERROR_RATE
            )
        )

    def compute_offsets(
        self, residuals: Floats, observed_indicators: Floats, arm_indicators: Floats
    ) -> Floats:
        """Return each row's leave-one-out stratum mean of ``residuals``, net of what the arms explain."""
        arm_fractions = self.compute_leave_one_out_means(arm_indicators, observed_indicators)
        centered_indicators = arm_indicators - arm_fractions * observed_indicators
        arm_effects = np.linalg.solve(
            centered_indicators @ arm_indicators.T + np.eye(len(arm_indicators)),
            centered_indicators @ residuals,
        )
        return np.asarray(
            self.compute_leave_one_out_means(residuals, observed_indicators) - arm_effects @ arm_fractions
        )


def create_strata(row_count: int, new_levels: list[tuple[Integers, Integers]]) -> list[Strata]:
    """Return the stratifications of ``row_count`` rows: by new levels, and last by time.

    ``new_levels`` has, for each categorical column, the row indices and the sizes of its barely trained
    levels. A treated fraction that drifts too slowly to be detected in one partition still biases the sum of
    many, if the baseline drifts with it. Stratifying by time adds 1% to the variance.
    """
    finest = sorted(new_levels, key=lambda levels: len(levels[1]))[-_MAX_STRATIFIED_COLUMNS:]
    stratum_count = max(row_count // _TIME_STRATUM_ROWS, 1)
    ends = np.arange(stratum_count + 1) * row_count // stratum_count
    by_level = [
        Strata(row_indices, sizes, _MIN_LEVEL_STRATUM_ROWS) for row_indices, sizes in finest if len(sizes)
    ]
    return [*by_level, Strata(slice(None), ends[1:] - ends[:-1], _MIN_TIME_STRATUM_ROWS)]


def add_stratum_offsets(
    predicted_outcomes: Floats, outcome_values: Floats, treatment: Integers, stratifications: list[Strata]
) -> Floats | None:
    """Add the other rows' mean residuals to ``predicted_outcomes``, of shape (arms, rows), in place.

    The means are taken within each of ``stratifications``, and then within each arm, because learned weights
    may not sum to the row count. Return the offsets of the time strata if they differ significantly, and
    otherwise ``None``.
    """
    residuals, observed_indicators = compute_outcome_residuals(predicted_outcomes, outcome_values, treatment)
    arm_indicators = (treatment == np.arange(len(predicted_outcomes))[:, None]) * observed_indicators
    for strata in stratifications:
        has_shifted = strata is stratifications[-1] and strata.have_different_means(
            residuals, observed_indicators
        )
        baseline = strata.compute_offsets(residuals, observed_indicators, arm_indicators)
        predicted_outcomes += baseline
        residuals -= baseline * observed_indicators
    arm_residuals, divisors = (
        arm_indicators * residuals,
        np.maximum(arm_indicators.sum(axis=1) - 1, _MIN_TIME_STRATUM_ROWS),
    )
    predicted_outcomes += (arm_residuals.sum(axis=1, keepdims=True) - arm_residuals) / divisors[:, None]
    return baseline if has_shifted else None


def compute_outcome_residuals(
    predicted_outcomes: Floats, outcome_values: Floats, treatment: Integers
) -> tuple[Floats, Floats]:
    """Return the residuals under the received arm, 0 where missing, and indicators of the observed rows."""
    residuals = outcome_values - take_by_arm(predicted_outcomes, treatment)
    is_missing = np.isnan(residuals)
    residuals[is_missing] = 0
    return residuals, 1.0 - is_missing
