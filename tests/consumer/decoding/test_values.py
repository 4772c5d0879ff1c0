import math
import sys
import unicodedata
from string import ascii_uppercase

import pytest

from consumer.config import Outcome
from consumer.decoding.values import parse_binary_outcome
from tests.support.inputs import decode_records, to_comparable


@pytest.mark.parametrize("success", [1, "1", 0, 2.5])
@pytest.mark.parametrize("failure", [None, 9])
def test_sas_special_missing_values_are_missing_with_a_numeric_success(success, failure):
    outcome = Outcome(field="y", type="binary", success=success, failure=failure)
    assert all(math.isnan(parse_binary_outcome(code, outcome)) for code in [*ascii_uppercase, "_", " a "])
    assert (parse_binary_outcome(success, outcome), parse_binary_outcome(9, outcome)) == (1, 0)


@pytest.mark.parametrize(("success", "failure"), [(1, "F"), ("P", None), (True, None), ("true", None)])
def test_letter_is_a_failure_if_configured_or_if_success_is_not_numeric(success, failure):
    assert parse_binary_outcome("F", Outcome(field="y", type="binary", success=success, failure=failure)) == 0


def test_unicode_spaces_in_a_category_equal_a_plain_space():
    spaces = [space for space in map(chr, range(sys.maxunicode)) if unicodedata.category(space) == "Zs"]
    records = [{"arm": "new", "x": 1, "y": 2, "city": f"New{space}York"} for space in spaces]
    expected = [record | {"city": "New York"} for record in records]
    assert to_comparable(decode_records(records, segments=["city"])) == to_comparable(
        decode_records(expected, segments=["city"])
    )
