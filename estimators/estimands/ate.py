"""The average treatment effect, from augmented inverse probability weighted (AIPW) scores."""

import math

import numpy as np

from estimators.aggregation.sums import PooledSums, Sum
from estimators.arrays import Floats
from estimators.batch import Block
from estimators.estimands.base import OutcomeRows
from estimators.inference.effect import Effect, Estimate, compute_lift
from estimators.inference.intervals import (
    compute_fixed_half_width,
    compute_sequence_half_width,
    create_interval,
)
from estimators.nuisance.predictions import NuisancePredictions

_MIN_ARM_ROWS = 10
# The variance correction is worth this many large outcomes in the most heavily weighted arm.
_CORRECTION_EVENT_COUNT = 3
# Below this ratio of an arm's weight sum to the row count, the weight sum normalizes the arm's variance.
_MIN_WEIGHT_RATIO = 0.9


def compute_aipw_scores(predicted_outcomes: Floats, weights: Floats, outcomes: Floats) -> Floats:
    """Return each arm's AIPW score. ``weights`` are inverse probabilities, and 0 for an arm not received."""
    return predicted_outcomes + weights * (outcomes - predicted_outcomes)


class AverageTreatmentEffect:
    """The ``Estimand`` E[Y(arm) − Y(control)] over all units. A score's expectation is its arm's mean."""

    def compute_scores(self, block: Block, predictions: NuisancePredictions) -> Floats:
        """Return the AIPW scores of ``block``, shape (outcomes, arms, rows), with NaN for an unscored row."""
        predicted_outcomes = predictions.predicted_outcomes
        arm_indicators = block.treatment == np.arange(predicted_outcomes.shape[1])[:, None]
        scores = np.empty_like(predicted_outcomes)
        for outcome, values in enumerate(block.outcomes.T):
            is_observed = ~np.isnan(values)
            if outcome in predictions.imputed_outcomes:
                values = np.where(is_observed, values, 0)
            weights = arm_indicators * predictions.compute_weights(outcome, is_observed)
            scores[outcome] = compute_aipw_scores(predicted_outcomes[outcome], weights, values)
        if block.propensity.size:
            scores[..., block.find_deterministic_assignments()] = np.nan
        return scores

    def add_score_sums(
        self, sums: Floats, score_gradient: Floats, rows: OutcomeRows, predictions: NuisancePredictions
    ) -> None:
        """Add the moments of the scores of ``rows`` to ``sums``, and their gradient to ``score_gradient``."""
        outcome, weights, groups = rows.outcome_index, rows.weights, rows.group_indicators
        predicted_outcomes = predictions.predicted_outcomes[outcome] - rows.center
        scores = compute_aipw_scores(predicted_outcomes, weights, rows.values)
        sums[:, Sum.SCORE] += groups @ scores.T
        sums[:, Sum.SCORE_SQUARED] += groups @ np.square(scores).T
        sums[:, Sum.SCORE_BY_CONTROL] += (groups * scores[0]) @ scores.T
        if predictions.unmodelled is not None:
            imbalance = (weights - weights[0]) * predictions.unmodelled[outcome]
            sums[:, Sum.UNMODELLED] += groups @ imbalance.T
            sums[:, Sum.UNMODELLED_SQUARED] += groups @ np.square(imbalance).T
        if predictions.linearization:
            score_derivatives = 1 - weights.astype(np.float32)
            gradient, offset = predictions.linearization.compute_score_gradient(
                outcome, score_derivatives, groups, rows.is_observed
            )
            score_gradient += gradient
            sums[:, Sum.LINEARIZATION_OFFSET] += offset

    def estimate_effect(
        self, sums: Floats, centers: Floats, arm: int, *, is_binary: bool, alpha: float
    ) -> Effect:
        """Return the effect of ``arm``, or only its row counts if the data are too few or constant."""
        pool = PooledSums(sums, centers)
        n_arm, n_control = (round(pool.total[Sum.ROWS][index]) for index in (arm, 0))
        if not _has_comparable_rows(sums, pool, arm) or not (moments := pool.compute_outcome_moments())[0]:
            return Effect(pool.observed_count, pool.scored_count, n_arm=n_arm, n_control=n_control)
        n = pool.scored_count
        variances = _ArmVariances(pool, arm, *moments)

        def create_estimate(value: float, variance: float, correction: float, row_count: int = n) -> Estimate:
            half_width = compute_sequence_half_width(
                _compute_std_error(variance, correction), row_count, alpha
            )
            # For a heavy tail the correction far exceeds the sampling error; for a rare binary event it
            # does not. So ``std_error`` includes it only for a binary outcome.
            std_error = _compute_std_error(variance, is_binary * correction)
            return Estimate(value, std_error, create_interval(value, half_width))

        control_mean, arm_mean = _compute_arm_mean(pool, 0), _compute_arm_mean(pool, arm)
        control = create_estimate(
            pool.center + control_mean, variances.control, variances.compute_correction(0)
        )
        treated = create_estimate(
            pool.center + arm_mean, variances.treated, variances.compute_correction(arm)
        )
        variance = variances.treated + variances.control - 2 * variances.covariance
        correction = variances.compute_correction(0, arm)
        effect = create_estimate(arm_mean - control_mean, variance, correction)
        unadjusted = _compute_unadjusted_difference(pool, arm, variances.event_variance)
        critical_z = compute_sequence_half_width(1, n, alpha)
        return Effect(
            n=pool.observed_count,
            n_scored=n,
            estimate=effect.estimate,
            std_error=effect.std_error,
            interval=effect.interval,
            fixed_interval=create_interval(
                effect.estimate, compute_fixed_half_width(effect.std_error, alpha)
            ),
            unadjusted=create_estimate(*unadjusted, pool.observed_count),
            lift=compute_lift(effect, control, variances.covariance - variances.control, critical_z),
            control_mean=control,
            arm_mean=treated,
            corrected_std_error=_compute_std_error(variance, correction),
            n_arm=n_arm,
            n_control=n_control,
        )


