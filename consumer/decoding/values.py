"""The parsers that convert a field's value to a number, for every input format.

Each parser returns NaN for a missing value and infinity for an invalid one.
"""

import math
import re
import struct
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import msgspec
import numpy as np

from consumer.config import Outcome
from consumer.config.labels import Scalar, compute_match_key, normalize_label
from estimators.arrays import Floats

MISSING = math.nan
INVALID = math.inf

# The texts that mean "no value", in lower case. They apply to every field and every input format.
MISSING_WORDS = frozenset(
    {"", "?", "na", "n/a", "<na>", "nan", "-nan", "nat", "none", "nil", "<nil>", "undefined"}  # Languages.
    | {"1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan", "nan(ind)", "-nan(ind)"}  # Microsoft's C library.
    | {".", "._", *(f".{letter}" for letter in ascii_lowercase)}  # Stata and SAS.
    | {"sysmis", "$sysmis", "$null$", "#null!"}  # SPSS.
    | {"\\n", "\\\\n", "null", "(null)", "<null>", "[null]", "{null}"}  # Database exports.
    | {"#n/a", "#n/a n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}  # Spreadsheets.
    | {"#error!", "#spill!", "#calc!"}
)
# As a category, "NA" may be North America and "None" may be a subscription plan.
MISSING_CATEGORY_WORDS = MISSING_WORDS - {"na", "none"}
# SAS exports its special missing values .A to .Z and ._ without the period.
_SAS_MISSING_CODES = frozenset(f"{ascii_lowercase}_")
_NUMBER_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING_WORDS, MISSING)
# Typographic and accounting negatives. Rejecting these would drop only the negative rows.
_NEGATIVE_NUMBER = re.compile(r"\s*(?:−(.+)|\(([\d.]+)\)|([\d.]+)-)\s*")
_BINARY_WORDS = dict.fromkeys(("1", "yes", "y", "t"), 1.0) | dict.fromkeys(("0", "no", "n", "f"), 0.0)


def parse_number(value: Any) -> float:
    """Parse a numeric covariate, a continuous outcome or a probability.

    >>> [parse_number(value) for value in (2, " 1e3 ", True, "FALSE", "NA", None, "(2.5)", "1,5", [1])]
    [2.0, 1000.0, 1.0, 0.0, nan, nan, -2.5, inf, inf]
    """
    if value is None:
        return MISSING
    if isinstance(value, str):
        word = value.strip().lower()
        if word in _NUMBER_WORDS or word.lstrip("+-").startswith("nan("):  # C may write -nan(ind).
            return _NUMBER_WORDS.get(word, MISSING)
        if negative := _NEGATIVE_NUMBER.fullmatch(value):
            value = "-" + negative[negative.lastindex or 0]
    try:
        return float(value)
    except ValueError, TypeError, OverflowError:
        return INVALID


def parse_numbers(values: Sequence[Any]) -> Floats:
    """Parse each of ``values`` as a number, by the fastest conversion that their types allow."""
    try:
        return pack_floats(values)
    except struct.error, OverflowError:
        pass
    try:
        return np.fromiter(values, float, len(values))  # This also accepts None and numeric strings.
    except ValueError, TypeError, OverflowError:
        return pack_floats([value if type(value) is float else parse_number(value) for value in values])


def pack_floats(values: Sequence[float]) -> Floats:
    """Return ``values`` as a read-only array, three times as fast as ``numpy.array``."""
    return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))


def parse_arrays(values: Sequence[Any], size: int) -> Floats:
    """Parse each of ``values`` as an array of ``size`` numbers, given as a list or as JSON text.

    >>> parse_arrays([[1, None], "[3, 4]", None, [5]], 2).tolist()
    [[1.0, nan], [3.0, 4.0], [nan, nan], [inf, inf]]
    """
    matrix = np.empty((len(values), size))
    # A chunk of a few thousand values fits the CPU cache.
    chunk_size = max(1, 4096 // size)
    for start in range(0, len(values), chunk_size):
        elements: list[Any] = []
        for value in values[start : start + chunk_size]:
            elements += value if type(value) is list and len(value) == size else _parse_elements(value, size)
        matrix[start : start + chunk_size] = parse_numbers(elements).reshape(-1, size)
    return matrix


def _parse_elements(value: Any, size: int) -> list[Any]:
    if math.isnan(parse_number(value)):
        return [MISSING] * size
    try:
        elements = msgspec.json.decode(value, type=list)
    except msgspec.DecodeError, TypeError, UnicodeError, RecursionError:
        elements = []
    return elements if len(elements) == size else [INVALID] * size


def parse_choice(value: Scalar, options: dict[str, float]) -> float:
    """Return the code of ``value`` in ``options``, whose keys are match keys."""
    key = compute_match_key(value)
    return options.get(key, MISSING if key in MISSING_WORDS else INVALID)


def parse_binary_outcome(value: Scalar, outcome: Outcome) -> float:
    """Parse ``value`` as the binary ``outcome``: 1 for success, 0 for failure."""
    if outcome.success is None:
        numeric_value = parse_number(value)
        return numeric_value if numeric_value in (0, 1) else parse_choice(value, _BINARY_WORDS)
    # With a configured success such as "purchase", "none" means that no event occurred.
    failure = "none" if outcome.failure is None else outcome.failure
    parsed = parse_choice(value, {compute_match_key(failure): 0.0, compute_match_key(outcome.success): 1.0})
    if parsed != INVALID:
        return parsed
    # Beside success = true, the letters F and N mean false.
    is_numeric_success = not normalize_label(outcome.success).isalpha() and math.isfinite(
        parse_number(outcome.success)
    )
    if is_numeric_success and compute_match_key(value) in _SAS_MISSING_CODES:
        return MISSING
    return 0.0 if outcome.failure is None else INVALID
