import math

import numpy as np
import pytest
from scipy.stats import betabinom, binom

from estimators.quality.count_tests import compute_attrition_log_e_value, compute_sample_ratio_log_e_value


def compute_log_e_value(counts, allocation):
    return compute_sample_ratio_log_e_value(counts.sum(), counts / allocation, counts / allocation**2)


@pytest.mark.parametrize("treated_fraction", [0.5, 0.01])
@pytest.mark.parametrize("row_count", [1, 30, 1000])
def test_expected_e_value_is_at_most_one_under_the_null(treated_fraction, row_count):
    allocation = np.array([1 - treated_fraction, treated_fraction])
    log_terms = [
        compute_log_e_value(np.array([row_count - k, k]), allocation)
        + binom.logpmf(k, row_count, treated_fraction)
        for k in range(row_count + 1)
    ]
    assert 0.5 < np.exp(log_terms).sum() <= 1


def test_false_alarm_rate_is_controlled_over_interim_analyses():
    rng, allocation = np.random.default_rng(0), np.full(3, 1 / 3)
    steps = np.diff(np.geomspace(10, 1e7, 60).astype(int), prepend=0)
    max_log_e_values = [
        max(
            compute_log_e_value(counts, allocation)
            for counts in rng.multinomial(steps, allocation).cumsum(axis=0)
        )
        for _ in range(200)
    ]
    assert np.mean(np.array(max_log_e_values) >= math.log(20)) <= 0.05
    assert max(max_log_e_values) < math.log(1000)


@pytest.mark.parametrize(
    ("counts", "allocation"),
    [([102_000, 98_000], [0.5, 0.5]), ([19_900, 100], [0.99, 0.01]), ([0, 60], [0.5, 0.5])],
)
def test_sample_ratio_mismatch_has_a_large_e_value(counts, allocation):
    assert compute_log_e_value(np.array(counts), np.array(allocation)) > math.log(1000)


def test_attrition_e_value_is_a_beta_binomial_likelihood_ratio():
    missing_counts, assigned_counts = np.array([30, 80]), np.array([1000, 900])
    expected = betabinom.logpmf(missing_counts, assigned_counts, 0.5, 0.5) - binom.logpmf(
        missing_counts, assigned_counts, 110 / 1900
    )
    assert compute_attrition_log_e_value(
        missing_counts.tolist(), (assigned_counts - missing_counts).tolist()
    ) == pytest.approx(expected.sum())