class _ArmVariances:
    """The sampling variances of the adjusted means of ``arm`` and of control.

    Attributes:
        control, treated: The variance of each mean.
        covariance: The covariance of the two means.
        event_variance: The sum of squares of the large outcomes that the variance correction allows for.
    """

    def __init__(self, pool: PooledSums, arm: int, second_moment: float, fourth_moment: float) -> None:
        n = pool.scored_count
        self._pool = pool
        # The sample variance is far too low until a small arm has had its rare, large outcomes.
        self.event_variance = _CORRECTION_EVENT_COUNT * fourth_moment / second_moment
        # An arm's mean is a weighted mean of that arm's rows, even if their weights sum to far less than n.
        self._divisors = [min(weight_sum / _MIN_WEIGHT_RATIO, n) for weight_sum in pool.total[Sum.SCORE_W1]]
        self._weight_squares = weight_squares = pool.total[Sum.SCORE_W2]
        self.control = _compute_mean_covariance(pool, 0, 0)
        self.treated = _compute_mean_covariance(pool, arm, arm)
        self.covariance = _compute_mean_covariance(pool, arm, 0)
        score_variance = (self.treated + self.control - 2 * self.covariance) * n**2
        residual_variance = min(second_moment, score_variance / (weight_squares[0] + weight_squares[arm]))
        self.control += self._compute_omitted_variance(0, residual_variance)
        self.treated += self._compute_omitted_variance(arm, residual_variance)

    def compute_correction(self, *arms: int) -> float:
        """Return the rare-outcome correction to the variance of one arm's mean, or of a contrast of two."""
        fourth_powers = sum(self._pool.total[Sum.SCORE_W4][arm] / self._divisors[arm] ** 4 for arm in arms)
        squares = sum(self._weight_squares[arm] / self._divisors[arm] ** 2 for arm in arms)
        return self.event_variance * fourth_powers / squares

    def _compute_omitted_variance(self, arm: int, residual_variance: float) -> float:
        """Return the variance that dividing by the row count omits, beyond what re-scoring has added."""
        n = self._pool.scored_count
        shortfall = residual_variance * self._weight_squares[arm] * (1 / self._divisors[arm] ** 2 - 1 / n**2)
        return max(shortfall - self._pool.total[Sum.MODEL_VARIANCE][arm] / n**2, 0.0)


def _has_comparable_rows(sums: Floats, pool: PooledSums, arm: int) -> bool:
    """Return whether the partitions' ``sums`` have enough rows of ``arm`` and control for an estimate."""
    # Arms are compared within partitions, so a partition with a single arm adds nothing.
    smaller_arm_counts = sums[:, [Sum.ROWS, Sum.SCORED]][..., [0, arm]].min(axis=(1, 2))
    weight_sums = pool.total[Sum.SCORE_W1]
    return bool(smaller_arm_counts.sum() >= _MIN_ARM_ROWS and min(weight_sums[0], weight_sums[arm]))


def _compute_score_sum(pool: PooledSums, arm: int) -> float:
    """Return the sum of the scores of ``arm``, measured from ``pool.center``."""
    return pool.total[Sum.SCORE][arm] + sum(pool.shifted_sums[1][Sum.SCORED])


def _compute_arm_mean(pool: PooledSums, arm: int) -> float:
    """Return the re-scored mean of ``arm``, measured from ``pool.center``."""
    return (_compute_score_sum(pool, arm) + pool.total[Sum.RESCORE][arm]) / pool.scored_count


def _compute_mean_covariance(pool: PooledSums, arm: int, other_arm: int) -> float:
    """Return the covariance of two arms' means. ``other_arm`` is ``arm`` itself, or control."""
    product_index, model_index = (
        (Sum.SCORE_SQUARED, Sum.MODEL_VARIANCE)
        if other_arm == arm
        else (Sum.SCORE_BY_CONTROL, Sum.MODEL_BY_CONTROL)
    )
    n, cross_terms = pool.scored_count, pool.shifted_sums[1][Sum.SCORE]
    squared_shifts = sum(pool.shifted_sums[2][Sum.SCORED])
    product = pool.total[product_index][arm] + cross_terms[arm] + cross_terms[other_arm] + squared_shifts
    centered_product = product - _compute_score_sum(pool, arm) * _compute_score_sum(pool, other_arm) / n
    return (centered_product + pool.total[model_index][arm]) / n**2


def _compute_std_error(variance: float, correction: float) -> float:
    return math.sqrt(max(variance, 0) + correction)


def _compute_unadjusted_difference(
    pool: PooledSums, arm: int, event_variance: float
) -> tuple[float, float, float]:
    """Return the raw difference in means of ``arm`` and control, its variance and its variance correction."""
    counts = [pool.total[Sum.ROWS][index] for index in (0, arm)]
    means = [pool.outcome_powers[1][index] / count for index, count in zip((0, arm), counts, strict=True)]
    variance = sum(
        (pool.outcome_powers[2][index] / count - mean**2) / (count - 1)
        for index, count, mean in zip((0, arm), counts, means, strict=True)
    )
    correction = event_variance * sum(count**-3 for count in counts) / sum(1 / count for count in counts)
    return means[1] - means[0], variance, correction
