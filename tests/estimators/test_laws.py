"""Algebraic laws of every mergeable type. To cover another type, add a ``MergeableCase``."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
import pytest

from estimators import OneStep
from estimators.statistics import Covariance, Mean, Moments, Quantile, Variance
from estimators.statistics.weights import EqualWeight
from tests.support.weights import WEIGHTS

TOLERANCE = 1e-10


@dataclass
class MergeableCase:
    """``summarize`` converts a three-column matrix to the type, and ``read_values`` lists its results."""

    name: str
    summarize: Callable
    read_values: Callable
    equals_single_pass: bool


def build_statistic_case(factory, weight, *attributes):
    def summarize(rows):
        return factory(weight).update(rows if factory is Covariance else rows[:, 0])

    def read_values(summary):
        return [getattr(summary, name) for name in ("n", "value", *attributes)]

    return MergeableCase(
        f"{type(factory(weight)).__name__}-{weight}", summarize, read_values, weight == EqualWeight()
    )


CASES = [
    case
    for weight in WEIGHTS
    for case in (
        build_statistic_case(Mean, weight, "unbiased", "effective_n"),
        build_statistic_case(Variance, weight, "mean"),
        build_statistic_case(Moments, weight, "variance", "skewness", "kurtosis"),
        build_statistic_case(Covariance, weight, "mean"),
        build_statistic_case(partial(Quantile, 0.8), weight),
    )
]


def summarize_effect(rows):
    treatment = np.arange(len(rows)) % 2
    return OneStep("continuous").update(rows[:, :2], treatment, rows[:, 2] + treatment).summary()


def read_effect_values(summary):
    effect = summary.effect()
    return [effect.n, effect.estimate, effect.std_error, effect.interval]


# Each stream fits separate models, so a merge differs from a single pass.
CASES.append(MergeableCase("Summary", summarize_effect, read_effect_values, equals_single_pass=False))
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def generate_table_groups(table_count=3):
    """Yield groups of ``table_count`` matrices of varied size, location and scale, some with 0 or 1 row."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        sizes = rng.choice([0, 1, 2, 17, 150, 400], table_count)
        yield [rng.normal(0, 5) + rng.lognormal(rng.normal(), 1, (size, 3)) for size in sizes]


def assert_values_close(case, left, right, tolerance=TOLERANCE):
    for left_value, right_value in zip(case.read_values(left), case.read_values(right), strict=True):
        if left_value is None or right_value is None:
            assert left_value is right_value
        else:
            np.testing.assert_allclose(left_value, right_value, rtol=tolerance, atol=tolerance)


@parametrize_cases
def test_empty_summary_is_identity(case):
    for (rows,) in generate_table_groups(1):
        empty, summary = case.summarize(rows[:0]), case.summarize(rows)
        assert_values_close(case, empty.merge(summary), summary)
        assert_values_close(case, summary.merge(empty), summary)


@parametrize_cases
def test_merge_is_associative(case):
    for tables in generate_table_groups():
        a, b, c = map(case.summarize, tables)
        assert_values_close(case, a.merge(b).merge(c), a.merge(b.merge(c)))


@parametrize_cases
def test_merge_is_commutative(case):
    for tables in generate_table_groups(2):
        a, b = map(case.summarize, tables)
        assert_values_close(case, a.merge(b), b.merge(a))


@parametrize_cases
def test_merge_leaves_operands_unchanged(case):
    for tables in generate_table_groups(2):
        a, b = map(case.summarize, tables)
        states_before = a.to_state(binary=True), b.to_state(binary=True)
        a.merge(b)
        assert (a.to_state(binary=True), b.to_state(binary=True)) == states_before


@parametrize_cases
def test_state_round_trips(case):
    for tables in generate_table_groups(2):
        a, b = map(case.summarize, tables)
        from_json = json.loads(json.dumps(a.to_state()))
        from_msgpack = msgspec.msgpack.decode(msgspec.msgpack.encode(a.to_state(binary=True)))
        for state in (from_json, from_msgpack):
            assert_values_close(case, type(a).from_state(state).merge(b), a.merge(b), tolerance=0)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.equals_single_pass], ids=lambda case: case.name
)
def test_merge_equals_single_pass(case):
    for tables in generate_table_groups():
        a, b, c = map(case.summarize, tables)
        assert_values_close(case, a.merge(b).merge(c), case.summarize(np.vstack(tables)))
