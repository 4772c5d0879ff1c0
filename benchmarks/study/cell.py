"""A study cell, which is a set of seeded runs, and the checks on the results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from scipy.stats import binom

Result = dict[str, Any]
# The probability that Monte Carlo error alone fails a rate that equals its limit.
SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class Finding:
    """One measured figure. ``passed`` is ``None`` without a target, or with too few runs to fail it."""

    measure: str
    value: str
    target: str = ""
    passed: bool | None = None

    @property
    def status(self) -> str:
        """The text of the study table's last column."""
        if self.passed is None:
            return "not judged" if self.target else ""
        return "yes" if self.passed else "**NO**"


@dataclass(frozen=True)
class Cell:
    """``run(seed)`` returns plain data, and ``evaluate`` converts all runs' results to findings."""

    name: str
    run_count: int
    run: Callable[[int], Result]
    evaluate: Callable[[list[Result]], list[Finding]]


def check_upper_limit(measure: str, value: float, limit: float, format_spec: str = ".2f") -> Finding:
    """Check that ``value`` is at most ``limit``. ``format_spec`` formats both."""
    return Finding(measure, f"{value:{format_spec}}", f"at most {limit:{format_spec}}", bool(value <= limit))


def check_rate(measure: str, events: Sequence[bool], low: float, high: float) -> Finding:
    """Test that the true rate of ``events`` is from ``low`` to ``high``, by one-sided binomial tests.

    A limit that no count of this many runs could fail is not judged. If no limit is, ``passed`` is ``None``.
    """
    event_count, run_count = sum(events), len(events)
    min_count = binom.ppf(SIGNIFICANCE_LEVEL, run_count, low)
    max_count = binom.isf(SIGNIFICANCE_LEVEL, run_count, high)
    can_fail_low, can_fail_high = min_count > 0, max_count < run_count
    if high == 1:
        target = f"at least {low:.0%}"
    elif low == 0:
        target = f"at most {high:.0%}"
    else:
        target = f"{low:.0%} to {high:.0%}"
        if can_fail_low != can_fail_high:
            target += f"; {'upper' if can_fail_low else 'lower'} limit not judged"
    passed = bool(min_count <= event_count <= max_count) if can_fail_low or can_fail_high else None
    return Finding(measure, f"{event_count / run_count:.1%}", target, passed)


def format_mean(values: Sequence[float]) -> str:
    """Return the mean of ``values``, with its Monte Carlo standard error if there are at least two."""
    standard_error = f" ± {stdev(values) / math.sqrt(len(values)):.2f}" if len(values) > 1 else ""
    return f"{fmean(values):+.2f}{standard_error}"


def check_mean(measure: str, values: Sequence[float], limit: float) -> Finding:
    """Check that the absolute mean of ``values`` is at most ``limit``."""
    return Finding(measure, format_mean(values), f"within {limit}", abs(fmean(values)) <= limit)
