import numpy as np
import pytest
from scipy.special import expit

from estimators import Columns, OneStep


def simulate_attrition(seed, row_count, *, is_confounded):
    """Return rows whose effect is the first covariate, with mean 0. Low values tend to lack the outcome."""
    rng = np.random.default_rng(seed)
    covariates = rng.normal(size=(row_count, 2))
    probability = expit(is_confounded * covariates.sum(axis=1) / 2)
    treatment = rng.random(row_count) < probability
    outcome = rng.normal(covariates[:, 1] + treatment * covariates[:, 0])
    outcome[rng.random(row_count) < expit(-1 - covariates[:, 0])] = np.nan
    return covariates, treatment, outcome, None if is_confounded else np.full(row_count, 0.5)


@pytest.mark.parametrize("is_confounded", [False, True])
def test_interval_covers_the_effect_on_all_units(is_confounded):
    effects = [
        OneStep("continuous")
        .update(*simulate_attrition(seed, 2000, is_confounded=is_confounded))
        .summary()
        .effect()
        for seed in range(60)
    ]
    z_scores = np.array([effect.estimate / effect.std_error for effect in effects])
    assert abs(z_scores.mean()) < 0.4
    assert 0.7 < z_scores.std() < 1.25
    assert {effect.n_scored for effect in effects} == {2000}


def test_weights_remove_the_bias_where_the_outcome_model_cannot():
    estimator = OneStep("continuous", outcome_learner=Columns([]), discard=0)
    effect = estimator.update(*simulate_attrition(0, 30_000, is_confounded=False)).summary().effect()
    assert abs(effect.estimate) < 3 * effect.std_error < effect.unadjusted.estimate / 2


@pytest.mark.parametrize("propensity", [None, np.full(20_000, 0.5)])
def test_rows_after_the_outcome_stops_do_not_narrow_the_interval(propensity):
    rng = np.random.default_rng(0)
    outcome = np.where(np.arange(20_000) < 4000, rng.normal(size=20_000), np.nan)
    effect = (
        OneStep("continuous")
        .update(None, rng.integers(2, size=20_000), outcome, propensity)
        .summary()
        .effect()
    )
    assert effect.std_error == pytest.approx(2 / 4000**0.5, rel=0.2)


def test_std_error_of_a_stopped_arm_reflects_its_row_count():
    rng = np.random.default_rng(0)
    treatment = rng.integers(2, size=6000)
    treatment[:60:3] = 2
    effect = (
        OneStep("continuous", arms=3).update(None, treatment, rng.normal(size=6000)).summary().effect(arm=2)
    )
    assert (effect.n_arm, effect.n_control) == (20, (treatment == 0).sum())
    assert effect.std_error > 0.8 / 20**0.5


def test_loss_by_segment_is_adjusted_for_under_a_given_propensity():
    rng = np.random.default_rng(0)
    segment, treatment = rng.integers(2, size=(2, 10_000))
    outcome = np.where(rng.random(10_000) < 0.7 * segment, np.nan, rng.normal(treatment * (segment - 0.5)))
    effect = (
        OneStep("continuous")
        .update(None, treatment, outcome, np.full(10_000, 0.5), segment)
        .summary()
        .effect()
    )
    assert abs(effect.estimate) < 3 * effect.std_error < effect.unadjusted.estimate * -0.5


@pytest.mark.parametrize("sign", [1, -1], ids=["last", "first"])
def test_position_of_the_missing_outcomes_changes_little_under_a_given_propensity(sign):
    covariates, treatment, outcome, propensity = simulate_attrition(0, 20_000, is_confounded=False)
    outcome += 100 + np.random.default_rng(1).exponential(size=20_000)
    rows = np.argsort(sign * np.isnan(outcome), kind="stable")
    effect = (
        OneStep("continuous")
        .update(covariates[rows], treatment[rows], outcome[rows], propensity)
        .summary()
        .effect()
    )
    assert abs(effect.estimate) < 3 * effect.std_error < 0.1
    assert effect.control_mean.estimate == pytest.approx(101, abs=0.05)
