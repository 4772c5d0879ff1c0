"""Cells on raw events, through the service's repartitioner, join task and reporter."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from benchmarks.study.cell import Cell, Finding, Result, check_rate, check_upper_limit
from consumer.config import Settings
from consumer.decoding.timestamps import SECOND
from consumer.join.plan import create_join_plans
from consumer.join.repartition import Repartitioner
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Report
from estimators.arrays import Floats

START_TIME, HOUR, DAY = 1_767_225_600, 3600, 86_400
DURATION, UNIT_COUNT = 6 * DAY, 6000
CONVERTED = {"name": "converted", "type": "binary", "source": "orders"}
REVENUE = {"name": "revenue", "type": "continuous", "source": "orders", "aggregate": "sum", "field": "total"}
PAST_REVENUE = {"name": "past", "source": "orders", "aggregate": "sum", "field": "total", "lookback": "7d"}

# The fields of each topic's events. ``time`` is in seconds after START_TIME.
EventColumns = dict[str, dict[str, Any]]


def create_settings(**experiment_keys: Any) -> Settings:
    """Return the settings of an experiment with a window of a day, on topics "exposures" and "orders"."""
    sources = [
        {"name": name, "topic": name, "unit": "user", "time": "time"} for name in ("exposures", "orders")
    ]
    experiment = {
        "name": "checkout",
        "source": "exposures",
        "window": "1d",
        "treatment": "arm",
        "control": 0,
        "arms": [1],
    }
    return Settings.model_validate({"sources": sources, "experiments": [experiment | experiment_keys]})


def stream_events(settings: Settings, topics: EventColumns, report_count: int) -> Iterator[Report]:
    """Feed the events up to DURATION in order of time, and yield ``report_count`` evenly spaced reports."""
    (plan,) = create_join_plans(settings)
    task, reporter = JoinEstimationTask(plan, 0), Reporter(settings)
    logs = {topic: _encode_events(columns) for topic, columns in topics.items()}
    repartitioners = {topic: Repartitioner(settings, [plan], topic, 1) for topic in topics}
    for repartitioner in repartitioners.values():
        repartitioner.open_partition(task.experiment, 0, 0)
    for now in np.linspace(START_TIME, START_TIME + DURATION, report_count + 1)[1:].round().tolist():
        clock, frames = int(now) * SECOND, []
        for topic, (times, values) in logs.items():
            repartitioner = repartitioners[topic]
            start, stop = repartitioner.get_offsets()[task.experiment, 0], int(times.searchsorted(now))
            offsets, timestamps_ms = np.arange(start, stop), (times[start:stop] * 1000).astype(np.int64)
            repartitioner.add_records(
                values[start:stop], np.zeros_like(offsets), offsets, timestamps_ms, clock
            )
            frames += [frame.value for frame in repartitioner.flush(clock, 1, {})]
        task.add_frames(enumerate(frames, task.next_offset), task.next_offset + len(frames))
        reporter.add_summary(task.get_summary(), now)
        yield reporter.build_report(now, [0])


def _encode_events(columns: dict[str, Any]) -> tuple[Floats, list[bytes]]:
    """Return the epoch seconds and the JSON of the events in ``columns``, in order of time."""
    order = np.argsort(columns["time"])
    columns = columns | {"time": (START_TIME + columns["time"]).round()}
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    return columns["time"][order], [msgspec.json.encode(dict(zip(columns, row, strict=True))) for row in rows]


def draw_ramp_events(seed: int) -> EventColumns:
    """Draw an arm that ramps from 10% to 50% of units, and converts equally often but much sooner."""
    rng = np.random.default_rng(seed)
    users, times = np.arange(1, UNIT_COUNT + 1), rng.uniform(0, DURATION, UNIT_COUNT)
    allocations = np.array([0.1, 0.25, 0.5])[(3 * times // DURATION).astype(int)]
    is_treated, is_buyer = rng.random(UNIT_COUNT) < allocations, rng.random(UNIT_COUNT) < 0.3
    delays = rng.uniform(1, np.where(is_treated, HOUR, 23 * HOUR))
    propensities = np.where(is_treated, allocations, 1 - allocations)
    return {
        "exposures": {
            "user": users,
            "time": times,
            "arm": is_treated.astype(int),
            "propensity": propensities,
        },
        "orders": {"user": users[is_buyer], "time": (times + delays)[is_buyer]},
    }


def run_ramp(seed: int) -> Result:
    settings = create_settings(propensity="propensity", outcomes=[CONVERTED])
    verdicts = {report.records[0].verdict for report in stream_events(settings, draw_ramp_events(seed), 12)}
    return {"is_called": bool(verdicts & {"benefit", "harm"}), "is_unhealthy": "unhealthy" in verdicts}


def evaluate_ramp(results: list[Result]) -> list[Finding]:
    return [
        check_rate(
            "ever benefit or harm, in 12 reports", [result["is_called"] for result in results], 0, 0.05
        ),
        check_rate("ever unhealthy", [result["is_unhealthy"] for result in results], 0, 0.01),
    ]


def run_lookback(seed: int) -> Result:
    """Estimate an effect of 1 on revenue, of whose variance the revenue before exposure explains half."""
    rng = np.random.default_rng(seed)
    users, times = np.arange(1, UNIT_COUNT + 1), rng.uniform(0, DURATION, UNIT_COUNT)
    arms, past_totals = rng.integers(2, size=UNIT_COUNT), rng.normal(100, 10, UNIT_COUNT)
    totals = past_totals + rng.normal(0, 10, UNIT_COUNT) + arms
    order_times = [
        times - rng.uniform(HOUR, 6 * DAY, UNIT_COUNT),
        times + rng.uniform(1, 23 * HOUR, UNIT_COUNT),
    ]
    topics: EventColumns = {
        "exposures": {"user": users, "time": times, "arm": arms},
        "orders": {
            "user": np.tile(users, 2),
            "time": np.hstack(order_times),
            "total": np.hstack([past_totals, totals]),
        },
    }
    settings = create_settings(propensity={"0": 0.5, "1": 0.5}, numeric=[PAST_REVENUE], outcomes=[REVENUE])
    (report,) = stream_events(settings, topics, 1)
    (record,) = report.records
    if record.interval is None or record.unadjusted is None:
        raise ValueError(f"seed {seed} gave no interval: {record}")
    low, high = record.interval
    return {
        "width_ratio": float((high - low) / np.ptp(record.unadjusted.interval)),
        "is_covered": low <= 1 <= high,
    }


def evaluate_lookback(results: list[Result]) -> list[Finding]:
    width_ratio = fmean(result["width_ratio"] for result in results)
    return [
        check_upper_limit("interval width over the unadjusted", width_ratio, 0.75, ".3f"),
        check_rate("coverage", [result["is_covered"] for result in results], 0.95, 1),
    ]


CELLS = [
    Cell("events-ramp", 300, run_ramp, evaluate_ramp),
    Cell("events-lookback", 300, run_lookback, evaluate_lookback),
]
