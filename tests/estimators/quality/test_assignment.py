import numpy as np
import pytest
from scipy.special import expit

from estimators import OneStep, merge

ROW_COUNT = 8000


def find_problem_kinds(covariates, treatment, propensity=None, partitions=None, outcome=None, **settings):
    partitions = np.zeros(ROW_COUNT) if partitions is None else partitions
    outcome = np.random.default_rng(0).normal(size=ROW_COUNT) if outcome is None else outcome
    summaries = [
        OneStep("continuous", **settings)
        .update(
            covariates[row_mask],
            treatment[row_mask],
            outcome[row_mask],
            None if propensity is None else propensity[row_mask],
        )
        .summary()
        for row_mask in (partitions == partition for partition in np.unique(partitions))
    ]
    return [problem.kind for problem in merge(summaries).problems()]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("propensity", [None, np.full(ROW_COUNT, 0.5)])
def test_rows_sorted_or_partitioned_by_arm_are_reported(rng, propensity):
    covariates, treatment = rng.normal(size=ROW_COUNT), rng.integers(0, 2, ROW_COUNT)
    assert find_problem_kinds(covariates, treatment, propensity, np.arange(ROW_COUNT) % 4) == []
    assert find_problem_kinds(covariates, np.sort(treatment), propensity) == ["assignment"]
    assert find_problem_kinds(covariates, treatment, propensity, treatment) == ["assignment"]


def test_partitions_skewed_by_arm_contradict_a_given_propensity(rng):
    treatment = rng.integers(0, 2, ROW_COUNT)
    skewed_partitions = np.where(rng.random(ROW_COUNT) < 0.7, treatment, 1 - treatment)
    assert find_problem_kinds(
        rng.normal(size=ROW_COUNT), treatment, np.full(ROW_COUNT, 0.5), skewed_partitions
    ) == ["assignment"]


def test_control_only_period_is_reported(rng):
    assert find_problem_kinds(
        rng.normal(size=ROW_COUNT), rng.integers(0, 2, ROW_COUNT) * (np.arange(ROW_COUNT) > ROW_COUNT / 4)
    ) == ["assignment"]


@pytest.mark.parametrize("propensity", [None, np.ones(ROW_COUNT)])
def test_deterministic_assignment_violates_overlap(rng, propensity):
    covariate = rng.normal(size=ROW_COUNT)
    assert find_problem_kinds(covariate, covariate > 0, propensity) == ["overlap"]


def test_never_treated_group_violates_overlap(rng):
    is_excluded = rng.random(ROW_COUNT) < 0.15
    assert find_problem_kinds(is_excluded, rng.integers(0, 2, ROW_COUNT) * ~is_excluded) == ["overlap"]


def test_propensity_of_the_wrong_arm_is_a_sample_ratio_mismatch(rng):
    assert find_problem_kinds(
        rng.normal(size=ROW_COUNT), rng.random(ROW_COUNT) < 0.2, np.full(ROW_COUNT, 0.2)
    ) == ["sample_ratio"]


def test_small_arm_with_a_learned_propensity_has_no_problem(rng):
    assert (
        find_problem_kinds(
            rng.normal(size=ROW_COUNT), rng.random(ROW_COUNT) < 0.01, partitions=np.arange(ROW_COUNT) % 4
        )
        == []
    )


@pytest.mark.parametrize(("confounding_strength", "expected"), [(1, ["confounding"]), (0, [])])
def test_high_cardinality_category_is_reported_only_if_it_confounds(rng, confounding_strength, expected):
    level = rng.integers(0, 2000, ROW_COUNT)
    risk = 1.5 * np.sin(7.0 * level)
    treatment = rng.random(ROW_COUNT) < expit(confounding_strength * risk)
    assert (
        find_problem_kinds(level, treatment, outcome=risk + rng.normal(size=ROW_COUNT), categorical=[0])
        == expected
    )


def test_hundreds_of_weak_confounders_are_reported(rng):
    covariates = rng.normal(size=(ROW_COUNT, 600))
    risk = covariates.sum(axis=1) / 25
    assert find_problem_kinds(
        covariates, rng.random(ROW_COUNT) < expit(risk), outcome=risk + rng.normal(size=ROW_COUNT)
    ) == ["confounding"]


def test_effective_sample_size_matches_kish_formula(rng):
    probability = rng.uniform(0.1, 0.9, ROW_COUNT)
    treatment = rng.random(ROW_COUNT) < probability
    weights = 1 / np.where(treatment, probability, 1 - probability)
    overlap = OneStep().update(None, treatment, rng.random(ROW_COUNT) < 0.5, 1 / weights).summary().overlap()
    expected_size = sum(
        weights[row_mask].sum() ** 2 / (weights[row_mask] ** 2).sum() for row_mask in (treatment, ~treatment)
    )
    assert (overlap.clipped_share, overlap.effective_sample_size) == (0, pytest.approx(expected_size))
