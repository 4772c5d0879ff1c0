import dataclasses
import json
import math

import numpy as np
import pytest

from estimators.statistics import Mean, Quantile, weights
from tests.support.reference_data import require_reference_file
from tests.support.weights import WEIGHTS, build_reference_weight


def test_weights_match_onlinestats():
    for entry in json.loads(require_reference_file("onlinestats.json").read_text())["weights"]:
        weight = build_reference_weight(entry)
        assert [weight(t) for t in range(1, 21)] == pytest.approx(entry["gamma"], rel=1e-12)


@pytest.mark.parametrize("weight", [*WEIGHTS, weights.ChapterRate()], ids=repr)
def test_array_call_equals_scalar_calls(weight):
    counts = [1, 2, 3, 50, 10**9]
    assert weight(np.array(counts, float)) == pytest.approx([weight(t) for t in counts], rel=1e-14)


@pytest.mark.parametrize(
    "weight",
    [
        weights.HarmonicWeight(0.6),
        weights.McclainWeight(0.03),
        weights.LearningRate2(0.3),
        weights.LearningRate(),
    ],
    ids=repr,
)
def test_the_first_step_is_exactly_one(weight):
    assert weight(1) == 1


def test_mcclain_follows_its_recursion_in_any_order_of_calls():
    steps = [1.0]
    for _ in range(30):
        steps.append(steps[-1] / (1 + steps[-1] - 0.1))
    weight = weights.McclainWeight()
    assert [weight(t) for t in (31, 2, 2, 1)] == pytest.approx([steps[30], steps[1], steps[1], 1])


def test_weights_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        weights.ExponentialWeight(0.1).smoothing = 0.2


@pytest.mark.parametrize("invalid_value", [0, -0.5, math.nan, math.inf])
@pytest.mark.parametrize(
    "factory",
    [
        weights.ExponentialWeight,
        lambda lookback: weights.ExponentialWeight(lookback=lookback),
        weights.LearningRate,
        weights.LearningRate2,
        weights.HarmonicWeight,
        weights.McclainWeight,
        weights.ChapterRate,
    ],
)
def test_invalid_parameters_are_rejected(factory, invalid_value):
    with pytest.raises(ValueError, match="must be"):
        factory(invalid_value)


@pytest.mark.parametrize("factory", [weights.ExponentialWeight, weights.LearningRate, weights.McclainWeight])
def test_fraction_above_one_is_rejected(factory):
    with pytest.raises(ValueError, match=r"must be in \(0, 1"):
        factory(2)


def test_smoothing_and_lookback_are_mutually_exclusive():
    with pytest.raises(ValueError, match="not both"):
        weights.ExponentialWeight(0.1, lookback=5)


@pytest.mark.parametrize("step", [0, -1, 1.5, math.nan, None, "0.5"])
@pytest.mark.parametrize("factory", [Mean, lambda rate: Quantile(rate=rate)])
@pytest.mark.parametrize("values", [4.0, [4.0, 5.0]])
def test_out_of_range_callable_raises_and_leaves_state_unchanged(step, factory, values):
    statistic = factory(lambda t: 1 / t if t < 3 else step).update([1.0, 2.0])
    with pytest.raises(ValueError, match=r"must be in \(0, 1\].*at t=3"):
        statistic.update(values)
    assert (statistic.n, statistic.value) == (2, 1.5)


@pytest.mark.parametrize("invalid_weight", [0.1, "equal", weights.EqualWeight])
def test_non_callable_or_class_is_rejected_as_weight(invalid_weight):
    with pytest.raises(TypeError, match="callable of the count"):
        Mean(weight=invalid_weight)
