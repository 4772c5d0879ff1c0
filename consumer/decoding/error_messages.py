"""The details of rejected records: the invalid value, and a description of the expected one."""

import re
import reprlib
from typing import Any

from consumer.config import Outcome
from consumer.config.limits import MAX_LABEL_CHARACTERS, MAX_MAGNITUDE
from consumer.decoding.values import INVALID

_BASE64 = re.compile(r"([\w+/-]{4})*([\w+/-]{2}==|[\w+/-]{3}=|[A-P/_][\w+/-]{3})", re.ASCII)
_NUMBER_WITH_COMMA = re.compile(r"\s*-?[\d.]*,[\d,.]+\s*")
_BASE64_DECIMAL_HINT = (
    "a base64 decimal: set decimal.format=NUMERIC on Kafka Connect's JSON converter, "
    "or decimal.handling.mode=double on a Debezium connector"
)

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring, _SHORT_REPR.maxlevel = 60, 2


def format_value(value: Any) -> str:
    """Return ``value`` as truncated, escaped text."""
    if value is None:
        return "missing"
    if isinstance(value, str) and len(value) < _SHORT_REPR.maxstring:
        return repr(value)
    return "NaN or infinite" if value in (INVALID, -INVALID) else _SHORT_REPR.repr(value)


def describe_expected_number(value: Any) -> str:
    """Return why ``value`` is not a valid number, with the likely correction."""
    if isinstance(value, dict) and "scale" in value:
        value = value.get("value")
    if isinstance(value, str) and _BASE64.fullmatch(value):
        return f"not a number; it may be {_BASE64_DECIMAL_HINT}"
    if isinstance(value, str) and _NUMBER_WITH_COMMA.fullmatch(value):
        return "not a number: write it with a decimal point and no commas"
    if isinstance(value, list):
        return "not a number: an array is configured as { field = ..., size = ... }"
    if value in (INVALID, -INVALID):
        return "not a finite number: send null for a missing value"
    return f"not a plain number between {-MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"


def describe_expected_array(value: Any, size: int) -> str:
    length_note = f" (it has {len(value):,})" if isinstance(value, list) and len(value) != size else ""
    return f"not an array of {size:,} finite numbers{length_note}"


def describe_expected_category(_: Any) -> str:
    return f"not a number, true, false or text of at most {MAX_LABEL_CHARACTERS:,} characters"


def describe_expected_binary(value: Any, outcome: Outcome) -> str:
    if outcome.success is None:
        return "not 0/1, true/false or yes/no: configure another value with success = ... on the outcome"
    if outcome.failure is None:
        return describe_expected_category(value)
    return f"neither {outcome.success!r} nor {outcome.failure!r}"
