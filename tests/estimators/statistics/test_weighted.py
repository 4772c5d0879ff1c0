import numpy as np
import pytest
from scipy import stats

from estimators.statistics import Covariance, Mean, Moments, Variance
from estimators.statistics.weights import ExponentialWeight, LearningRate
from tests.support.weights import WEIGHTS


def compute_final_weights(weight, count):
    weights = np.zeros(count)
    for t in range(1, count + 1):
        weights *= 1 - weight(t)
        weights[t - 1] = weight(t)
    return weights


def test_a_constant_weight_gives_the_published_mean():
    assert Mean(lambda t: 0.1).update(range(1, 100)).value == pytest.approx(90.00026561398887, rel=1e-14)


@pytest.mark.parametrize("weight", WEIGHTS, ids=repr)
def test_covariance_equals_numpy_with_the_same_weights(weight):
    rows = np.random.default_rng(1).normal(size=(60, 3))
    expected = np.cov(rows.T, aweights=compute_final_weights(weight, 60))
    np.testing.assert_allclose(Covariance(weight).update(rows).value, expected, rtol=1e-11)
    assert Variance(weight).update(rows[:, 0]).value == pytest.approx(expected[0, 0], rel=1e-12)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("batch_count", [1, 7, 500])
def test_moments_equal_scipy_at_any_offset(offset, batch_count):
    values = np.random.default_rng(2).gamma(2, size=500) + offset
    moments = Moments()
    for batch in np.array_split(values, batch_count):
        moments.update(batch)
    centered = values - offset
    expected = centered.var(ddof=1), stats.skew(centered), stats.kurtosis(centered)
    assert (moments.variance, moments.skewness, moments.kurtosis) == pytest.approx(expected, rel=1e-12)
    assert moments.value == pytest.approx([np.mean(values**k) for k in (1, 2, 3, 4)], rel=1e-12)


@pytest.mark.parametrize("weight", WEIGHTS, ids=repr)
def test_constant_values_have_zero_variance_and_no_initialization_bias(weight):
    moments = Moments(weight).update([100.1] * 19).update(100.1)
    assert (moments.mean, moments.variance, moments.skewness, moments.kurtosis) == (100.1, 0, None, None)
    assert Mean(weight).update([100.1] * 20).unbiased == 100.1


@pytest.mark.parametrize("weight", WEIGHTS, ids=repr)
@pytest.mark.parametrize("single_value", [5.0, [5.0]])
def test_one_value_has_no_variance(weight, single_value):
    assert Variance(weight).update(single_value).value is None
    assert Covariance(weight).update(single_value).value is None


def test_variance_is_unbiased_under_fast_decay():
    # Correcting by n/(n − 1) would give 0.68 here.
    samples = np.random.default_rng(3).normal(size=(3000, 40))
    variances = [Variance(ExponentialWeight(0.5)).update(sample).value for sample in samples]
    assert np.mean(variances) == pytest.approx(1, abs=4 * stats.sem(variances))


def test_merge_weights_streams_by_observation_count():
    weight = ExponentialWeight(0.2)
    large_stream = Mean(weight).update([0] * 150 + [8] * 150)
    small_stream = Mean(weight).update([4] * 100)
    merged = large_stream.merge(small_stream)
    assert merged.value == pytest.approx(0.75 * 8 + 0.25 * 4)
    assert merged.effective_n == pytest.approx(9 / (0.75**2 + 0.25**2))


def test_decayed_outlier_leaves_no_rounding_error():
    variance = Variance(ExponentialWeight(0.5)).update(1e30).update([3.0] * 2000)
    assert (variance.mean, variance.value) == (3, 0)


def test_invalid_weight_in_a_later_batch_leaves_state_unchanged():
    mean = Mean(lambda t: 1 / t if t < 35_000 else 2).update(1.0)
    with pytest.raises(ValueError, match="t=35000"):
        mean.update(np.zeros(36_000))
    assert (mean.n, mean.value) == (1, 1)


def test_a_long_array_equals_the_recursion():
    values = np.random.default_rng(4).normal(5, size=200_000)
    expected = 0.0
    for t, value in enumerate(values.tolist(), 1):
        expected += t**-0.6 * (value - expected)
    assert Mean(LearningRate(0.6)).update(values).value == pytest.approx(expected, rel=1e-13)


def test_covariance_rejects_a_different_column_count():
    covariance = Covariance().update([1, 2, 3])
    with pytest.raises(ValueError, match="rows of 3 values"):
        covariance.update([1, 2, 3, 4])
    with pytest.raises(ValueError, match="rows of 3 values"):
        covariance.merge(Covariance().update([1]))


@pytest.mark.parametrize("weight", WEIGHTS, ids=repr)
def test_scatter_equals_numpy_without_the_correction(weight):
    rows = np.random.default_rng(1).normal(size=(60, 3))
    expected = np.cov(rows.T, aweights=compute_final_weights(weight, 60), ddof=0)
    np.testing.assert_allclose(Covariance(weight).update(rows).scatter, expected, rtol=1e-11)
