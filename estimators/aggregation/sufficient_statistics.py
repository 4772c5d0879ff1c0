"""Running sums over one partition's rows, from which estimates and diagnostics are computed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.aggregation.segments import admit_segment_codes
from estimators.aggregation.sums import Sum
from estimators.arrays import Booleans, Floats, Integers
from estimators.batch import Block
from estimators.estimands.base import Estimand, OutcomeRows
from estimators.learners.training_batch import take_by_arm
from estimators.nuisance.predictions import NuisancePredictions
from estimators.quality.covariate_integrity import CovariateIntegrity
from estimators.quality.outcome_scale import OutcomeScale
from estimators.quality.row_order import OrderStatistics
from estimators.serialization.storable import Storable

# A segment column's index, and a code in that column.
Segment = tuple[int, float]

# A span of rows is sparse if it has the outcome, but in at most this many rows. If 40% of outcomes are
# missing at random, one span in a million is sparse.
_SPAN_ROWS, _MAX_OBSERVED_IN_SPARSE_SPAN = 50, 13
_LOCAL_ROWS = 5


@dataclass(frozen=True)
class SufficientStatistics(Storable):
    """The statistics of one partition. Group 0 is all rows, and ``segments`` lists the other groups.

    Attributes:
        centers: For each outcome, the value from which it is measured.
        sums: Shape (groups, outcomes, ``Sum``, arms).
        score_gradient: The derivative of the sum of scores with respect to the outcome model's
            coefficients; shape (groups, outcomes, arms, terms).
        order_statistics: For each outcome, its dependence on row position.
        outcome_scales: By outcome and arm, the scale of a continuous outcome's values.
        covariate_integrity: The statistics of the covariates, if the propensity is learned.
        segments: The tracked segments, in order of admission.
        overflowed_columns: The segment columns that had more values than are tracked.
        row_count: The number of rows added.
        arm_switch_count: The number of rows whose arm differs from that of the previous row.
        last_arm: The arm of the last row, or −1 before the first.
    """

    centers: Floats
    sums: Floats
    score_gradient: Floats
    order_statistics: tuple[OrderStatistics, ...]
    outcome_scales: tuple[tuple[OutcomeScale, ...], ...]
    covariate_integrity: CovariateIntegrity | None = None
    segments: tuple[Segment, ...] = ()
    overflowed_columns: tuple[int, ...] = ()
    row_count: int = 0
    arm_switch_count: int = 0
    last_arm: int = -1

    @classmethod
    def create_empty(cls, outcome_count: int, arm_count: int) -> Self:
        return cls(
            np.zeros(outcome_count),
            np.zeros((1, outcome_count, Sum.COUNT, arm_count)),
            np.zeros((1, outcome_count, arm_count, 0)),
            (OrderStatistics.create_empty(arm_count),) * outcome_count,
            ((OutcomeScale(),) * arm_count,) * outcome_count,
        )

    def add_block(
        self,
        block: Block,
        predictions: NuisancePredictions | None,
        estimand: Estimand,
        *,
        binary: Sequence[bool],
        warm_up_rows: int,
        max_segments: int,
    ) -> Self:
        """Return a copy with ``block`` added.

        Args:
            block: The partition's next rows.
            predictions: The predictions for ``block``, or ``None`` to count its rows without scoring them.
            estimand: Adds the sums of its score.
            binary: Whether each outcome is binary.
            warm_up_rows: The number of the partition's first rows that are never scored.
            max_segments: The most values tracked for each segment column.
        """
        statistics = self._admit_segments(block, max_segments)._initialize_centers(block)
        arm_indicators = (block.treatment == np.arange(self.sums.shape[3])[:, None]).astype(np.float64)
        sums, score_gradient = statistics._compute_sums(
            block, arm_indicators, predictions, estimand, warm_up_rows - self.row_count
        )
        order_statistics = tuple(
            previous.add_block(block, values, center, arm_indicators)
            for previous, values, center in zip(
                self.order_statistics, block.outcomes.T, statistics.centers, strict=True
            )
        )
        outcome_scales = tuple(
            scales
            if is_binary
            else tuple(scale.add_values(values[block.treatment == arm]) for arm, scale in enumerate(scales))
            for scales, values, is_binary in zip(self.outcome_scales, block.outcomes.T, binary, strict=True)
        )
        return replace(
            statistics,
            outcome_scales=outcome_scales,
            sums=sums,
            score_gradient=score_gradient,
            order_statistics=order_statistics,
            covariate_integrity=self._add_covariates(block, predictions, arm_indicators),
            row_count=self.row_count + len(block),
            arm_switch_count=self.arm_switch_count + self._count_arm_switches(block.treatment),
            last_arm=int(block.treatment[-1]),
        )

    def _compute_sums(
        self,
        block: Block,
        arm_indicators: Floats,
        predictions: NuisancePredictions | None,
        estimand: Estimand,
        first_scored_row: int,
    ) -> tuple[Floats, Floats]:
        """Return ``sums`` and ``score_gradient`` with ``block`` added, scored from ``first_scored_row``."""
        sums, score_gradient = self.sums.copy(), self._prepare_score_gradient(predictions)
        group_indicators = self._get_group_indicators(block)
        is_deterministic = block.find_deterministic_assignments()
        for outcome, center in enumerate(self.centers):
            outcome_sums, values = sums[:, outcome], block.outcomes[:, outcome] - center
            is_observed = ~np.isnan(values)
            values[~is_observed] = 0
            _add_outcome_sums(outcome_sums, values, is_observed, arm_indicators, group_indicators)
            if not predictions or first_scored_row >= len(block):
                continue
            is_imputed = outcome in predictions.imputed_outcomes
            scored_indicators = group_indicators if is_imputed else group_indicators * is_observed
            if first_scored_row > 0:
                scored_indicators = scored_indicators * (np.arange(len(block)) >= first_scored_row)
            if is_deterministic.any():
                outcome_sums[:, Sum.CLIPPED, 0] += scored_indicators @ is_deterministic
                scored_indicators = scored_indicators * ~is_deterministic
            if predictions.clipped is not None:
                outcome_sums[:, Sum.CLIPPED] += scored_indicators @ predictions.clipped.T
            weights = predictions.compute_weights(outcome, is_observed)
            _add_weight_sums(
                outcome_sums, predictions.weights, weights, is_observed, arm_indicators, scored_indicators
            )
            rows = OutcomeRows(
                outcome, center, values, is_observed, arm_indicators * weights, scored_indicators
            )
            estimand.add_score_sums(outcome_sums, score_gradient[:, outcome], rows, predictions)
            if not block.propensity.size:
                predicted = take_by_arm(predictions.predicted_outcomes[outcome], block.treatment) - center
                residuals = (values - predicted) * is_observed
                _add_local_bias_sums(outcome_sums, arm_indicators * weights, residuals, scored_indicators)
        return sums, score_gradient

    def _prepare_score_gradient(self, predictions: NuisancePredictions | None) -> Floats:
        """Return ``score_gradient``, copied and extended to all terms if ``predictions`` will add to it."""
        if not (predictions and predictions.linearization):
            return self.score_gradient
        score_gradient = np.zeros((*self.score_gradient.shape[:3], len(predictions.linearization.terms)))
        score_gradient[..., : self.score_gradient.shape[3]] = self.score_gradient
        return score_gradient

    def _get_group_indicators(self, block: Block) -> Floats:
        """Return 1 for the rows of ``block`` that are in each group; shape (groups, rows)."""
        indicators = np.ones((len(self.sums), len(block)))
        for group, (column, code) in enumerate(self.segments, 1):
            indicators[group] = block.segments[:, column] == code
        return indicators

    def _count_arm_switches(self, treatment: Integers) -> int:
        """Return the number of rows of ``treatment`` whose arm differs from that of the previous row."""
        switches_at_start = self.last_arm not in (-1, treatment[0])
        return int(np.count_nonzero(treatment[1:] != treatment[:-1])) + switches_at_start

    def _add_covariates(
        self, block: Block, predictions: NuisancePredictions | None, arm_indicators: Floats
    ) -> CovariateIntegrity | None:
        """Return ``covariate_integrity`` with ``block`` added, if ``predictions`` has its covariates."""
        if not (predictions and predictions.covariates):
            return self.covariate_integrity
        integrity = self.covariate_integrity or CovariateIntegrity.create_empty(
            predictions.covariates.values.shape[1], len(arm_indicators), block.outcomes.shape[1]
        )
        return integrity.add_block(predictions.covariates, arm_indicators, block.outcomes.T)

    def _initialize_centers(self, block: Block) -> Self:
        """Return a copy with each new outcome centered on its median, so sums of powers do not cancel."""
        unseen_outcomes = np.flatnonzero(self.sums[0, :, Sum.ROWS].sum(axis=1) == 0)
        if not len(unseen_outcomes):
            return self
        centers = self.centers.copy()
        for outcome in unseen_outcomes:
            values = block.outcomes[:, outcome]
            if len(observed_values := values[~np.isnan(values)]):
                # Rows scored before the first value are measured from the model's center, which is the mean.
                has_scored_rows = self.sums[0, outcome, Sum.SCORED].any()
                centers[outcome] = observed_values.mean() if has_scored_rows else np.median(observed_values)
        return replace(self, centers=centers)

    def _admit_segments(self, block: Block, max_segments: int) -> Self:
        """Return a copy that tracks the new segments of ``block``, up to ``max_segments`` for a column."""
        segments, overflowed_columns = list(self.segments), set(self.overflowed_columns)
        for column, codes in enumerate(block.segments.T):
            if column not in overflowed_columns:
                tracked_codes = [code for segment_column, code in segments if segment_column == column]
                admission = admit_segment_codes(codes, tracked_codes, max_segments)
                segments += [(column, code) for code in admission.codes]
                if admission.has_overflow:
                    overflowed_columns.add(column)
        if (len(segments), len(overflowed_columns)) == (len(self.segments), len(self.overflowed_columns)):
            return self
        pad_widths = [(0, len(segments) - len(self.segments))] + [(0, 0)] * 3
        return replace(
            self,
            sums=np.pad(self.sums, pad_widths),
            score_gradient=np.pad(self.score_gradient, pad_widths),
            segments=tuple(segments),
            overflowed_columns=tuple(sorted(overflowed_columns)),
        )


def _sum_by_arm(quantities: Sequence[ArrayLike], arm_indicators: Floats, group_indicators: Floats) -> Floats:
    """Return the sums of the per-row ``quantities``; shape (groups, quantities, arms)."""
    cell_indicators = (group_indicators[:, None] * arm_indicators).transpose(0, 2, 1)
    return np.asarray(np.array(quantities, np.float64) @ cell_indicators)


def _add_outcome_sums(
    sums: Floats, values: Floats, is_observed: Booleans, arm_indicators: Floats, group_indicators: Floats
) -> None:
    """Add to ``sums`` the entries that need no model. ``values`` is the centered outcome, or 0 if missing."""
    squares = np.square(values)
    powers = [is_observed, values, squares, squares * values, np.square(squares)]
    sums[:, : Sum.SCORED] += _sum_by_arm(powers, arm_indicators, group_indicators)
    if not is_observed.all():
        starts = np.arange(0, len(values), _SPAN_ROWS)
        observed_counts, sizes = np.add.reduceat(is_observed, starts), np.diff(starts, append=len(values))
        is_sparse = (
            (observed_counts > 0) & (observed_counts <= _MAX_OBSERVED_IN_SPARSE_SPAN) & (sizes == _SPAN_ROWS)
        )
        missingness = [~is_observed, is_sparse.repeat(sizes)]
        sums[:, Sum.MISSING : Sum.OBSERVED_W1] += _sum_by_arm(missingness, arm_indicators, group_indicators)


def _add_weight_sums(
    sums: Floats,
    arm_weights: Floats,
    score_weights: Floats,
    is_observed: Booleans,
    arm_indicators: Floats,
    group_indicators: Floats,
) -> None:
    """Add to ``sums`` the powers of ``arm_weights``, the inverse propensities, and of ``score_weights``."""
    squares = np.square(arm_weights)
    powers = [np.ones_like(squares), arm_weights, squares, np.square(squares)]
    power_sums = _sum_by_arm(powers, arm_indicators, group_indicators)
    sums[:, Sum.SCORED : Sum.CLIPPED] += power_sums
    if np.array_equal(score_weights, arm_weights):
        sums[:, Sum.OBSERVED_W1 : Sum.LOCAL_BIAS] += power_sums[:, [1, 2, 1, 2, 3]]
    else:
        score_squares = np.square(score_weights)
        powers = [
            arm_weights * is_observed,
            squares * is_observed,
            score_weights,
            score_squares,
            score_squares**2,
        ]
        sums[:, Sum.OBSERVED_W1 : Sum.LOCAL_BIAS] += _sum_by_arm(powers, arm_indicators, group_indicators)


def _add_local_bias_sums(sums: Floats, weights: Floats, residuals: Floats, group_indicators: Floats) -> None:
    """Add to ``sums`` the imbalance, under ``weights`` by arm, of the ``residuals`` of the preceding rows."""
    kernel = np.append(0, np.full(_LOCAL_ROWS, 1 / _LOCAL_ROWS))
    imbalances = (weights - weights[0]) * np.convolve(residuals, kernel)[: len(residuals)]
    sums[:, Sum.LOCAL_BIAS] += group_indicators @ imbalances.T
    sums[:, Sum.LOCAL_BIAS_SQUARED] += group_indicators @ np.square(imbalances).T
