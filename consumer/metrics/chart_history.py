"""Downsampled time series of the estimates, in bounded memory, for the charts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from consumer.config import Settings
from consumer.reporting.schemas import Alarm, EstimateRecord, RecordKey, Report, Verdict
from estimators.inference.intervals import Interval

Axis = Literal["time", "rows"]

RESOLUTION = 200
"""The target number of points in a chart. A time series holds at most twice as many."""
MAX_ALARMS = 20
"""The number of alarms retained for each chart."""
HOUR_SECONDS = 3600


class ChartPoint(NamedTuple):
    """The values of one record at ``x``, which is a Unix time or a row count."""

    x: float
    estimate: float | None
    interval: Interval | None
    recent: float | None
    unadjusted: float | None
    verdict: Verdict


TimeSeries = tuple[ChartPoint, ...]


@dataclass(frozen=True)
class HistorySnapshot:
    """The latest report, with each record's time series and its latest alarms, active or cleared."""

    report: Report | None = None
    all_time: Mapping[RecordKey, TimeSeries] = field(default_factory=dict)
    last_hour: Mapping[RecordKey, TimeSeries] = field(default_factory=dict)
    alarms: Mapping[RecordKey, list[Alarm]] = field(default_factory=dict)


class ChartHistory:
    """One thread adds reports. Any thread may read ``snapshot``, which is immutable and set atomically."""

    def __init__(self, settings: Settings, axis: Axis = "time") -> None:
        self.settings = settings
        self.axis = axis
        self.snapshot = HistorySnapshot()

    def add_report(self, report: Report) -> None:
        """Append a point for each record of ``report`` that has no segment."""
        all_time, last_hour = dict(self.snapshot.all_time), dict(self.snapshot.last_hour)
        alarms = dict(self.snapshot.alarms)
        for record in report.records:
            if record.segment is not None:
                continue
            key, point = record.key, self._create_point(record)
            all_time[key] = _append_point(all_time.get(key, ()), point)
            if self.axis == "time":
                retained_points = _drop_points_before(last_hour.get(key, ()), point.x - HOUR_SECONDS)
                last_hour[key] = _append_point(retained_points, point)
            alarms[key] = _select_latest_alarms(alarms.get(key, []) + record.drift)
        self.snapshot = HistorySnapshot(report, all_time, last_hour, alarms)

    def _create_point(self, record: EstimateRecord) -> ChartPoint:
        return ChartPoint(
            record.time.timestamp() if self.axis == "time" else record.position[1],
            record.estimate,
            record.interval,
            record.recent.estimate if record.recent else None,
            record.unadjusted.estimate if record.unadjusted else None,
            record.verdict,
        )


def _append_point(series: TimeSeries, point: ChartPoint) -> TimeSeries:
    """Return ``series`` with ``point``, downsampled to its endpoints and evenly spaced points between."""
    # The wall clock can move backwards, and x must be strictly increasing.
    while series and series[-1].x >= point.x:
        series = series[:-1]
    if len(series) < 2:
        return (*series, point)
    bucket_width = (point.x - series[0].x) / RESOLUTION
    if series[-1].x - series[-2].x < bucket_width:
        series = series[:-1]
    if len(series) >= 2 * RESOLUTION:
        first_by_bucket = {(earlier.x - series[0].x) // bucket_width: earlier for earlier in reversed(series)}
        series = tuple(reversed(first_by_bucket.values()))
    return (*series, point)


def _drop_points_before(series: TimeSeries, min_x: float) -> TimeSeries:
    return next((series[index:] for index, point in enumerate(series) if point.x >= min_x), ())


def _select_latest_alarms(alarms: list[Alarm]) -> list[Alarm]:
    """Return the last ``MAX_ALARMS`` of ``alarms`` by time raised, with the last version of each id."""
    alarms_by_id = {alarm.id: alarm for alarm in alarms}
    return sorted(alarms_by_id.values(), key=lambda alarm: (alarm.raised_at, alarm.raised_offset))[
        -MAX_ALARMS:
    ]
