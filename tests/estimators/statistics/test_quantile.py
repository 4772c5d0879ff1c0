import numpy as np
import pytest

from estimators.statistics import Quantile
from estimators.statistics.weights import ExponentialWeight, LearningRate

DISTRIBUTIONS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "far from zero": lambda rng, count: 1e9 + rng.normal(size=count),
    "tiny": lambda rng, count: 1e-9 * rng.exponential(size=count),
    "heavy tails": lambda rng, count: rng.standard_cauchy(count),
    "sorted": lambda rng, count: np.sort(rng.lognormal(size=count)),
}


def test_quantile_is_exact_below_sketch_capacity():
    values = np.random.default_rng(0).normal(size=1000)
    assert Quantile(0.37).update(values).value == pytest.approx(np.quantile(values, 0.37, method="hazen"))


@pytest.mark.parametrize("q", [0.001, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_rank_error_is_below_one_thousandth(distribution, q):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(1), 200_000)
    assert np.mean(values < Quantile(q).update(values).value) == pytest.approx(q, abs=min(0.001, q / 5))


def test_tied_values_are_returned_exactly():
    values = np.random.default_rng(2).choice([0.1, 0.7, 50], 50_000, p=[0.3, 0.6, 0.1])
    assert [Quantile(q).update(values).value for q in (0.2, 0.5, 0.95)] == [0.1, 0.7, 50]


@pytest.mark.parametrize("rate", [ExponentialWeight(0.002), LearningRate()], ids=repr)
def test_decaying_rate_tracks_a_location_shift(rate):
    values = np.random.default_rng(3).normal(size=40_000) + np.repeat([0, 100], [30_000, 10_000])
    assert Quantile(rate=rate).update(values).value == pytest.approx(100, abs=0.15)


def test_streams_with_different_distributions_merge():
    rng = np.random.default_rng(4)
    parts = [rng.normal(size=30_000), rng.normal(50, 10, size=10_000), rng.exponential(size=3000)]
    a, b, c = (Quantile(0.85).update(part) for part in parts)
    for merged in (a.merge(b).merge(c), c.merge(b).merge(a)):
        assert np.mean(np.concatenate(parts) < merged.value) == pytest.approx(0.85, abs=0.001)


def test_memory_is_bounded_through_updates_and_merges():
    part = Quantile().update(np.random.default_rng(5).normal(size=101_000))
    merged = part
    for _ in range(20):
        merged = merged.merge(part)
    assert len(str(merged.to_state())) < 200_000


def test_different_quantiles_do_not_merge():
    with pytest.raises(ValueError, match="q differs"):
        Quantile(0.5).merge(Quantile(0.9))


@pytest.mark.parametrize("q", [0, 1, 50, float("nan")])
def test_q_outside_unit_interval_is_rejected(q):
    with pytest.raises(ValueError, match="q must be"):
        Quantile(q)
