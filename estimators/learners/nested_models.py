"""Online Newton ridge regression for several nested models, at the cost of one fit."""

from collections.abc import Sequence

import numpy as np

from estimators.arrays import Floats, multiply_matrices
from estimators.features.basis import Basis
from estimators.learners.link import apply_inverse_link, apply_link, compute_variance_function
from estimators.learners.newton_solver import MAX_TERM_KINDS, CholeskySolution, ParameterIndex, Terms
from estimators.learners.training_batch import TrainingBatch
from estimators.serialization.storable import Storable

# The trust region of the quadratic approximation.
_MAX_LOGIT_STEP = 2.0
_CONVERGENCE_TOLERANCE = 0.05  # On the mean squared step, in logits.
_MAX_NEWTON_STEPS = 7


class NestedNewtonModels(Storable):
    """Nested candidates that share one Hessian, evaluated at the prediction of their convex combination.

    Methods take that combination as ``weights``: one for each candidate, summing to 1.
    """

    transient = ("_cached_solution",)

    def __init__(
        self, candidates: Sequence[Terms], basis: Basis, arm_count: int, binary: bool, row_count: int
    ) -> None:
        self.candidates, self.binary = list(candidates), binary
        self.parameter_index = ParameterIndex(
            basis, arm_count, max(MAX_TERM_KINDS[terms] for terms in candidates), row_count
        )
        parameter_count = len(self.parameter_index)
        self.hessian: Floats = np.zeros((parameter_count, parameter_count))
        self.moment: Floats = np.zeros(parameter_count)
        self.parameters: Floats = np.zeros((len(candidates), parameter_count))
        self.coefficients: Floats = np.zeros((arm_count, self.parameter_index.term_count), np.float32)
        self.residual_variance = 1.0
        self._cached_solution: CholeskySolution | None = None

    def predict(self, terms: Floats) -> Floats:
        """Return the combination's linear predictor for ``terms``, by arm and row."""
        return multiply_matrices(self.coefficients, terms)

    def predict_candidates(self, design: Floats) -> Floats:
        """Return the linear predictor for ``design``, by candidate and row."""
        linear_predictors: Floats = self.parameters.astype(np.float32) @ design
        return linear_predictors

    def get_solution(self) -> CholeskySolution:
        """Return the Cholesky solution for the current Hessian and moment, which is cached."""
        if self._cached_solution is None:
            self._cached_solution = CholeskySolution.from_hessian(
                self.parameter_index, self.hessian, self.moment
            )
        return self._cached_solution

    def combine_candidates(self, weights: Floats) -> None:
        """Set ``coefficients`` to the combination of the candidates' parameters with ``weights``."""
        self.coefficients = self.parameter_index.map_to_arm_terms(weights @ self.parameters).astype(
            np.float32
        )

    def add_main_terms(self, count: int) -> None:
        """Insert zero parameters for ``count`` main-effect terms that were appended to the basis."""
        indices = self.parameter_index.add_main_terms(count)
        self.hessian = np.insert(np.insert(self.hessian, indices, 0, axis=0), indices, 0, axis=1)
        self.moment = np.insert(self.moment, indices, 0)
        self.parameters = np.insert(self.parameters, indices, 0, axis=1)
        self.coefficients = np.pad(self.coefficients, ((0, 0), (0, count)))
        self._cached_solution = None

    def compute_gradient(self, batch: TrainingBatch, linear_predictor: Floats) -> Floats:
        """Return the log-likelihood gradient of ``batch`` at ``linear_predictor``, by parameter."""
        arm_mask = batch.arms == np.arange(self.parameter_index.arm_count)[:, None]
        residuals_by_arm = arm_mask * batch.compute_residuals(linear_predictor, self.binary)
        return np.asarray(
            self.parameter_index.map_to_parameters(multiply_matrices(residuals_by_arm, batch.terms.T)).sum(
                axis=0, dtype=np.float64
            )
        )

    def compute_score_statistic(self, gradient: Floats) -> float:
        """Return the largest squared update, in standard errors, that ``gradient`` gives a parameter."""
        return float((np.square(gradient) / (self.hessian.diagonal() + 1)).max()) / max(
            self.residual_variance, 1e-30
        )

    def add_gradient(self, gradient: Floats) -> None:
        self.moment += gradient
        self._cached_solution = None

    def add_hessian(self, batch: TrainingBatch, design: Floats, linear_predictor: Floats) -> None:
        """Add the Hessian of ``batch``, evaluated at ``linear_predictor``."""
        curvature = self._compute_derivatives(batch, linear_predictor)[1]
        self.hessian += _compute_weighted_gram(design, curvature)
        self.moment += design @ (curvature * linear_predictor)
        self._cached_solution = None

    def refit_candidates(self, weights: Floats) -> None:
        """Solve for every candidate's parameters, and combine them with ``weights``."""
        solution = self.get_solution()
        self.parameters = solution.compute_parameters(
            solution.compute_masks(self.candidates, self.residual_variance)
        )
        self.combine_candidates(weights)

    def fit_batch(
        self, batch: TrainingBatch, design: Floats, linear_predictor: Floats, weights: Floats | None
    ) -> Floats:
        """Add ``batch`` by Newton steps from ``linear_predictor``, refit, and return the expansion point.

        If ``weights`` is ``None``, the steps follow the screened model, which is the least prone to overfit.
        """
        hessian, moment = self.hessian, self.moment
        for remaining_step_count in reversed(range(_MAX_NEWTON_STEPS)):
            residual, curvature = self._compute_derivatives(batch, linear_predictor)
            self.hessian = hessian + _compute_weighted_gram(design, curvature)
            self.moment = moment + design @ (curvature * linear_predictor + residual)
            self._cached_solution = None
            solution = self.get_solution()
            masks = solution.compute_masks([*self.candidates, "screened"], self.residual_variance)
            next_parameters = solution.compute_parameters(
                masks[-1] if weights is None else weights @ masks[:-1]
            )
            step = next_parameters.astype(np.float32) @ design - linear_predictor
            if not remaining_step_count or self.has_converged(step * batch.sample_weights):
                break
            linear_predictor = linear_predictor + step.clip(-_MAX_LOGIT_STEP, _MAX_LOGIT_STEP)
        if weights is None and not self.binary:
            squared_error = float(np.square(residual - step) @ batch.sample_weights)
            self.residual_variance = squared_error / max(float(batch.sample_weights.sum()), 1)
        self.refit_candidates(np.eye(len(self.candidates))[0] if weights is None else weights)
        return linear_predictor

    def fit_initial_model(self, batch: TrainingBatch, design: Floats) -> Floats:
        """Fit ``batch`` starting from the target's mean, and return the last expansion point."""
        mean = (batch.targets @ batch.sample_weights + 0.5 * self.binary) / (batch.sample_weights.sum() + 1)
        initial_predictor = np.full_like(batch.targets, apply_link(mean, self.binary))
        return self.fit_batch(batch, design, initial_predictor, None)

    def has_converged(self, step: Floats) -> bool:
        """Return whether ``step``, a change of the linear predictor, is small enough to stop."""
        return not self.binary or bool(np.square(step).mean() < _CONVERGENCE_TOLERANCE)

    def apply_decay(self, decay_factor: float) -> None:
        """Multiply the weight of all past rows by ``decay_factor``."""
        self.hessian = decay_factor * self.hessian
        self.moment = decay_factor * self.moment
        self._cached_solution = None

    def predict_leave_one_out(self, batch: TrainingBatch, design: Floats, linear_predictor: Floats) -> Floats:
        """Return the leave-one-out linear predictors, by candidate and row.

        ``linear_predictor`` is the result of ``fit_batch``. The result is exact for a continuous target, and
        exact in the quadratic approximation for a binary one.
        """
        solution = self.get_solution()
        leverages = solution.compute_leverages(
            solution.compute_masks(self.candidates, self.residual_variance), design
        )
        residual, curvature = self._compute_derivatives(batch, linear_predictor)
        fitted_predictors = self.predict_candidates(design)
        fitted_residuals = residual - curvature * (fitted_predictors - linear_predictor)
        corrections: Floats = leverages * fitted_residuals / np.maximum(1 - curvature * leverages, 1e-3)
        return fitted_predictors - corrections

    def _compute_derivatives(self, batch: TrainingBatch, linear_predictor: Floats) -> tuple[Floats, Floats]:
        """Return each row's weighted residual and second derivative of the loss."""
        mean = apply_inverse_link(linear_predictor + batch.offset, self.binary)
        return (batch.targets - mean) * batch.sample_weights, compute_variance_function(
            mean, self.binary
        ) * batch.sample_weights


def _compute_weighted_gram(design: Floats, weights: Floats) -> Floats:
    weighted_design = design * np.sqrt(weights)
    gram: Floats = weighted_design @ weighted_design.T
    return gram
