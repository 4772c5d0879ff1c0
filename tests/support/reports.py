"""Factories for settings, records and reports, for tests of the code that displays them."""

from datetime import UTC, datetime, timedelta

from consumer.config import Settings
from consumer.reporting.schemas import Alarm, EstimateRecord, ExperimentReport, Report

START_TIME = datetime(2026, 3, 1, 9, tzinfo=UTC)


def get_time(seconds):
    return START_TIME + timedelta(seconds=seconds)


def create_settings(name="coupon", arm="offer", **outcome):
    outcomes = [{"field": "purchase", "type": "binary"} | outcome]
    experiment = {"name": name, "treatment": "arm", "control": "none", "arms": [arm], "outcomes": outcomes}
    return Settings.model_validate({"experiments": [experiment]})


def create_quantity(estimate):
    return {"estimate": estimate, "std_error": 0.004, "interval": (estimate - 0.01, estimate + 0.01)}


def create_empty_record(seconds=0, **fields):
    """Return a ``warming_up`` record at ``seconds`` after ``START_TIME``, at 100 rows per second."""
    row_count = int(100 * seconds)
    names = {"experiment": "coupon", "outcome": "purchase", "arm": "offer", "verdict": "warming_up"}
    position = {
        "n": row_count,
        "n_scored": row_count,
        "time": get_time(seconds),
        "generation": 0,
        "offsets": {"0": row_count},
    }
    arm_counts = {"n_arm": row_count // 10, "n_control": row_count - row_count // 10}
    return EstimateRecord(**names | position | arm_counts | fields)


def create_record(seconds=100, estimate=0.06, **fields):
    estimates = create_quantity(estimate) | {
        "decision_interval": (estimate - 0.012, estimate + 0.012),
        "recent": create_quantity(0.05),
        "unadjusted": create_quantity(-0.03),
        "lift": create_quantity(0.2),
        "verdict": "benefit",
    }
    return create_empty_record(seconds, **estimates | fields)


def create_alarm(seconds=50, **fields):
    identity = {"id": f"alarm-{seconds}", "kind": "effect", "message": "The effect fell."}
    change = {"before": 0.06, "after": -0.06, "size": -0.1}
    times = {"changed_at": get_time(seconds), "raised_at": get_time(seconds + 5)}
    offsets = {"changed_offset": 100 * seconds, "raised_offset": 100 * seconds + 500}
    return Alarm(**identity | change | times | offsets | fields)


def create_report(*records, **diagnostics):
    first_record = records[0]
    counts = {
        "consumed": first_record.n + 5,
        "accepted": first_record.n,
        "filtered": 2,
        "rejected": {"empty": 3},
    }
    partitions = {"partitions_merged": 1, "partitions_expected": 1}
    experiment = ExperimentReport(name=first_record.experiment, **counts | partitions | diagnostics)
    return Report(time=first_record.time, records=list(records), experiments=[experiment])
