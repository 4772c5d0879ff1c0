"""The default nuisance models: super learners on encoded covariates, fitted on a batch and then online."""

import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from estimators.aggregation.sums import Sum
from estimators.arrays import Floats, Integers
from estimators.batch import Block
from estimators.features.encoder import Encoder
from estimators.features.selection import MAX_UNSCREENED_INPUTS, choose_basis, compute_ridge_residuals
from estimators.learners.base import Task
from estimators.learners.candidate_metrics import CandidateMetrics
from estimators.learners.ensemble import Ensemble, EnsemblePrediction
from estimators.learners.super_learner import SuperLearner
from estimators.learners.training_batch import take_by_arm
from estimators.nuisance.config import NuisanceConfig
from estimators.nuisance.encoded_block import EncodedBlock, build_selection_targets, find_incomplete_outcomes
from estimators.nuisance.outcome import OutcomeModel
from estimators.nuisance.predictions import Linearization, NuisancePredictions
from estimators.nuisance.propensity import (
    ObservationModel,
    PropensityModel,
    clip_propensity_scores,
    compute_observation_weights,
    compute_propensity_scores,
)
from estimators.nuisance.residual_confounding import ResidualConfoundingMonitor
from estimators.nuisance.strata import add_stratum_offsets, compute_outcome_residuals, create_strata
from estimators.serialization.storable import Storable

_MAX_MAIN_TERMS = MAX_UNSCREENED_INPUTS + 128
_LEADING_TERM_COUNT = 24


class _ModelOutputs(NamedTuple):
    """The raw outputs for one block: by treatment arm, by outcome, and by incomplete outcome."""

    propensity_log_odds: list[Floats]
    outcome_predictions: list[EnsemblePrediction]
    observation_log_odds: dict[int, Floats]


