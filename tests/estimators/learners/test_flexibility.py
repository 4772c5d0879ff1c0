"""Flexible learners remove confounding bias that simpler models do not."""

import numpy as np
import pytest
from scipy.special import expit

import estimators as olos

TRUE_EFFECT = 0.5


def simulate_quadratic(rng, row_count):
    covariates = rng.uniform(-1, 1, (row_count, 4))
    return covariates, 3 * covariates[:, 0] ** 2 - 1


def simulate_parity(rng, row_count):
    """Return covariates and a confounder that is independent of any one or two of its three factors."""
    signs = rng.choice([-1.0, 1.0], (row_count, 3))
    return np.c_[signs, rng.normal(size=row_count)], signs.prod(axis=1)


def compute_standardised_error(simulate, learner, row_count, warm_up_row_count):
    rng = np.random.default_rng(0)
    covariates, confounder = simulate(rng, row_count)
    treated = rng.random(row_count) < expit(0.8 * confounder)
    outcome = confounder + TRUE_EFFECT * treated + rng.normal(size=row_count)
    estimator = olos.OneStep(
        "continuous",
        outcome_learner=learner,
        propensity_learner=learner,
        minibatch_size=200,
        discard=warm_up_row_count // 200,
    )
    effect = estimator.update(covariates, treated, outcome).summary().effect()
    assert effect.std_error < 0.04
    return (effect.estimate - TRUE_EFFECT) / effect.std_error


@pytest.mark.parametrize("learner", [olos.Newton("main"), olos.SGD()], ids=repr)
def test_main_effects_are_biased_under_quadratic_confounding(learner):
    assert compute_standardised_error(simulate_quadratic, learner, 16_000, 8000) > 15


@pytest.mark.parametrize(
    "learner",
    [
        olos.BasisFunctions(["x0 ** 2"]),
        olos.GAM(),
        olos.Network(),
        olos.Bagging(olos.Network(), 3),
        olos.Boosting(size=6),
        olos.Forest(4),
    ],
    ids=repr,
)
def test_flexible_learners_remove_quadratic_confounding(learner):
    assert abs(compute_standardised_error(simulate_quadratic, learner, 16_000, 8000)) < 3


@pytest.mark.parametrize("learner", [olos.GAM(), olos.SuperLearner()], ids=["additive", "default"])
def test_splines_and_pairs_are_biased_under_a_three_way_interaction(learner):
    assert compute_standardised_error(simulate_parity, learner, 24_000, 16_000) > 15


@pytest.mark.parametrize(
    "learner",
    [
        olos.BasisFunctions(["x0 * x1 * x2"]),
        olos.Network(),
        olos.Boosting(size=6),
        olos.Forest(4),
        olos.SuperLearner([*olos.default_candidates(), olos.Network()]),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_interaction_learners_remove_three_way_confounding(learner):
    assert abs(compute_standardised_error(simulate_parity, learner, 24_000, 16_000)) < 3
