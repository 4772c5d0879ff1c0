"""The model of the expected outcome under each arm."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.batch import Block
from estimators.learners.ensemble import Ensemble, EnsemblePrediction
from estimators.learners.link import apply_inverse_link, compute_variance_function
from estimators.learners.training_batch import TrainingBatch
from estimators.serialization.storable import Storable
from estimators.statistics import Variance

# Standardized outcomes are trained on in single precision.
_MAX_TARGET = 1e9
_LOGIT_SHIFTS, _STRIDE = np.linspace(-10, 10, 41), 7
# A time stratum is too small to distinguish a lower rate from 0.
_MIN_RATE = 0.005
# With this many rows for each parameter, re-scoring goes halfway from the ensemble to the full model.
_ROWS_PER_PARAMETER = 7


class OutcomeModel(Storable):
    """An ensemble for one outcome, plus an intercept that varies in time.

    Attributes:
        binary: Whether the link is logistic. Otherwise the outcome is standardized as soon as it has varied.
        center, scale: The standardization. ``scale`` is 0 until the outcome has varied.
        shift: The current intercept, on the scale of the linear predictor.
    """

    def __init__(self, ensemble: Ensemble, binary: bool) -> None:
        self.ensemble, self.binary = ensemble, binary
        self.center = self.shift = 0.0
        self.scale = float(binary)

    @property
    def is_trained(self) -> bool:
        """Whether any row that had the outcome has been trained on."""
        return self.ensemble.meta_learner.row_count > 0

    def create_training_batch(
        self, inputs: Floats, terms: Floats, block: Block, outcome_values: Floats
    ) -> TrainingBatch:
        """Return ``block`` with ``outcome_values`` as standardized targets, and initialize the scale."""
        # Deterministically assigned rows are never scored, and would only bias the fit for the scored rows.
        is_usable = ~(np.isnan(outcome_values) | block.find_deterministic_assignments())
        self.center, self.scale = self._get_center_and_scale(outcome_values)
        standardized = np.where(is_usable, outcome_values - self.center, 0) / (self.scale or 1)
        targets = standardized.clip(-_MAX_TARGET, _MAX_TARGET).astype(np.float32)
        shift = np.full_like(targets, self.shift)
        return TrainingBatch(inputs, terms, block.treatment, targets, is_usable.astype(np.float32), shift)

    def fit_batch(
        self, batch: TrainingBatch, prediction: EnsemblePrediction, baseline_shifts: Floats | None
    ) -> None:
        """Train on ``batch``, for which the ensemble made ``prediction``.

        ``baseline_shifts`` become an offset, or they would be attributed to any covariate that moved with
        them.
        """
        if baseline_shifts is not None:
            mean_shifts: Floats = np.append(baseline_shifts, baseline_shifts.mean()) / (self.scale or 1)
            if self.binary:
                mean_shifts = _convert_to_logit_shifts(
                    mean_shifts,
                    batch.select_received_arm(prediction.linear_predictor)[::_STRIDE] + self.shift,
                )
            shifts = (self.shift + mean_shifts).clip(-_MAX_TARGET, _MAX_TARGET).astype(np.float32)
            batch, self.shift = replace(batch, offset=shifts[:-1]), float(shifts[-1])
        self.ensemble.fit_batch(batch, prediction)

    def preview_training(
        self,
        inputs: Floats,
        terms: Floats,
        block: Block,
        outcome_values: Floats,
        prediction: EnsemblePrediction,
    ) -> Self:
        """Return a copy trained on ``block`` if those rows would cause a refit, or else this model."""
        model = copy.copy(self)
        batch = model.create_training_batch(inputs, terms, block, outcome_values)
        if not self.ensemble.needs_refit(batch, prediction):
            return self
        model.ensemble = copy.deepcopy(self.ensemble)
        model.fit_batch(batch, prediction, None)
        return model

    def _get_center_and_scale(self, outcome_values: Floats) -> tuple[float, float]:
        """Return the center and scale. Until the outcome has varied, they come from ``outcome_values``."""
        if self.scale:
            return self.center, self.scale
        values = outcome_values[~np.isnan(outcome_values)]
        if self.is_trained:  # Earlier rows all equalled the center, and were trained on as 0.
            return self.center, float(np.sqrt(np.square(values - self.center).sum() / max(len(values), 1)))
        variance = Variance().update(values)
        return variance.mean or 0.0, variance.std or 0.0

    def compute_means(self, prediction: EnsemblePrediction) -> Floats:
        """Return the expected standardized outcome by arm and row."""
        return apply_inverse_link(prediction.linear_predictor + self.shift, self.binary)

    def convert_to_outcome_units(self, means: Floats, outcome_values: Floats) -> Floats:
        """Return the standardized ``means`` in the units of ``outcome_values``."""
        center, scale = self._get_center_and_scale(outcome_values)
        return center + scale * means.astype(np.float64)

    def compute_slopes(self, means: Floats, prediction: EnsemblePrediction) -> Floats:
        """Return the derivative of ``means`` by the Newton candidates' linear predictor."""
        return prediction.newton_weight * compute_variance_function(means, self.binary)

    def compute_rescoring_sums(
        self, score_gradient: Floats, linearization_offset: Floats, *, is_confounded: bool
    ) -> Floats:
        """Return what scoring all past rows with the current model changes; shape (groups, 3, arms).

        The three entries are ``Sum.RESCORE``, ``Sum.MODEL_VARIANCE`` and ``Sum.MODEL_BY_CONTROL``: the change
        in the sum of scores, its variance, and its covariance with that of control.

        The ensemble shrinks weak terms, which is best for prediction but leaves some of their confounding,
        and that bias adds up over partitions. So re-scoring uses more terms than the ensemble does.

        Args:
            score_gradient: Shape (groups, arms, terms).
            linearization_offset: The gradient times the coefficients that scored the rows; shape (groups,
                arms).
            is_confounded: Whether to approach the full model as the row count grows. Otherwise only the
                significant terms are added, which an unusual row order can hide from the ensemble.
        """
        nested_models = self.ensemble.nested_models
        solution = nested_models.get_solution()
        *masks, significant_mask = solution.compute_masks(
            [*nested_models.candidates, "screened"], nested_models.residual_variance
        )
        mask = self.ensemble.get_newton_weights() @ masks
        if is_confounded:
            full_model_odds = (self.ensemble.meta_learner.row_count / (_ROWS_PER_PARAMETER * len(mask))) ** 2
            mask += (1 - mask) * full_model_odds / (1 + full_model_odds)
        else:
            mask = np.maximum(mask, significant_mask)
        if new_term_count := nested_models.parameter_index.term_count - score_gradient.shape[2]:
            score_gradient = np.pad(score_gradient, ((0, 0), (0, 0), (0, new_term_count)))
        loadings = (
            solution.whiten_values(nested_models.parameter_index.map_to_parameters(score_gradient)) * mask
        )
        variance = self.scale**2 * nested_models.residual_variance
        shift = self.scale * (loadings @ solution.coordinates - linearization_offset)
        squares, control_products = np.square(loadings).sum(axis=2), (loadings * loadings[:, :1]).sum(axis=2)
        return np.stack([shift, variance * squares, variance * control_products], axis=1)


def _convert_to_logit_shifts(mean_shifts: Floats, log_odds: Floats) -> Floats:
    """Return the shifts of ``log_odds`` that change their mean rate by ``mean_shifts``, short of 0 and 1."""
    rates = apply_inverse_link(log_odds + _LOGIT_SHIFTS[:, None], binary=True).mean(axis=1)
    current_rate = rates[len(rates) // 2]
    target_rates = (current_rate + mean_shifts).clip(
        min(current_rate, _MIN_RATE), max(current_rate, 1 - _MIN_RATE)
    )
    return np.asarray(np.interp(target_rates, rates, _LOGIT_SHIFTS) * (target_rates != current_rate))