class AdaptiveModels(Storable):
    """The default ``NuisanceModels`` of one partition. Create them with ``fit_initial_batch``."""

    def __init__(
        self,
        config: NuisanceConfig,
        block: Block,
        adjusted_segments: list[int],
        encoder: Encoder,
        inputs: Floats,
    ) -> None:
        self.adjusted_segments, self.encoder = adjusted_segments, encoder
        learned_arms = config.get_learned_arms(block)
        targets, varying_inputs = build_selection_targets(block, learned_arms), encoder.get_varying_inputs()
        capacity = MAX_UNSCREENED_INPUTS + encoder.count_segment_indicators()
        self.basis = choose_basis(inputs, varying_inputs, targets, capacity=capacity)
        self.residual_monitor = ResidualConfoundingMonitor(
            len(learned_arms) + len(config.binary), is_screening=len(varying_inputs) > capacity
        )
        self.is_order_free = config.is_order_free(block)
        propensity_library, outcome_library = config.get_super_learners()
        self.propensity_models = [
            PropensityModel(arm, self._create_ensemble(config, block, propensity_library, True, 0, arm))
            for arm in learned_arms
        ]
        self.outcome_models: list[OutcomeModel] = []
        for model_index, is_binary in enumerate(config.binary, config.arm_count):
            # Re-scoring is exact only for a linear model, and a given propensity tolerates a wrong model.
            is_logistic = is_binary and not self.is_order_free
            ensemble = self._create_ensemble(
                config, block, outcome_library, is_logistic, config.arm_count - 1, model_index
            )
            self.outcome_models.append(OutcomeModel(ensemble, is_logistic))
        self.observation_models: list[ObservationModel] = []

    @classmethod
    def fit_initial_batch(cls, config: NuisanceConfig, block: Block) -> tuple[Self, NuisancePredictions]:
        """Return models fitted on ``block``, and their leave-one-out predictions for it."""
        adjusted_segments = config.get_adjusted_segments(block)
        raw_columns = block.append_segment_columns(adjusted_segments)
        encoder = Encoder(raw_columns, config.categorical, len(adjusted_segments))
        inputs = encoder.encode(raw_columns)
        models = cls(config, block, adjusted_segments, encoder, inputs)
        encoded = EncodedBlock(block, raw_columns, inputs, models.basis.expand_inputs(inputs))
        return models, models._fit_models(config, encoded)

    def preview_block(self, block: Block) -> tuple[NuisancePredictions, Self]:
        """Return the predictions for ``block`` and the models to re-score with, leaving these unchanged."""
        raw_columns = block.append_segment_columns(self.adjusted_segments)
        inputs = self.encoder.encode(raw_columns)
        terms = self.basis.expand_inputs(inputs)
        outputs = _ModelOutputs(
            [model.predict(inputs, terms, block)[0] for model in self.propensity_models],
            [model.ensemble.predict(inputs, terms) for model in self.outcome_models],
            {model.outcome: model.predict(inputs, terms, block)[0] for model in self.observation_models},
        )
        predictions = self._build_predictions(EncodedBlock(block, raw_columns, inputs, terms), outputs)
        if not self.is_order_free:
            return predictions, self
        # The last rows of a sorted stream are its extremes, so a fit without them would depend on the order.
        rescoring_models = copy.copy(self)
        rescoring_models.outcome_models = [
            model.preview_training(inputs, terms, block, values, prediction)
            for model, values, prediction in zip(
                self.outcome_models, block.outcomes.T, outputs.outcome_predictions, strict=True
            )
        ]
        return predictions, rescoring_models

    def predict_and_update(self, config: NuisanceConfig, block: Block) -> NuisancePredictions:
        """Return the predictions for ``block``, made before training on it, and then train on it."""
        raw_columns = block.append_segment_columns(self.adjusted_segments)
        inputs, new_inputs = self.encoder.grow_and_encode(raw_columns)
        capacity = _MAX_MAIN_TERMS + self.encoder.count_segment_indicators()
        if self.residual_monitor.screen or len(self.basis.get_active_inputs()) + len(new_inputs) > capacity:
            self.residual_monitor.start_screening()
        else:
            self._add_main_terms(new_inputs)
        terms = self.basis.expand_inputs(inputs)
        encoded = EncodedBlock(block, raw_columns, inputs, terms)

        propensity_log_odds = [
            model.predict_and_update(inputs, terms, block) for model in self.propensity_models
        ]
        observation_log_odds = {
            model.outcome: model.predict_and_update(inputs, terms, block) for model in self.observation_models
        }
        observation_log_odds |= self._start_observation_models(config, encoded)
        outcome_predictions = [model.ensemble.predict(inputs, terms) for model in self.outcome_models]
        outputs = _ModelOutputs(propensity_log_odds, outcome_predictions, observation_log_odds)
        predictions = self._predict_and_monitor(encoded, outputs)
        for index, (model, values) in enumerate(zip(self.outcome_models, block.outcomes.T, strict=True)):
            batch = model.create_training_batch(inputs, terms, block, values)
            model.fit_batch(batch, outcome_predictions[index], predictions.baseline_shifts[index])
        if screen := self.residual_monitor.screen:
            active_inputs = self.basis.get_active_inputs()
            self._add_main_terms(
                screen.select_significant_features(active_inputs)[: capacity - len(active_inputs)]
            )
        return predictions

    def rescore_sums(self, sums: Floats, score_gradient: Floats) -> None:
        """Write into ``sums`` what scoring all past rows with the current outcome models would change."""
        if self._is_rescored:
            for index, model in enumerate(self.outcome_models):
                sums[:, index, Sum.RESCORE : Sum.MISSING] = model.compute_rescoring_sums(
                    score_gradient[:, index],
                    sums[:, index, Sum.LINEARIZATION_OFFSET],
                    is_confounded=self._is_propensity_learned or bool(sums[0, index, Sum.MISSING].any()),
                )

    def get_candidate_metrics(self) -> list[CandidateMetrics]:
        """Return the candidate metrics of each propensity model, and then of each outcome model."""
        return [
            model.ensemble.get_candidate_metrics("propensity", model.arm, 1.0)
            for model in self.propensity_models
        ] + [
            model.ensemble.get_candidate_metrics("outcome", index, model.scale**2)
            for index, model in enumerate(self.outcome_models)
        ]

    @property
    def _is_propensity_learned(self) -> bool:
        return bool(self.propensity_models)

    @property
    def _is_rescored(self) -> bool:
        # With a given propensity, scores in a random order are unbiased without re-scoring.
        return self._is_propensity_learned or self.is_order_free

    def _create_ensemble(
        self,
        config: NuisanceConfig,
        block: Block,
        library: SuperLearner,
        is_binary: bool,
        arm_column_count: int,
        model_index: int,
    ) -> Ensemble:
        """Return an unfitted ensemble of the candidates in ``library``, seeded by ``model_index``."""
        encoder = self.encoder
        task = Task(
            encoder.width + arm_column_count,
            is_binary,
            block.covariates.shape[1],
            arm_column_count,
            config.derive_seed(model_index),
            encoder.get_source_columns(),
            encoder.centers,
            encoder.inverse_scales,
        )
        return Ensemble(library, task, self.basis, len(block), config.minibatch_size)

    def _fit_models(self, config: NuisanceConfig, encoded: EncodedBlock) -> NuisancePredictions:
        """Fit every model on the initial batch ``encoded``, and return the leave-one-out predictions."""
        block, _, inputs, terms = encoded
        outputs = _ModelOutputs(
            [model.fit_initial_batch(inputs, terms, block) for model in self.propensity_models],
            [
                model.ensemble.fit_initial_batch(model.create_training_batch(inputs, terms, block, values))
                for model, values in zip(self.outcome_models, block.outcomes.T, strict=True)
            ],
            self._start_observation_models(config, encoded),
        )
        return self._predict_and_monitor(encoded, outputs)

    def _start_observation_models(self, config: NuisanceConfig, encoded: EncodedBlock) -> dict[int, Floats]:
        """Fit a model for each newly incomplete outcome, and return its leave-one-out log odds by outcome."""
        block, _, inputs, terms = encoded
        modelled_outcomes = {model.outcome for model in self.observation_models}
        log_odds = {}
        for outcome in find_incomplete_outcomes(block):
            if outcome not in modelled_outcomes and self.outcome_models[outcome].is_trained:
                ensemble = self._create_ensemble(config, block, SuperLearner(), True, config.arm_count - 1, 0)
                self.observation_models.append(ObservationModel(outcome, ensemble))
                log_odds[outcome] = self.observation_models[-1].fit_initial_batch(inputs, terms, block)
        return log_odds

    def _build_predictions(self, encoded: EncodedBlock, outputs: _ModelOutputs) -> NuisancePredictions:
        """Return the models' ``outputs`` for ``encoded`` as predicted outcomes and weights."""
        block, raw_columns, inputs, terms = encoded
        models, outcome_predictions = self.outcome_models, outputs.outcome_predictions
        means = list(map(OutcomeModel.compute_means, models, outcome_predictions, strict=True))
        predicted_outcomes = np.array(
            list(map(OutcomeModel.convert_to_outcome_units, models, means, block.outcomes.T, strict=True))
        )
        probabilities: Floats
        if self._is_propensity_learned:
            strata = create_strata(len(block), self.encoder.find_emerging_levels(raw_columns, inputs))
            by_arm, clipped = clip_propensity_scores(
                compute_propensity_scores(np.array(outputs.propensity_log_odds))
            )
            probabilities = take_by_arm(by_arm, block.treatment).astype(np.float64)
        else:
            # A row's position may depend on its outcome, and a given propensity needs no strata in time.
            strata, probabilities, clipped = [], block.propensity[:, 0], None
        baseline_shifts = [
            add_stratum_offsets(predicted, values, block.treatment, strata) if strata else None
            for predicted, values in zip(predicted_outcomes, block.outcomes.T, strict=True)
        ]
        linearization = covariates = None
        if self._is_rescored:
            slopes = list(map(OutcomeModel.compute_slopes, models, means, outcome_predictions, strict=True))
            linear_predictors = [prediction.newton_predictor for prediction in outcome_predictions]
            linearization = Linearization(terms, slopes, linear_predictors, strata)
        if self._is_propensity_learned and raw_columns.size:
            covariates = encoded.describe_covariates(self.encoder, self.adjusted_segments)
        return NuisancePredictions(
            predicted_outcomes,
            1 / probabilities,
            baseline_shifts,
            clipped,
            linearization,
            observation_weights={
                outcome: compute_observation_weights(log_odds)
                for outcome, log_odds in outputs.observation_log_odds.items()
            },
            imputed_outcomes=[
                index for index, model in enumerate(models) if model.is_trained or self.is_order_free
            ],
            covariates=covariates,
        )

    def _predict_and_monitor(self, encoded: EncodedBlock, outputs: _ModelOutputs) -> NuisancePredictions:
        """Return the predictions for a training block, and update the level counts and residual monitor."""
        block, raw_columns, inputs, terms = encoded
        predictions, monitor = self._build_predictions(encoded, outputs), self.residual_monitor
        self.encoder.update_level_counts(inputs)
        rare_rows = monitor.find_rare_level_rows(self.encoder, inputs) if self._is_propensity_learned else {}
        if not rare_rows and not monitor.screen:
            return predictions
        scales = np.array([model.scale or 1.0 for model in self.outcome_models])[:, None]
        arm_residuals = [
            model.compute_residuals(log_odds, block.treatment)
            for model, log_odds in zip(self.propensity_models, outputs.propensity_log_odds, strict=True)
        ]
        outcome_residuals = [
            compute_outcome_residuals(predicted, values, block.treatment)[0]
            for predicted, values in zip(predictions.predicted_outcomes, block.outcomes.T, strict=True)
        ]
        residuals = np.array([*arm_residuals, *(outcome_residuals / scales).clip(-1e9, 1e9)], np.float32)
        predicted_residuals = monitor.update(
            raw_columns, inputs, rare_rows, residuals, self.basis.get_active_inputs()
        )
        if not self._is_propensity_learned:
            return predictions
        # Inputs that are correlated with the leading terms would count those terms' effect many times over.
        leading_terms = terms[: min(_LEADING_TERM_COUNT, len(block) // 8)]
        unmodelled = compute_ridge_residuals(leading_terms, predicted_residuals[len(arm_residuals) :])
        return replace(predictions, unmodelled=unmodelled * scales)

    def _add_main_terms(self, input_indices: Integers) -> None:
        """Add a main term for each of ``input_indices`` to the basis and to every model."""
        if len(input_indices):
            self.basis.add_main_effects(input_indices)
            models: list[PropensityModel | OutcomeModel | ObservationModel]
            models = [*self.propensity_models, *self.outcome_models, *self.observation_models]
            for model in models:
                model.ensemble.add_main_terms(len(input_indices))
