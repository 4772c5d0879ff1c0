"""Kinds of confounding that the default models must remove. Each biases by dozens of standard errors."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.designs import Design, build_campaigns_design, build_staggered_design, draw_sample
from benchmarks.study.runs import PartitionedEstimator, run_final_analysis
from estimators import OneStep

ROW_COUNT = 16_000


def create_skewed_confounder(rng, covariates):
    return np.exp(1.5 * covariates) * 1e4, covariates[:, 0]


def create_threshold_confounder(rng, covariates):
    return covariates, 1.5 * (covariates[:, 0] > 0.4)


def create_informatively_missing_confounder(rng, covariates):
    is_missing = rng.random(covariates.shape) < 0.2
    return np.where(is_missing, np.nan, covariates), np.where(is_missing[:, 0], 1.5, covariates[:, 0])


def create_initially_constant_confounder(rng, covariates):
    covariates[: len(covariates) // 2 + 333, 0] = 0
    return covariates, covariates[:, 0]


def create_collinear_confounder(rng, covariates):
    return np.c_[covariates, covariates[:, 0], 3 * covariates[:, 0] - covariates[:, 1]], covariates[:, 0]


def create_confounder_with_outlier(rng, covariates):
    signal = covariates[:, 0].copy()
    covariates[0, 0] = 1e300
    return covariates, signal


def create_confounder_with_new_levels(rng, covariates):
    level = rng.integers(0, 5 + np.arange(len(covariates)) // 500)
    return np.c_[covariates, level], np.sin(7.0 * level)


def create_periodic_confounder(rng, covariates):
    return covariates, np.sin(np.arange(len(covariates)) / 900)


def create_high_dimensional_confounder(rng, covariates):
    wide_covariates = rng.normal(size=(len(covariates), 600))
    return wide_covariates, wide_covariates[:, 77]


@pytest.mark.parametrize(
    "create_confounder",
    [
        create_skewed_confounder,
        create_threshold_confounder,
        create_informatively_missing_confounder,
        create_initially_constant_confounder,
        create_collinear_confounder,
        create_confounder_with_outlier,
        create_confounder_with_new_levels,
        create_periodic_confounder,
        create_high_dimensional_confounder,
    ],
)
def test_confounding_is_removed(create_confounder):
    def draw_rows(rng, row_count):
        covariates, signal = create_confounder(rng, rng.normal(size=(row_count, 3)))
        return draw_sample(rng, covariates, expit(0.7 * signal), signal, signal + 0.3, noise=1)

    design = Design(
        draw_rows,
        0.3,
        "continuous",
        categorical=(3,) if create_confounder is create_confounder_with_new_levels else (),
    )
    result = run_final_analysis(design, 0, ROW_COUNT, {"two": PartitionedEstimator(design, 2)})["two"]
    assert abs(result["bias"]) < 0.7
    assert result["n_variance"] < 5.2
    assert not result["problems"]


@pytest.mark.parametrize(
    ("design", "partition_count"),
    [
        (build_campaigns_design(130, 1), 1),
        (build_campaigns_design(130, 1), 6),
        (build_campaigns_design(130, 10), 6),
        (build_staggered_design(), 1),
    ],
    ids=["sorted", "sorted within initial batches", "overlapping within initial batches", "staggered"],
)
def test_time_varying_confounding_is_removed(design, partition_count):
    runs = [
        run_final_analysis(design, seed, 24_000, {"": PartitionedEstimator(design, partition_count)})[""]
        for seed in range(3)
    ]
    assert abs(np.mean([run["bias"] for run in runs])) < 0.5


def test_new_levels_do_not_bias_the_scores_for_drift_detection():
    rows, blocks = build_campaigns_design(50, 10).draw(np.random.default_rng(0), 24_000), []
    estimator = OneStep("continuous", categorical=[0])
    estimator.update(rows.covariates, rows.treatment, rows.outcome, on_scored=blocks.append)
    errors = np.concatenate(
        [block.scores[0, 1] - block.scores[0, 0] for block in [*blocks, estimator.pending()]]
    )
    errors -= rows.compute_oracle_scores()
    assert np.abs(errors.reshape(12, -1).mean(axis=1)).max() < 0.1


@pytest.mark.parametrize("is_also_covariate", [False, True])
def test_confounding_segment_is_adjusted_for(is_also_covariate):
    rng = np.random.default_rng(0)
    segment = rng.integers(2, size=ROW_COUNT)
    rows = draw_sample(
        rng, np.empty((ROW_COUNT, 0)), 0.4 + 0.2 * segment, 3.0 * segment, 3.0 * segment, noise=1
    )
    estimator = OneStep("continuous", categorical=[0] * is_also_covariate)
    estimator.update(segment if is_also_covariate else None, rows.treatment, rows.outcome, segments=segment)
    for value in [0.0, 1.0]:
        effect = estimator.summary().effect(segment=(0, value))
        assert effect.estimate == pytest.approx(
            rows.compute_oracle_scores()[segment == value].mean(), abs=0.01
        )
        assert effect.std_error < 0.025


def test_segment_indicators_do_not_displace_confounders():
    rng = np.random.default_rng(0)
    covariates, segments = rng.normal(size=(8000, 500)), rng.integers(32, size=(8000, 2))
    signal = covariates.sum(axis=1) / 20
    rows = draw_sample(rng, covariates, expit(signal), signal, signal, noise=1)
    unsegmented, segmented = (
        OneStep("continuous")
        .update(covariates, rows.treatment, rows.outcome, segments=segment_columns)
        .summary()
        for segment_columns in (None, segments)
    )
    assert segmented.effect().estimate == pytest.approx(
        unsegmented.effect().estimate, abs=unsegmented.effect().std_error
    )
    assert not segmented.problems()


def test_given_propensity_adjusts_for_neither_segments_nor_time():
    rng = np.random.default_rng(0)
    treatment = rng.integers(2, size=ROW_COUNT)
    treatment[5000:11_000].sort()
    mediator = rng.random(ROW_COUNT) < 0.3 + 0.3 * treatment
    outcome = mediator + rng.normal(size=ROW_COUNT)
    estimator = OneStep("continuous").update(
        None, treatment, outcome, np.full(ROW_COUNT, 0.5), segments=mediator
    )
    effect = estimator.summary().effect()
    assert effect.estimate == pytest.approx(effect.unadjusted.estimate, abs=effect.std_error / 4)


def test_arm_stopped_at_a_baseline_shift_shows_no_effect():
    rng = np.random.default_rng(0)
    is_stopped = np.arange(ROW_COUNT) >= 12_000
    rows = draw_sample(
        rng, rng.normal(size=(ROW_COUNT, 1)), 0.5 * ~is_stopped, 1.0 * is_stopped, 1.0 * is_stopped, noise=1
    )
    estimator = OneStep("continuous").update(rows.covariates, rows.treatment, rows.outcome, rows.propensity)
    effect = estimator.summary().effect()
    assert abs(effect.estimate) < 2 * effect.std_error < 0.04
    misspecified = OneStep("continuous").update(
        rows.covariates, rows.treatment, rows.outcome, np.full(ROW_COUNT, 0.5)
    )
    assert [problem.kind for problem in misspecified.summary().problems()] == ["sample_ratio"]


@pytest.mark.parametrize("initial_log_odds", [-5, -40, 5, 40])
def test_outcome_model_tracks_a_step_change_in_rate(initial_log_odds):
    rng = np.random.default_rng(0)
    covariate, blocks = rng.normal(size=(40_000, 1)), []
    mean = expit(2 * covariate[:, 0] + np.where(np.arange(40_000) < 20_000, initial_log_odds, 0))
    rows = draw_sample(rng, covariate, 0.5, mean, mean)
    OneStep().update(covariate, rows.treatment, rows.outcome, on_scored=blocks.append)
    last_block = blocks[-1]
    treated = last_block.treatment == 1
    assert (
        np.abs(last_block.scores[0, 0, treated] - expit(2 * last_block.covariates[treated, 0])).mean() < 0.05
    )


def test_confounding_is_removed_for_three_arms():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(ROW_COUNT, 3))
    treatment = (np.outer(covariates[:, 0], [0, 0.7, -0.7]) + rng.gumbel(size=(ROW_COUNT, 3))).argmax(axis=1)
    outcome = covariates[:, 0] + np.array([0, 0.2, 0.5])[treatment] + rng.normal(size=ROW_COUNT)
    summary = OneStep("continuous", arms=3).update(covariates, treatment, outcome).summary()
    for arm, true_effect in [(1, 0.2), (2, 0.5)]:
        effect = summary.effect(arm)
        assert abs(effect.estimate - true_effect) < 3 * effect.std_error < 0.08


def test_propensity_model_tracks_a_change_of_assignment_rule():
    rng = np.random.default_rng(1)
    covariate = rng.normal(size=40_000)
    probability = expit(covariate * np.where(np.arange(40_000) < 25_000, 1, -1))
    treatment, blocks = rng.random(40_000) < probability, []
    OneStep().update(covariate, treatment, rng.random(40_000) < 0.5, on_scored=blocks.append)
    last_block = blocks[-1]
    assert (
        np.abs(
            1 / last_block.weights - expit(last_block.covariates[:, 0] * (1 - 2 * last_block.treatment))
        ).mean()
        < 0.06
    )
