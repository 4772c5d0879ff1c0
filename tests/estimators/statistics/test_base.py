import math
from functools import partial
from operator import truediv

import numpy as np
import pandas as pd
import polars as pl
import pytest

from estimators import merge
from estimators.statistics import Covariance, Mean, Moments, Quantile, Variance
from estimators.statistics.weights import ExponentialWeight
from tests.support.weights import WEIGHTS

UNIVARIATE_CLASSES = [Mean, Variance, Moments, Quantile]
STATISTIC_CLASSES = [*UNIVARIATE_CLASSES, Covariance]


def create_statistic(cls, weight):
    return cls(rate=weight) if cls is Quantile else cls(weight=weight)


def draw_sample(cls, count):
    return np.random.default_rng(0).gamma(2, size=(count, 2) if cls is Covariance else count)


@pytest.mark.parametrize("weight", [*WEIGHTS, lambda t: 1 / math.sqrt(t + 3)])
@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_array_update_equals_scalar_updates(cls, weight):
    values = draw_sample(cls, 9000 if cls is Quantile else 300)
    sequential = create_statistic(cls, weight)
    for value in values:
        sequential.update(value)
    batched = create_statistic(cls, weight).update(values[:7]).update(values[7:7]).update(values[7:])
    assert batched.n == sequential.n
    np.testing.assert_allclose(batched.value, sequential.value, rtol=1e-12)


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_deserialized_statistic_resumes_exactly(cls):
    values = draw_sample(cls, 10_000)
    original = create_statistic(cls, ExponentialWeight(0.001)).update(values[:5000])
    restored = cls.from_state(original.to_state())
    assert restored.update(values[5000:]).to_state() == original.update(values[5000:]).to_state()


@pytest.mark.parametrize(
    "column_type", [pd.Series, pl.Series, tuple, np.array, lambda x: np.array(x, np.int8)]
)
@pytest.mark.parametrize("cls", UNIVARIATE_CLASSES)
def test_columns_of_any_library_are_accepted(cls, column_type):
    assert cls().update(column_type([100, -100, 7])).value == cls().update([100.0, -100.0, 7.0]).value


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_masked_value_is_rejected_like_nan(cls):
    with pytest.raises(ValueError, match="finite"):
        cls().update(np.ma.masked_greater(draw_sample(cls, 50), 3))


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_covariance_accepts_data_frames(frame_type):
    columns = {"a": [1, 3, 5], "b": [2.0, 0.0, 4.0]}
    np.testing.assert_allclose(Covariance().update(frame_type(columns)).value, [[4, 2], [2, 4]])


@pytest.mark.parametrize("scalar", [3, True, np.float32(3), np.int64(3), np.array(3.0)])
def test_scalars_of_any_type_are_accepted(scalar):
    assert Mean().update(scalar).value == float(scalar)


@pytest.mark.parametrize(
    "invalid_values",
    [math.nan, math.inf, None, [1, math.nan], pl.Series([1, None]), pd.Series([1, None], dtype="Int64")],
)
@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_non_finite_values_raise_and_leave_state_unchanged(cls, invalid_values):
    statistic = cls() if cls is Covariance else cls().update(draw_sample(cls, 5))
    state_before = statistic.to_state()
    with pytest.raises(ValueError, match="must be finite"):
        statistic.update(invalid_values)
    assert statistic.to_state() == state_before


@pytest.mark.parametrize("cls", UNIVARIATE_CLASSES)
def test_matrix_input_is_rejected(cls):
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        cls().update(np.ones((3, 2)))


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_value_is_none_without_observations(cls):
    assert cls().update([]).value is None
    assert "n=0, value=None" in repr(cls())


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_mismatched_weights_do_not_merge(cls):
    with pytest.raises(ValueError, match=r"differs.*0\.1.*0\.2"):
        create_statistic(cls, ExponentialWeight(0.1)).merge(create_statistic(cls, ExponentialWeight(0.2)))


def test_different_statistics_do_not_merge():
    with pytest.raises(TypeError, match="Mean with a Variance"):
        Mean().merge(Variance())


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_updating_merged_statistic_leaves_operands_unchanged(cls):
    part = cls().update(draw_sample(cls, 5))
    state_before = part.to_state()
    part.merge(cls()).update(draw_sample(cls, 3))
    assert part.to_state() == state_before


@pytest.mark.parametrize("cls", STATISTIC_CLASSES)
def test_merge_of_one_part_is_independent_of_the_part(cls):
    part = cls().update(draw_sample(cls, 5))
    expected = part.to_state()
    merged = merge([part])
    assert merged.to_state() == expected
    assert merged.update(draw_sample(cls, 3)).n == 8
    assert part.to_state() == expected


def test_merge_of_one_part_keeps_a_callable_weight_mergeable():
    part = Mean(weight=partial(truediv, 1)).update([1, 3])
    assert merge([part]).merge(part).value == pytest.approx(2)
