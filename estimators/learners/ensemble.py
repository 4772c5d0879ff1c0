"""The fitted state of a super learner for one target."""

from dataclasses import dataclass, replace

import numpy as np

from estimators.arrays import Floats
from estimators.features.basis import Basis
from estimators.learners.adapter import LearnerAdapter
from estimators.learners.base import Task
from estimators.learners.candidate_metrics import CandidateMetrics, ModelKind
from estimators.learners.link import apply_link
from estimators.learners.meta_learner import MetaLearner
from estimators.learners.nested_models import NestedNewtonModels
from estimators.learners.newton import Newton
from estimators.learners.newton_solver import Terms
from estimators.learners.super_learner import SuperLearner
from estimators.learners.training_batch import TrainingBatch
from estimators.serialization.storable import Storable

_REFIT_GROWTH_FACTOR = 1.2
_MAX_INITIAL_FIT_ROUNDS = 3
# Thresholds on the squared score statistic.
_REFIT_SCORE_THRESHOLD, _RESET_SCORE_THRESHOLD = 16.0, 50.0
_RETAINED_BATCH_FRACTION = 0.1
_MIN_ROWS_FOR_SUBSAMPLING = 6400
# After n rows, the interval between subsamples is this factor times sqrt(n) rows.
_SUBSAMPLE_INTERVAL_FACTOR = 20
# A prime, so that subsamples do not alias with round-robin assignment of arms.
_SUBSAMPLE_STRIDE = 7


@dataclass(frozen=True)
class EnsemblePrediction:
    """Linear predictors by arm and row: the ensemble's, the Newton models' and each other candidate's."""

    linear_predictor: Floats
    newton_predictor: Floats
    newton_weight: float
    adapted_predictors: Floats


