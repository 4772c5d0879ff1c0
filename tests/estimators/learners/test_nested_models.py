"""The nested Newton models and the meta-learner, compared with independent reference fits."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from estimators import Newton, OneStep, SuperLearner
from estimators.features.basis import Basis, TermKind
from estimators.learners.meta_learner import MetaLearner
from estimators.learners.nested_models import NestedNewtonModels
from estimators.learners.training_batch import TrainingBatch

ROW_COUNT = 400


def create_batch(targets, inputs=None, terms=None, arms=None):
    zeros = np.zeros(len(targets), np.float32)
    return TrainingBatch(inputs, terms, arms, targets.astype(np.float32), zeros + 1, zeros)


def fit_nested_models(candidates, binary):
    rng = np.random.default_rng(0)
    inputs, arms = rng.normal(size=(3, ROW_COUNT)).astype(np.float32), rng.integers(0, 2, ROW_COUNT)
    knots = {0: np.array([-2.0, 0.0, 2.0])}
    basis = Basis(np.arange(3), np.empty((0, 3)), np.arange(0), knots, np.array([[0], [1]]))
    signal = 0.5 * inputs[0] + 0.3 * arms
    targets = rng.random(ROW_COUNT) < expit(signal) if binary else signal + rng.normal(size=ROW_COUNT)
    batch = create_batch(targets, inputs, basis.expand_inputs(inputs), arms)
    models = NestedNewtonModels(candidates, basis, 2, binary, ROW_COUNT)
    design = models.parameter_index.build_design_matrix(batch.terms, arms)
    linear_predictor = models.fit_batch(batch, design, batch.offset, np.eye(len(candidates))[-1])
    return models, batch, design, linear_predictor


def solve_ridge(design, targets):
    penalty = np.diag([0.01] + [1] * (len(design) - 1))
    return np.linalg.solve(design @ design.T + penalty, design @ targets)


def test_each_nested_model_equals_a_separate_ridge_fit_with_exact_leave_one_out():
    models, batch, design, linear_predictor = fit_nested_models(
        ["none", "main", "additive", "pairs"], binary=False
    )
    leave_one_out_predictors = models.predict_leave_one_out(batch, design, linear_predictor)
    for index, kind in enumerate([TermKind.INTERCEPT, TermKind.MAIN, TermKind.SPLINE, TermKind.PAIR]):
        candidate_design = design[models.parameter_index.term_kinds <= kind].astype(float)
        assert models.parameters[index, : len(candidate_design)] == pytest.approx(
            solve_ridge(candidate_design, batch.targets), abs=2e-3
        )
        assert not models.parameters[index, len(candidate_design) :].any()
        expected_prediction = solve_ridge(candidate_design[:, 1:], batch.targets[1:]) @ candidate_design[:, 0]
        assert leave_one_out_predictors[index, 0] == pytest.approx(expected_prediction, abs=1e-3)


def test_logistic_newton_steps_maximise_the_penalised_likelihood():
    models, batch, design, _ = fit_nested_models(["main"], binary=True)

    def compute_penalised_loss(parameters):
        linear_predictor = parameters @ design.astype(float)
        return (np.logaddexp(0, linear_predictor) - batch.targets * linear_predictor).sum() + (
            parameters[1:] ** 2
        ).sum() / 2

    assert models.parameters[0] == pytest.approx(
        minimize(compute_penalised_loss, np.zeros(len(design))).x, abs=0.01
    )


def test_the_meta_learner_finds_the_optimal_convex_combination():
    rng = np.random.default_rng(1)
    linear_predictors = rng.normal(size=(4, 2000)).astype(np.float32)
    targets = [0.7, 0.5, -0.3, 0.1] @ linear_predictors + rng.normal(size=2000)
    meta_learner = MetaLearner(4, binary=False)
    meta_learner.record_losses(linear_predictors, create_batch(targets))
    meta_learner.fit_weights()
    expected = minimize(
        lambda weights: np.mean((targets - weights @ linear_predictors) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    assert meta_learner.ensemble_weights == pytest.approx(expected.x, abs=1e-3)
    assert meta_learner.losses / meta_learner.total_weight == pytest.approx(
        ((targets - linear_predictors) ** 2).mean(axis=1), rel=1e-5
    )


def test_the_correctly_specified_candidate_gets_the_weight():
    rng = np.random.default_rng(2)
    covariates = rng.normal(size=(20_000, 3))
    outcome = 10 * (covariates[:, 0] * covariates[:, 1] + rng.normal(size=20_000))
    estimator = OneStep("continuous", outcome_learner=SuperLearner([Newton("main"), Newton("pairs")]))
    summary = estimator.update(covariates, np.arange(20_000) % 2, outcome, np.full(20_000, 0.5)).summary()
    main, pairs = summary.candidates()
    assert (main.name, pairs.name) == ("main", "pairs")
    assert (main.loss, pairs.loss) == pytest.approx((200, 100), rel=0.15)
    assert pairs.share > 0.9
