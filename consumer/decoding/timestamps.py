"""Parses event times into microseconds since the Unix epoch."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from estimators.arrays import Booleans, Integers

MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
# These sentinels lie outside every valid time, and adding a duration to them cannot overflow.
NO_TIME = -(2**62)
MAX_TIME = 2**62
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Epoch numbers below these bounds are seconds, milliseconds and microseconds. Each bound is in 1973 in the
# next unit, so the unit of every time from MIN_EVENT_TIME on is unambiguous.
_UNIT_BOUNDS = np.array([10**11, 10**14, 10**17])
_MICROSECONDS_PER_UNIT = np.array([SECOND, 1000, 1, 1])
_TEXT_TYPES = (pa.timestamp("ns", "UTC"), pa.timestamp("ns"), pa.int64(), pa.float64())
# A spreadsheet saves an epoch number as 1.77236E+12, which is rounded to hours.
_ROUNDED_NUMBER = re.compile(r"\+?\d(\.\d{0,8})?[eE]\+?\d+")
_YEAR_FIRST_SLASHES = re.compile(r"^(\d{4})/(\d\d)/(\d\d)")


class ParsedTimes(NamedTuple):
    """``times`` is NO_TIME for a missing or unreadable value. ``is_naive`` marks text without a zone."""

    times: Integers
    is_naive: Booleans


def to_microseconds(moment: datetime) -> int:
    """Return ``moment`` as microseconds since the epoch. A naive value is in UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * MICROSECOND


MIN_EVENT_TIME = to_microseconds(datetime(1975, 1, 1))


def parse_times(values: Sequence[Any]) -> ParsedTimes:
    """Parse ISO 8601 text and epoch numbers. The result for a value does not depend on the other values.

    >>> parse_times(["2026-03-01T10:00:00+01:00", 1772355600, "1772355600000"]).times.tolist()
    [1772355600000000, 1772355600000000, 1772355600000000]
    """
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        if (parsed := _parse_uniform(values)) is not None:
            return parsed
    pairs = np.array(list(map(_parse_value, values)), np.int64).reshape(-1, 2)
    return ParsedTimes(pairs[:, 0].copy(), pairs[:, 1].astype(bool))


def _parse_uniform(values: Sequence[Any]) -> ParsedTimes | None:
    """Parse values of one format with Arrow. Return None, or raise, if the formats differ."""
    types = set(map(type, values)) - {type(None)}
    if types != {str} and not types <= {int, float}:
        return None
    column: Any = pa.array(
        values, pa.string() if str in types else pa.float64() if float in types else pa.int64()
    )
    if str in types:
        text_type = _infer_text_type(column.drop_null()[:1])
        if (
            pa.types.is_floating(text_type)
            and pc.any(pc.match_substring(column, "e", ignore_case=True)).as_py()
        ):
            return None
        column = column.cast(text_type)
    if pa.types.is_timestamp(column.type):
        moments = column.to_numpy(zero_copy_only=False)
        is_present, times = ~np.isnat(moments), moments.view(np.int64) // 1000
        return ParsedTimes(np.where(is_present, times, NO_TIME), is_present & (column.type.tz is None))
    numbers = column.fill_null(0).to_numpy()
    if numbers.dtype.kind == "f" and (np.abs(numbers) >= 2**53).any():  # The cast may have rounded integers.
        return None
    return ParsedTimes(_scale_epoch_numbers(numbers), np.zeros(len(values), bool))


def _infer_text_type(sample: Any) -> Any:
    for text_type in _TEXT_TYPES[:-1]:
        with suppress(pa.ArrowInvalid):
            return sample.cast(text_type).type
    return _TEXT_TYPES[-1]


def _scale_epoch_numbers(numbers: Any) -> Integers:
    is_valid = numbers > 0
    numbers = np.where(is_valid, numbers, 0)
    units = np.searchsorted(_UNIT_BOUNDS, numbers, side="right")
    whole = numbers.astype(np.int64)
    scales = _MICROSECONDS_PER_UNIT[units]
    times: Integers = np.where(units == len(_UNIT_BOUNDS), whole // 1000, whole * scales)
    if numbers.dtype.kind == "f":
        times += np.rint((numbers - whole) * scales).astype(np.int64)
    times[~is_valid] = NO_TIME
    return times


def _parse_value(value: Any) -> tuple[int, bool]:
    """Return the time of one value, and whether it is text without a zone."""
    if isinstance(value, str):
        text = value.strip()
        if _ROUNDED_NUMBER.fullmatch(text):
            return NO_TIME, False
        try:
            value = int(text) if text.isdecimal() else float(text)
        except ValueError:
            return _parse_iso_text(text)
    if type(value) not in (int, float) or not 0 < value < 2**63:
        return NO_TIME, False
    whole = math.floor(value)
    if whole >= 10**17:
        return whole // 1000, False
    scale = SECOND if whole < 10**11 else 1000 if whole < 10**14 else 1
    return whole * scale + round((value - whole) * scale), False


def _parse_iso_text(text: str) -> tuple[int, bool]:
    try:
        moment = datetime.fromisoformat(
            _YEAR_FIRST_SLASHES.sub(r"\1-\2-\3", text).upper().replace(" UTC", "Z")
        )
    except ValueError:
        return NO_TIME, False
    return to_microseconds(moment), moment.tzinfo is None
