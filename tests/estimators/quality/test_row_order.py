from itertools import groupby, pairwise

import numpy as np
import pytest
from scipy.special import expit

from estimators import SGD, OneStep, merge
from estimators.quality.row_order import ValueRuns

ROW_COUNT = 24_000


def simulate_trial(outcome_type, seed=0):
    """Covariates predict the outcome strongly, so adjusting for them moves the estimate."""
    rng = np.random.default_rng(seed)
    covariates, treatment = rng.normal(size=(ROW_COUNT, 3)), rng.integers(2, size=ROW_COUNT)
    linear_predictor = 1.5 * covariates[:, 0] + 0.5 * covariates[:, 1] + 0.4 * treatment - 2
    is_binary = outcome_type == "binary"
    return (
        covariates,
        treatment,
        (rng.random(ROW_COUNT) < expit(linear_predictor)) * 1.0
        if is_binary
        else rng.normal(linear_predictor),
    )


def summarize(outcome_type, columns, order, partition_count=1, propensity=None, **settings):
    summaries = []
    for partition in range(partition_count):
        rows = order[partition::partition_count]
        propensities = None if propensity is None else np.full(len(rows), propensity)
        estimator = OneStep(outcome_type, **settings)
        summaries.append(estimator.update(*(column[rows] for column in columns), propensities).summary())
    return merge(summaries)


def get_problem_kinds(summary):
    return [problem.kind for problem in summary.problems()]


ORDERS = {
    "ascending": lambda outcome: np.argsort(outcome, kind="stable"),
    "descending": lambda outcome: np.argsort(-outcome, kind="stable"),
    "descending within periods": lambda outcome: np.lexsort((-outcome, np.arange(ROW_COUNT) // 5000)),
}


@pytest.mark.parametrize("partition_count", [1, 6])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("outcome_type", ["binary", "continuous"])
def test_given_propensity_gives_the_least_squares_estimate_in_any_order(outcome_type, order, partition_count):
    covariates, treatment, outcome = columns = simulate_trial(outcome_type)
    shuffled = summarize(outcome_type, columns, np.arange(ROW_COUNT), partition_count, 0.5).effect()
    summary = summarize(outcome_type, columns, ORDERS[order](outcome), partition_count, 0.5)
    effect = summary.effect()
    assert effect.estimate == pytest.approx(shuffled.estimate, abs=0.3 * shuffled.std_error)
    assert 0.95 < effect.std_error / shuffled.std_error < 1.6
    least_squares = np.linalg.lstsq(np.c_[treatment, np.ones(ROW_COUNT), covariates], outcome)[0][0]
    assert effect.estimate == pytest.approx(least_squares, abs=0.6 * shuffled.std_error)
    assert get_problem_kinds(summary) == []


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("outcome_type", ["binary", "continuous"])
@pytest.mark.parametrize(
    "settings", [{}, {"propensity": 0.5, "outcome_learner": SGD()}], ids=["learned", "sgd"]
)
def test_order_is_reported_where_the_estimate_depends_on_it(outcome_type, order, settings):
    columns = simulate_trial(outcome_type)
    assert get_problem_kinds(summarize(outcome_type, columns, np.arange(ROW_COUNT), 3, **settings)) == []
    assert "row_order" in get_problem_kinds(
        summarize(outcome_type, columns, ORDERS[order](columns[2]), 3, **settings)
    )


def test_order_that_only_partly_follows_the_outcome_is_reported():
    columns = simulate_trial("continuous")
    order = np.argsort(np.random.default_rng(1).normal(columns[2], 2))
    assert get_problem_kinds(summarize("continuous", columns, order)) == ["row_order"]


def test_rows_sorted_by_a_covariate_are_not_ordered_by_outcome():
    columns = simulate_trial("continuous")
    assert get_problem_kinds(summarize("continuous", columns, np.argsort(columns[0][:, 0]))) == []


def test_outage_in_both_arms_is_not_a_row_order_problem():
    columns = simulate_trial("binary")
    columns[2][10_000:13_000] = 1
    assert get_problem_kinds(summarize("binary", columns, np.arange(ROW_COUNT))) == []


def test_split_that_swings_faster_than_the_strata_is_reported():
    rng, cycle = np.random.default_rng(0), np.sin(np.arange(ROW_COUNT) / 15)
    columns = np.empty((ROW_COUNT, 0)), rng.random(ROW_COUNT) < 0.5 + 0.15 * cycle, rng.normal(cycle)
    assert get_problem_kinds(summarize("continuous", columns, np.arange(ROW_COUNT))) == ["confounding"]


@pytest.mark.parametrize(("step", "baseline_shift"), [(0.2, 0.3), (0.05, 1.5)])
def test_split_that_moves_with_the_baseline_contradicts_a_given_propensity(step, baseline_shift):
    rng, is_late = np.random.default_rng(0), np.arange(ROW_COUNT) >= ROW_COUNT / 2
    treatment = rng.random(ROW_COUNT) < np.where(is_late, 0.5 + step, 0.5 - step)
    columns = np.empty((ROW_COUNT, 0)), treatment, rng.normal(baseline_shift * is_late)
    assert get_problem_kinds(summarize("continuous", columns, np.arange(ROW_COUNT), 1, 0.5)) == [
        "sample_ratio"
    ]


def test_covariate_measured_after_treatment_contradicts_a_constant_split():
    covariates, treatment, _ = columns = simulate_trial("continuous")
    covariates[:, 0] += 0.3 * treatment
    assert get_problem_kinds(summarize("continuous", columns, np.arange(ROW_COUNT), 1, 0.5)) == [
        "sample_ratio"
    ]


@pytest.mark.parametrize("seed", range(20))
def test_runs_equal_those_of_groupby_for_any_batching(seed):
    rng = np.random.default_rng(seed)
    values, runs = (rng.random(60) < rng.random()) * 1.0, ValueRuns()
    for start, stop in pairwise([0, *np.sort(rng.integers(61, size=12)), 60]):
        runs = runs.add_values(values[start:stop])
    expected = [(value, len(list(group))) for value, group in groupby(values)]
    max_finished_length = max((length for _, length in expected[:-1]), default=0)
    assert runs == ValueRuns(len(expected), *expected[0], *expected[-1], max_finished_length)
