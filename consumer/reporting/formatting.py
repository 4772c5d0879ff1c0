"""Selection and formatting of record values for the status page and the terminal."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from consumer.config import Settings
from consumer.reporting.schemas import EstimateRecord, JoinReport, RecordKey
from consumer.reporting.verdict import classify_interval
from estimators.inference.intervals import Interval

MISSING_VALUE = "–"


class DisplayedEffect(NamedTuple):
    """The effect that a verdict is based on. ``row_count`` covers all arms."""

    row_count: int
    estimate: float | None
    interval: Interval | None


def get_displayed_effect(record: EstimateRecord) -> DisplayedEffect:
    """Return the effect since the change point of ``record`` if it has one, else its all-time effect."""
    if record.since_change:
        return DisplayedEffect(record.since_change.n, record.since_change.estimate, record.decision_interval)
    return DisplayedEffect(record.n, record.estimate, record.interval)


def find_harm_keys(records: Iterable[EstimateRecord], settings: Settings) -> set[RecordKey]:
    """Return the keys of the ``records`` whose decision interval shows harm, regardless of their verdict.

    ``settings`` supplies each outcome's ``better`` and ``margin``. Records of other outcomes are skipped.
    """
    outcomes = {
        (experiment.name, outcome.label): outcome
        for experiment in settings.experiments
        for outcome in experiment.outcomes
    }
    return {
        record.key
        for record in records
        if (outcome := outcomes.get((record.experiment, record.outcome)))
        and classify_interval(record.decision_interval, outcome) == "harm"
    }


def format_number(value: float | None, interval: Interval | None, sign: str = "+") -> str:
    """Format ``value`` to three significant digits of the width of ``interval``, with the ``sign`` option.

    >>> format_number(0.060234, (0.0512, 0.0693)), format_number(9123.4, (6500, 11700))
    ('+0.0602', '+9,123')
    >>> format_number(2e-12, (1e-12, 3e-12))
    '+2e-12'
    """
    if value is None:
        return MISSING_VALUE
    width = interval[1] - interval[0] if interval else 0
    if not 1e-6 < width < 1e12:
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{max(0, 2 - math.floor(math.log10(width)))}f}"


def format_interval(interval: Interval | None) -> str:
    """Format both bounds of ``interval`` to the same precision.

    >>> format_interval((-0.00312, 0.0693))
    '-0.0031 to +0.0693'
    """
    return " to ".join(format_number(bound, interval) for bound in interval) if interval else MISSING_VALUE


def format_count(count: float | None) -> str:
    """Format ``count`` as an integer with thousands separators."""
    return MISSING_VALUE if count is None else f"{count:,.0f}"


def format_event_time(time: datetime | None) -> str:
    """Format ``time``, which is in UTC, to the second."""
    return MISSING_VALUE if time is None else f"{time:%Y-%m-%d %H:%M:%S} UTC"


def describe_join(join: JoinReport) -> list[str]:
    """Return lines of plain text with the counts and the progress of ``join``."""
    lines = []
    for source in join.sources:
        details = "".join(f", {count:,} {category}" for category, count in source.counts.items())
        lines.append(f"{source.name}: {source.read:,} {source.role} read{details}")
        if source.frequent_ids:
            ids = ", ".join(f"{unit_id} ({count:,})" for unit_id, count in source.frequent_ids.items())
            lines.append(f"{source.name}: most frequent ids: {ids}")
    lines.append(f"units: {join.exposed_units:,} exposed, {join.crossover_units:,} crossed over")
    for window in join.windows:
        line = f"window {window.window}: {window.scored_units:,} scored, {window.pending_units:,} pending"
        if window.next_result_time:
            ordinal = "next" if window.scored_units else "first"
            line += f", {ordinal} result due at event time {format_event_time(window.next_result_time)}"
        lines.append(line)
    lowest = f", lowest on {join.blocked_by}" if join.blocked_by else ""
    return [
        *lines,
        f"watermark: {format_event_time(join.watermark) if join.watermark else 'none yet'}{lowest}",
    ]
