"""Chart geometry and axis ticks, in percent of the chart's width and height. The template renders the SVG."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from consumer.metrics.chart_history import Axis, TimeSeries
from consumer.reporting.schemas import Alarm, Verdict
from estimators.arrays import Floats

# Points in this first part of the x range are too noisy to set the y range.
_WARM_UP_PERCENT = 5
_MIN_MARKER_SPACING_PERCENT = 4

_MAX_TICK_INTERVALS = 6
_MINUTE_SECONDS, _HOUR_SECONDS, _DAY_SECONDS = 60, 3600, 86400
_TIME_STEPS_SECONDS = [
    *(unit * count for unit in (1, _MINUTE_SECONDS) for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR_SECONDS * count for count in (1, 2, 3, 6, 12)),
]


class LinearScale(NamedTuple):
    """Maps ``start`` to 0 and ``end`` to 100."""

    start: float
    end: float

    def __call__(self, value: float) -> float:
        return self.to_percent(np.asarray(value)).item()

    def to_percent(self, values: Floats) -> Floats:
        # Browsers do not render a path that extends far outside the viewport.
        return np.clip(100 * (values - self.start) / (self.end - self.start), -1000, 1000).round(2)

    def to_value(self, percent: float) -> float:
        return self.start + percent / 100 * (self.end - self.start)

    @classmethod
    def from_values(cls, values: Iterable[float]) -> LinearScale:
        """Return a scale that covers ``values`` and zero, with 10% padding at each end."""
        sorted_values = sorted([0.0, *values])
        padding = (sorted_values[-1] - sorted_values[0]) * 0.1 or 1
        return cls(sorted_values[0] - padding, sorted_values[-1] + padding)


@dataclass(frozen=True)
class Chart:
    """Ticks map positions to labels. ``band_path`` and ``line_paths`` are SVG path data."""

    y_scale: LinearScale
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    band_path: str
    line_paths: dict[str, str]
    verdict_spans: list[tuple[float, float, Verdict]]
    alarm_markers: list[tuple[float, Alarm]]


def build_chart(series: TimeSeries, alarms: Sequence[Alarm], axis: Axis) -> Chart | None:
    """Return the chart of ``series`` and ``alarms``, or ``None`` if it has fewer than two estimates."""
    valid_points = [point for point in series if point.estimate is not None]
    if len(valid_points) < 2:
        return None
    x_scale = LinearScale(series[0].x, series[-1].x)
    warm_up_end, midpoint = x_scale.to_value(_WARM_UP_PERCENT), x_scale.to_value(50)
    stable_points = [point for point in valid_points if point.x >= warm_up_end] or valid_points
    values = [value for point in stable_points for value in (point.estimate, point.recent, point.unadjusted)]
    values += [bound for point in stable_points if point.x >= midpoint for bound in point.interval or ()]
    low, high = LinearScale.from_values(value for value in values if value is not None)
    y_scale = LinearScale(high, low)
    x_ticks = compute_time_ticks(*x_scale) if axis == "time" else compute_number_ticks(*x_scale)
    return Chart(
        y_scale,
        {x_scale(value): label for value, label in x_ticks.items()},
        {y_scale(value): label for value, label in compute_number_ticks(low, high).items()},
        _build_band_path(series, x_scale, y_scale),
        {
            field: _build_line_path(series, field, x_scale, y_scale)
            for field in ("unadjusted", "recent", "estimate")
        },
        _build_verdict_spans(series, x_scale),
        _build_alarm_markers(alarms, x_scale, axis),
    )


def _split_at_gaps(series: TimeSeries, field: str) -> Iterator[TimeSeries]:
    """Yield the runs of points whose ``field`` is not ``None``, so that a missing value is drawn as a gap."""
    runs = groupby(series, lambda point: getattr(point, field) is not None)
    return (tuple(points) for has_value, points in runs if has_value)


def _build_line_path(series: TimeSeries, field: str, x_scale: LinearScale, y_scale: LinearScale) -> str:
    get_vertex = attrgetter("x", field)
    return "".join(
        _format_path([get_vertex(point) for point in run], x_scale, y_scale)
        for run in _split_at_gaps(series, field)
    )


def _build_band_path(series: TimeSeries, x_scale: LinearScale, y_scale: LinearScale) -> str:
    polygons = []
    for run in _split_at_gaps(series, "interval"):
        bounds = [(point.x, *point.interval) for point in run if point.interval]
        outline = [(x, low) for x, low, _ in bounds] + [(x, high) for x, _, high in reversed(bounds)]
        polygons.append(_format_path(outline, x_scale, y_scale) + "Z")
    return "".join(polygons)


def _format_path(vertices: Sequence[tuple[float, float]], x_scale: LinearScale, y_scale: LinearScale) -> str:
    x_values, y_values = np.transpose(vertices)
    coordinates = np.column_stack([x_scale.to_percent(x_values), y_scale.to_percent(y_values)])
    return "M" + "%.2f,%.2f " * len(vertices) % tuple(coordinates.ravel().tolist())


def _build_verdict_spans(series: TimeSeries, x_scale: LinearScale) -> list[tuple[float, float, Verdict]]:
    """Return the start, end and verdict of each run of equal verdicts. The last is at least 0.5% wide."""
    first_points = [next(points) for _, points in groupby(series, attrgetter("verdict"))]
    starts = [min(x_scale(point.x), 99.5) for point in first_points]
    return list(zip(starts, [*starts[1:], 100], (point.verdict for point in first_points), strict=True))


def _build_alarm_markers(
    alarms: Sequence[Alarm], x_scale: LinearScale, axis: Axis
) -> list[tuple[float, Alarm]]:
    """Return the position and alarm of each marker. Among nearby ``alarms``, an effect alarm has priority."""
    markers: list[tuple[float, Alarm]] = []
    for alarm in sorted(alarms, key=lambda alarm: alarm.kind != "effect"):
        x = x_scale(alarm.changed_at.timestamp() if axis == "time" else alarm.changed_offset)
        if 0 <= x <= 100 and all(abs(x - other_x) >= _MIN_MARKER_SPACING_PERCENT for other_x, _ in markers):
            markers.append((x, alarm))
    return sorted(markers, key=lambda marker: marker[0])


def compute_number_ticks(low: float, high: float) -> dict[float, str]:
    """Return round numbers from ``low`` to ``high``, mapped to their labels.

    >>> list(compute_number_ticks(-0.03, 0.07).values()), list(compute_number_ticks(100, 3e6).values())[:2]
    (['-0.02', '0', '0.02', '0.04', '0.06'], ['500,000', '1,000,000'])
    """
    return {value: f"{value:,.12g}" for value in _list_multiples(_choose_tick_step(high - low), low, high)}


def compute_time_ticks(low: float, high: float) -> dict[float, str]:
    """Return round Unix times from ``low`` to ``high``, mapped to their labels in UTC.

    >>> list(compute_time_ticks(1, 4000).values())
    ['00:15', '00:30', '00:45', '01:00']
    """
    valid_steps = (step for step in _TIME_STEPS_SECONDS if step * _MAX_TICK_INTERVALS >= high - low)
    step = next(valid_steps, None) or _DAY_SECONDS * math.ceil(_choose_tick_step((high - low) / _DAY_SECONDS))
    pattern = "%H:%M:%S" if step < _MINUTE_SECONDS else "%H:%M" if step < 6 * _HOUR_SECONDS else "%b %d %H:%M"
    return {
        value: datetime.fromtimestamp(value, UTC).strftime(pattern)
        for value in _list_multiples(step, low, high)
    }


def _choose_tick_step(extent: float) -> float:
    """Return the smallest 1, 2 or 5 times a power of ten that covers ``extent`` in few enough intervals."""
    min_step = extent / _MAX_TICK_INTERVALS
    power = 10.0 ** math.floor(math.log10(min_step))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= min_step), 10 * power)


def _list_multiples(step: float, low: float, high: float) -> list[float]:
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
