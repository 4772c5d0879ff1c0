"""Compares the statistics with reference values from OnlineStatsBase.jl 1.7.3."""

import json
from functools import reduce

import numpy as np
import pytest

from estimators.statistics import Covariance, Mean, Variance
from estimators.statistics.weights import EqualWeight
from tests.support.reference_data import require_reference_file
from tests.support.weights import build_reference_weight

UPDATE_METHODS = {
    "fit": lambda factory, data, split_index: factory().update(data),
    "scalar": lambda factory, data, split_index: reduce(
        lambda statistic, x: statistic.update(x), data, factory()
    ),
    "merge": lambda factory, data, split_index: (
        factory().update(data[:split_index]).merge(factory().update(data[split_index:]))
    ),
}


def assert_matches_reference(cls, reference_name, update_method, weights=None):
    reference = json.loads(require_reference_file("onlinestats.json").read_text())
    weights_by_id = {entry["id"]: build_reference_weight(entry) for entry in reference["weights"]}
    cases = [case for case in reference["cases"] if reference_name in case]
    cases = [case for case in cases if weights is None or weights_by_id[case["weight"]] in weights]
    assert cases
    for case in cases:
        weight, case_input = weights_by_id[case["weight"]], reference["inputs"][case["input"]]
        key = "merge" if update_method == "merge" else "fit"
        expected = case[reference_name].get(f"{key}_bigfloat", case[reference_name][key])
        actual = UPDATE_METHODS[update_method](
            lambda weight=weight: cls(weight), case_input["data"], case_input["split"]
        )
        assert actual.n == expected["nobs"]
        np.testing.assert_allclose(actual.value, expected["value"], rtol=1e-12, err_msg=str(case["weight"]))


@pytest.mark.parametrize("update_method", UPDATE_METHODS)
def test_means_match_under_every_weight(update_method):
    assert_matches_reference(Mean, "Mean", update_method)


@pytest.mark.parametrize("update_method", UPDATE_METHODS)
def test_variances_match_under_equal_weights(update_method):
    assert_matches_reference(Variance, "Variance", update_method, [EqualWeight()])


@pytest.mark.parametrize("update_method", UPDATE_METHODS)
def test_covariances_match_under_equal_weights(update_method):
    assert_matches_reference(Covariance, "CovMatrix", update_method, [EqualWeight()])
