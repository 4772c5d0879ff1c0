"""Durations in the configuration, written as a number and a unit: "90s", "15m", "1.5h" or "30d"."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator

MAX_DURATION = timedelta(days=3660)
_UNITS = {
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
}
_DURATION = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]+)?)\s*([smhd])\s*")


def parse_duration(value: object) -> timedelta:
    """Return the duration that ``value`` denotes. A number without a unit is an error.

    >>> parse_duration("1.5h")
    datetime.timedelta(seconds=5400)
    """
    if isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        value = float(match[1]) * _UNITS[match[2]]
    if not isinstance(value, timedelta):
        raise ValueError('a duration is a number with the unit s, m, h or d, such as "90s" or "24h"')
    if value > MAX_DURATION:
        raise ValueError(f"a duration is at most {format_duration(MAX_DURATION)}")
    return value


def format_duration(duration: timedelta) -> str:
    """Return ``duration`` in the largest unit that divides it, in the form that ``parse_duration`` reads.

    >>> [format_duration(timedelta(seconds=seconds)) for seconds in (172_800, 5400, 0.5)]
    ['2d', '90m', '0.5s']
    """
    for unit, length in _UNITS.items():
        if duration and not duration % length:
            return f"{duration // length}{unit}"
    return f"{duration.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"


def _parse_positive_duration(value: object) -> timedelta:
    if not (duration := parse_duration(value)):
        raise ValueError("this duration must be greater than 0")
    return duration


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[timedelta, BeforeValidator(_parse_positive_duration)]