class Ensemble(Storable):
    """The Newton candidates, fitted jointly as nested models, followed by all other candidates.

    Without a Newton candidate, ``nested_models`` is an intercept-only model whose weight is always 0.
    """

    def __init__(
        self, library: SuperLearner, task: Task, basis: Basis, row_count: int, minibatch_size: int
    ) -> None:
        terms: list[Terms] = [
            candidate.terms for candidate in library.candidates if isinstance(candidate, Newton)
        ]
        if not task.arm_columns and {"additive", "treatment"} <= set(terms):
            terms.remove("treatment")
        other_learners = [candidate for candidate in library.candidates if not isinstance(candidate, Newton)]
        self.names = [*terms, *(type(learner).__name__ for learner in other_learners)]
        self.newton_count = len(terms)
        self.nested_models = NestedNewtonModels(
            terms or ["none"], basis, task.arm_columns + 1, task.binary, row_count
        )
        self.adapted_learners = [LearnerAdapter(learner, task, minibatch_size) for learner in other_learners]
        self.meta_learner = MetaLearner(len(self.names), task.binary)
        self.row_count_at_refit = self.unsampled_row_count = 0.0
        self.effective_row_count = float(row_count)
        self.has_new_terms = False

    def get_newton_weights(self) -> Floats:
        """Return the weights of the Newton candidates, normalised to sum to 1."""
        weights = (
            self.meta_learner.ensemble_weights[: self.newton_count] + 1e-12
            if self.newton_count
            else np.ones(1)
        )
        return weights / float(weights.sum())

    def predict(self, inputs: Floats, terms: Floats) -> EnsemblePrediction:
        """Return the prediction under each arm, from encoded ``inputs`` and their basis ``terms``."""
        return self._combine_predictions(
            self.nested_models.predict(terms), [learner.predict(inputs) for learner in self.adapted_learners]
        )

    def fit_initial_batch(self, batch: TrainingBatch) -> EnsemblePrediction:
        """Fit the initial ``batch``, and return its out-of-sample predictions."""
        models = self.nested_models
        batch_arrays = batch.inputs, batch.arms, batch.targets, batch.sample_weights
        adapted_means = [learner.cross_fit(*batch_arrays) for learner in self.adapted_learners]
        adapted_predictors = [
            batch.select_received_arm(apply_link(means, models.binary)) for means in adapted_means
        ]
        design = models.parameter_index.build_design_matrix(batch.terms, batch.arms)
        linear_predictor = models.fit_initial_model(batch, design)
        for _ in range(_MAX_INITIAL_FIT_ROUNDS):
            leave_one_out_predictors = models.predict_leave_one_out(batch, design, linear_predictor)
            self.meta_learner = MetaLearner(len(self.names), models.binary)
            self._record_losses(
                np.vstack([leave_one_out_predictors[: self.newton_count], *adapted_predictors]), batch
            )
            self._fit_weights()
            weights = self.get_newton_weights()
            models.combine_candidates(weights)
            fitted_predictors = models.predict(batch.terms)
            received_predictors = batch.select_received_arm(fitted_predictors)
            correction = weights.astype(np.float32) @ leave_one_out_predictors - received_predictors
            prediction = self._combine_predictions(fitted_predictors + correction, adapted_means)
            if models.has_converged((received_predictors - linear_predictor) * batch.sample_weights):
                break
            models.apply_decay(0)
            linear_predictor = models.fit_batch(batch, design, linear_predictor, weights)
        return prediction

    def needs_refit(self, batch: TrainingBatch, prediction: EnsemblePrediction) -> bool:
        """Return whether ``batch``, whose ``prediction`` was made beforehand, would trigger a full update."""
        gradient = self.nested_models.compute_gradient(
            batch, batch.select_received_arm(prediction.newton_predictor)
        )
        return self.nested_models.compute_score_statistic(gradient) > _REFIT_SCORE_THRESHOLD

    def fit_batch(
        self, batch: TrainingBatch, prediction: EnsemblePrediction, *, allow_reset: bool = False
    ) -> None:
        """Score the candidates on ``batch``, whose ``prediction`` was made beforehand, then train them on it.

        Every row contributes to the gradient. The Hessian and the candidates' losses cost far more, so they
        use subsamples whose frequency, like that of refits, decreases with the row count. A score statistic
        above ``_REFIT_SCORE_THRESHOLD`` triggers a full update. If ``allow_reset``, one that indicates a
        change of distribution replaces the fit.
        """
        models, linear_predictor = self.nested_models, batch.select_received_arm(prediction.newton_predictor)
        gradient, row_count = (
            models.compute_gradient(batch, linear_predictor),
            float(batch.sample_weights.sum()),
        )
        score_statistic = np.inf if self.has_new_terms else models.compute_score_statistic(gradient)
        self.unsampled_row_count += row_count
        if (
            allow_reset
            and np.inf > score_statistic * self.effective_row_count > _RESET_SCORE_THRESHOLD * row_count > 0
        ):
            self._reset_fit(batch, linear_predictor)
        elif score_statistic > _REFIT_SCORE_THRESHOLD:
            sample, design = self._score_subsample(batch, prediction, 1)
            # Add the Hessian of the batches since the last subsample; only their gradients were added.
            models.add_hessian(
                replace(sample, sample_weights=sample.sample_weights - batch.sample_weights),
                design,
                linear_predictor,
            )
            self._fit_weights()
            models.fit_batch(batch, design, linear_predictor, self.get_newton_weights())
        else:
            models.add_gradient(gradient)
            stride = 1 if self.effective_row_count < _MIN_ROWS_FOR_SUBSAMPLING else _SUBSAMPLE_STRIDE
            if (
                stride == 1
                or self.unsampled_row_count >= _SUBSAMPLE_INTERVAL_FACTOR * self.effective_row_count**0.5
            ):
                models.add_hessian(
                    *self._score_subsample(batch, prediction, stride), linear_predictor[::stride]
                )
                if self.effective_row_count >= _REFIT_GROWTH_FACTOR * self.row_count_at_refit:
                    self._fit_weights()
                    models.refit_candidates(self.get_newton_weights())
        self.effective_row_count += row_count
        self.has_new_terms = False
        for learner in self.adapted_learners:
            targets = batch.targets if models.binary else batch.targets - batch.offset
            learner.learn(batch.inputs, batch.arms, targets, batch.sample_weights)

    def _reset_fit(self, batch: TrainingBatch, linear_predictor: Floats) -> None:
        """Decay the fit to a small fraction of one batch, then fit ``batch`` without scoring candidates."""
        retained_row_count = min(
            _RETAINED_BATCH_FRACTION * float(batch.sample_weights.sum()), self.effective_row_count
        )
        self.nested_models.apply_decay(retained_row_count / self.effective_row_count)
        design = self.nested_models.parameter_index.build_design_matrix(batch.terms, batch.arms)
        self.nested_models.fit_batch(batch, design, linear_predictor, self.get_newton_weights())
        self.effective_row_count = self.row_count_at_refit = retained_row_count
        self.unsampled_row_count = 0.0

    def add_main_terms(self, count: int) -> None:
        """Add parameters for ``count`` main-effect terms that were appended to the basis."""
        self.nested_models.add_main_terms(count)
        self.has_new_terms = True

    def get_candidate_metrics(self, model: ModelKind, index: int, loss_scale: float) -> CandidateMetrics:
        """Return each candidate's weight and mean loss, the latter multiplied by ``loss_scale``."""
        meta_learner = self.meta_learner
        losses = meta_learner.losses * (loss_scale / (meta_learner.total_weight or 1))
        return CandidateMetrics(
            model,
            index,
            meta_learner.row_count,
            self.names,
            losses.tolist(),
            meta_learner.ensemble_weights.tolist(),
        )

    def _score_subsample(
        self, batch: TrainingBatch, prediction: EnsemblePrediction, stride: int
    ) -> tuple[TrainingBatch, Floats]:
        """Score every ``stride``-th row, weighted to represent all rows since the last subsample.

        Return the subsample and its design matrix.
        """
        sample = batch[::stride]
        design = self.nested_models.parameter_index.build_design_matrix(sample.terms, sample.arms)
        if sampled_weight := float(sample.sample_weights.sum()):
            sample = replace(
                sample, sample_weights=sample.sample_weights * (self.unsampled_row_count / sampled_weight)
            )
            self.unsampled_row_count = 0.0
            adapted_predictors = [
                sample.select_received_arm(linear_predictors[:, ::stride])
                for linear_predictors in prediction.adapted_predictors
            ]
            self._record_losses(
                np.vstack(
                    [self.nested_models.predict_candidates(design)[: self.newton_count], *adapted_predictors]
                ),
                sample,
            )
        return sample, design

    def _record_losses(self, linear_predictors: Floats, batch: TrainingBatch) -> None:
        self.meta_learner.record_losses(linear_predictors, batch)
        if self.meta_learner.total_weight and not self.nested_models.binary:
            self.nested_models.residual_variance = float(
                self.meta_learner.losses.min() / self.meta_learner.total_weight
            )

    def _fit_weights(self) -> None:
        self.meta_learner.fit_weights()
        self.row_count_at_refit = self.effective_row_count

    def _combine_predictions(
        self, newton_predictor: Floats, adapted_means: list[Floats]
    ) -> EnsemblePrediction:
        if not adapted_means:
            return EnsemblePrediction(
                newton_predictor, newton_predictor, 1.0, np.empty((0, *newton_predictor.shape))
            )
        adapted_predictors = apply_link(np.array(adapted_means), self.nested_models.binary).astype(np.float32)
        adapted_weights = self.meta_learner.ensemble_weights[self.newton_count :].astype(np.float32)
        newton_weight = float(self.meta_learner.ensemble_weights[: self.newton_count].sum())
        adapted_sum = np.tensordot(adapted_weights, adapted_predictors, 1)
        linear_predictor = newton_weight * newton_predictor + adapted_sum
        return EnsemblePrediction(linear_predictor, newton_predictor, newton_weight, adapted_predictors)
