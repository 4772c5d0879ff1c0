"""The nuisance models of the Handbook of Big Data, chapter 23, without encoding, clipping or re-scoring."""

from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.batch import Block
from estimators.learners.adapter import LearnerAdapter
from estimators.learners.base import Learner, Task
from estimators.learners.candidate_metrics import CandidateMetrics
from estimators.learners.link import apply_link
from estimators.learners.training_batch import take_by_arm
from estimators.nuisance.config import NuisanceConfig
from estimators.nuisance.predictions import NuisancePredictions
from estimators.nuisance.propensity import compute_propensity_scores, get_control_contrast_targets
from estimators.serialization.storable import Storable


class ChapterModels(Storable):
    """``NuisanceModels`` with one learner for each target, on the raw covariates and outcomes."""

    is_order_free = False

    def __init__(self, config: NuisanceConfig, block: Block) -> None:
        covariate_count = block.covariates.shape[1]

        def create_model(
            learner: object, is_binary: bool, arm_column_count: int, model_index: int
        ) -> LearnerAdapter:
            assert isinstance(learner, Learner)
            task = Task(
                covariate_count + arm_column_count,
                is_binary,
                covariate_count,
                arm_column_count,
                config.derive_seed(model_index),
            )
            return LearnerAdapter(learner, task, config.minibatch_size)

        learned_arms = config.get_learned_arms(block)
        self.propensity_models = [
            create_model(config.propensity_learner, True, 0, arm) for arm in learned_arms
        ]
        self.outcome_models = [
            create_model(config.outcome_learner, is_binary, config.arm_count - 1, config.arm_count + index)
            for index, is_binary in enumerate(config.binary)
        ]

    def preview_block(self, block: Block) -> tuple[NuisancePredictions, Self]:
        """Return the predictions for ``block``, and these models unchanged."""
        return self._build_predictions(block, _get_inputs(block)), self

    def rescore_sums(self, sums: Floats, score_gradient: Floats) -> None:
        """Leave ``sums`` unchanged: the chapter's estimator never re-scores."""

    def get_candidate_metrics(self) -> list[CandidateMetrics]:
        """Return no metrics, because each model is a single learner."""
        return []

    def predict_and_update(self, config: NuisanceConfig, block: Block) -> NuisancePredictions:
        """Return the predictions for the minibatch ``block``, and then train on it."""
        inputs = _get_inputs(block)
        predictions = self._build_predictions(block, inputs)
        for arm, model in enumerate(self.propensity_models, 1):
            model.learn(
                inputs, np.zeros_like(block.treatment), *get_control_contrast_targets(block.treatment, arm)
            )
        for model, values in zip(self.outcome_models, block.outcomes.T, strict=True):
            model.learn(inputs, block.treatment, values, np.isfinite(values).astype(np.float64))
        return predictions

    def _build_predictions(self, block: Block, inputs: Floats) -> NuisancePredictions:
        predicted_outcomes = np.array([model.predict(inputs) for model in self.outcome_models])
        if not self.propensity_models:
            return NuisancePredictions(predicted_outcomes, 1 / block.propensity[:, 0])
        log_odds = apply_link(
            np.vstack([model.predict(inputs) for model in self.propensity_models]), binary=True
        )
        return NuisancePredictions(
            predicted_outcomes, 1 / take_by_arm(compute_propensity_scores(log_odds), block.treatment)
        )


def _get_inputs(block: Block) -> Floats:
    """Return the covariates, shape (covariates, rows). The chapter has no missing values; here they are 0."""
    covariates = block.covariates
    return (
        covariates if np.isfinite(covariates.sum()) else np.where(np.isfinite(covariates), covariates, 0)
    ).T
