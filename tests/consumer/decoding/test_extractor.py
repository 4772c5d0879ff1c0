import math

import numpy as np
import pytest

from estimators.categories import category_code
from tests.support.inputs import RECORD, decode_records, get_rejection_reasons

BINARY = [{"field": "y", "type": "binary"}]


@pytest.mark.parametrize("configured", [1, "1", 1.0, True])
def test_an_arm_matches_equivalent_representations(configured):
    representations = [1, "1", 1.0, "1.0", True, "TRUE", " 1 ", 0, "0", False, "false"]
    decoded = decode_records([RECORD | {"arm": arm} for arm in representations], control=0, arms=[configured])
    assert decoded.rows.treatment.tolist() == [1] * 7 + [0] * 4


def test_an_arm_may_be_named_like_a_missing_value():
    assert decode_records([RECORD | {"arm": "none"}], control="None").rows.treatment.tolist() == [0]


def test_unknown_and_missing_arms_have_distinct_reasons():
    decoded = decode_records([RECORD | {"arm": arm} for arm in ("old", ["new"], None, "")])
    assert get_rejection_reasons(decoded) == ["unknown_arm", "unknown_arm", "missing_arm", "missing_arm"]
    assert decoded.rejects[0].detail == "arm is 'old', not one of 'control', 'new'"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2.5", 2.5),
        (" 1e3 ", 1000),
        (".5", 0.5),
        (True, 1),
        ("false", 0),
        ("−3", -3),
        ("(3)", -3),
        ("3-", -3),
    ],
)
@pytest.mark.parametrize("other_value", [1.0, None, "NA", "abc"])
def test_a_number_is_parsed_independently_of_other_rows(value, expected, other_value):
    decoded = decode_records([RECORD | {"x": value}, RECORD | {"x": other_value}])
    assert decoded.rows.covariates[0].tolist() == [expected]


@pytest.mark.parametrize("record", [{"arm": "new", "y": 1}, *(RECORD | {"x": x} for x in (None, "", "NA"))])
def test_a_missing_covariate_keeps_the_row(record):
    assert np.isnan(decode_records([record]).rows.covariates).tolist() == [[True]]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, "Infinity", 1e200, 10**400, "1,5", [1], {}])
@pytest.mark.parametrize(("field", "reason"), [("x", "bad_covariate"), ("y", "bad_outcome")])
def test_an_invalid_number_is_rejected_with_its_arm(field, reason, value):
    decoded = decode_records([RECORD, RECORD | {field: value}, RECORD])
    assert decoded.index.tolist() == [0, 2]
    assert [(reject.index, reject.reason, reject.arm) for reject in decoded.rejects] == [(1, reason, 1)]


def test_binary_outcomes_accept_boolean_words():
    values = [1, "1.0", True, "Yes", "Y", "t", 0, "0", False, "no", "N", "f", 2, "maybe"]
    decoded = decode_records([RECORD | {"y": y} for y in values], outcomes=BINARY)
    assert decoded.rows.outcomes.ravel().tolist() == [1] * 6 + [0] * 6
    assert get_rejection_reasons(decoded) == ["bad_outcome"] * 2


@pytest.mark.parametrize(
    ("failure", "expected"), [({}, [1, 0, 0, np.nan]), ({"failure": "left"}, [1, 0, np.nan, np.nan])]
)
def test_a_binary_outcome_accepts_a_configured_value(failure, expected):
    records = [RECORD | {"y": y} for y in ("Bought", "left", "none", None)]
    decoded = decode_records(records, outcomes=[BINARY[0] | {"success": "bought"} | failure])
    np.testing.assert_array_equal(decoded.rows.outcomes.ravel(), expected)


@pytest.mark.parametrize("keys", [{}, {"missing": "unknown"}])
def test_a_record_without_any_outcome_is_accepted(keys):
    outcomes = [{"field": "y", "type": "continuous"} | keys, {"field": "z", "type": "binary"} | keys]
    decoded = decode_records([RECORD, {"arm": "control"}], outcomes=outcomes)
    np.testing.assert_array_equal(decoded.rows.outcomes, [[2, np.nan], [np.nan, np.nan]])
    assert (decoded.rows.treatment.tolist(), decoded.rejects, decoded.rows.is_filled) == ([1, 0], [], None)


@pytest.mark.parametrize(
    "keys",
    [
        {"type": "continuous", "missing": 0},
        {"type": "continuous", "missing": -2.5},
        {"type": "binary", "missing": 0},
        {"type": "binary", "missing": 1, "success": 1, "failure": 0},
    ],
)
def test_a_configured_number_replaces_only_that_outcomes_missing_values(keys):
    records = [RECORD | {"y": y} for y in (1, "abc", 0, None, "", "NA")] + [{"arm": "new"}]
    decoded = decode_records(records, outcomes=[{"field": "y"} | keys, {"field": "z", "type": "binary"}])
    assert decoded.rows.outcomes[:, 0].tolist() == [1, 0] + [keys["missing"]] * 4
    assert np.isnan(decoded.rows.outcomes[:, 1]).all()
    assert decoded.rows.is_filled.tolist() == [[False, False]] * 2 + [[True, False]] * 4
    assert get_rejection_reasons(decoded) == ["bad_outcome"]


def test_a_fixed_allocation_gives_each_row_the_probability_of_its_arm():
    decoded = decode_records([RECORD, RECORD | {"arm": "control"}], propensity={"new": 0.25, "control": 0.75})
    assert decoded.rows.propensity.tolist() == [0.25, 0.75]


def test_a_logged_propensity_must_be_a_probability():
    decoded = decode_records([RECORD | {"p": p} for p in ("0.2", 1, 0, 1.5, None)], propensity="p")
    assert decoded.rows.propensity.tolist() == [0.2, 1]
    assert get_rejection_reasons(decoded) == ["bad_propensity"] * 3


def test_an_array_fills_its_columns_in_order():
    records = [RECORD | {"w": w, "c": "web"} for w in ([7, "8"], [None, 9], None, [1], 5)]
    decoded = decode_records(records, numeric=[{"field": "w", "size": 2}, "x"], categorical=["c"])
    expected = [[*w, 1.5, category_code("web")] for w in ([7, 8], [np.nan, 9], [np.nan, np.nan])]
    np.testing.assert_array_equal(decoded.rows.covariates, expected)
    assert get_rejection_reasons(decoded) == ["bad_covariate"] * 2
    assert "(it has 1)" in decoded.rejects[0].detail


def test_segments_have_one_label_for_each_value():
    values = [1, True, 1.0, "True", "1", " Web", "cafe\u0301", "NA", "02134", "", None]
    rows = decode_records([RECORD | {"s": value} for value in values], segments=["s"]).rows
    labels = [rows.labels.get(code) for code in rows.segments.ravel()]
    assert labels == ["1", "true", "1", "true", "1", "Web", "café", "NA", "02134", None, None]


def test_a_label_above_the_length_limit_is_rejected():
    decoded = decode_records([RECORD | {"c": "a" * size} for size in (1000, 1001)], categorical=["c"])
    assert (decoded.index.tolist(), get_rejection_reasons(decoded)) == ([0], ["bad_covariate"])


@pytest.mark.parametrize("value", ["AOI=", "B9A=", "AYag", {"scale": 2, "value": "AOI="}])
def test_a_base64_decimal_names_the_converter_setting(value):
    (reject,) = decode_records([RECORD | {"y": value}]).rejects
    assert "decimal.format=NUMERIC" in reject.detail
    assert "decimal.handling.mode=double" in reject.detail
