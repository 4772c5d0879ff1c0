"""Every unit's row equals that of an SQL join, however the events are ordered, batched or restored."""

import math
from itertools import chain

import numpy as np
import pytest

from consumer.join import changelog, frames, replay, row_store
from consumer.join.decoder import EventDecoder
from consumer.join.plan import create_join_plans
from consumer.join.replay import FileJoin
from consumer.join.statistics import Category
from tests.support.events import (
    ORIGIN,
    JoinPipeline,
    create_exposure,
    create_order,
    create_settings,
    encode_records,
    flatten_rows,
    join_with_sql,
    to_time,
)

GRACE, WINDOWS, LOOKBACK, START, DURATION = 20, (30, 120), 90, 40, 1000
AGGREGATES = [
    {"type": "binary"},
    {"aggregate": "count"},
    {"aggregate": "count", "where": {"kind": "gift"}},
    *({"aggregate": name, "field": "total"} for name in ("sum", "mean", "min", "max", "first", "last")),
]
SETTINGS = create_settings(
    grace=f"{GRACE}s",
    start=f"2026-01-01T00:00:{START}Z",
    numeric=[
        {
            "name": "past",
            "source": "orders",
            "aggregate": "sum",
            "field": "total",
            "lookback": f"{LOOKBACK}s",
        },
        "age",
    ],
    outcomes=[
        {"name": f"y{index}_{window}", "type": "continuous", "source": "orders", "window": f"{window}s"}
        | keys
        for index, keys in enumerate(AGGREGATES)
        for window in reversed(WINDOWS)
    ],
)


@pytest.fixture(autouse=True)
def _use_small_limits(monkeypatch):
    """Make a few hundred events span many frames, segments, runs, blocks and releases."""
    monkeypatch.setattr(frames, "_TARGET_COLUMN_BYTES", 1500)
    monkeypatch.setattr(changelog, "MIN_SEGMENT_BYTES", 500)
    monkeypatch.setattr(row_store, "_RELEASE_ROW_COUNT", 25)
    for name, size in {"RUN_BYTES": 8000, "BLOCK_BYTES": 500, "STEP_BYTES": 3000}.items():
        monkeypatch.setattr(replay, name, size)


def generate_events(rng):
    """Return exposures and orders with repeats, crossovers, redeliveries, null ids and equal times."""
    exposures, orders = [], []
    for user in [*range(200), None]:
        first_time = int(rng.integers(DURATION))
        for offset in rng.choice(200, rng.integers(4), replace=False).tolist():
            arm = "ab"[((user or 0) + (rng.random() < 0.1)) % 2]
            exposures.append(create_exposure(user, first_time + offset, arm, age=float(rng.integers(90))))
        for _ in range(rng.integers(9)):
            total = None if rng.random() < 0.1 else float(rng.normal() * 10.0 ** rng.integers(-3, 9))
            order_id = None if rng.random() < 0.2 else len(orders)
            fields = {"order": order_id, "total": total, "kind": "gift" if rng.random() < 0.3 else "own"}
            time = first_time + 5 * int(rng.integers(-30, 60))
            orders += [create_order(user and str(user), time, **fields)] * (1 + (rng.random() < 0.15))
    return exposures + exposures[::7], orders


def deal_to_partitions(rng, records, partition_count, max_delay):
    """Return partitions in which a fifth of the records are up to ``max_delay`` seconds out of order."""
    times = np.array([record["time"] / (1000 if "customer" in record else 1) for record in records])
    delays = rng.random(len(records)) * max_delay * (rng.random(len(records)) < 0.2)
    logs = [[] for _ in range(partition_count)]
    for index in np.argsort(times + delays):
        logs[rng.integers(partition_count)].append(records[index])
    return logs


def run_with_faults(rng, logs, task_count):
    """Read ``logs`` in random steps, with restarted writers, repeated or lost frames, and restored tasks."""
    pipeline = JoinPipeline(
        SETTINGS, {topic: len(partitions) for topic, partitions in logs.items()}, task_count
    )
    for topic, partitions in logs.items():
        for partition, records in enumerate(partitions):
            pipeline.produce(topic, records, partition)
    committed = {topic: pipeline.repartitioners[topic].get_offsets() for topic in logs}
    sent, first_topic_weight = [], rng.choice([0.1, 0.5, 0.9])
    for _ in range(30):
        topic = list(logs)[int(rng.random() < first_topic_weight)]
        repartitioner = pipeline.repartitioners[topic]
        for _ in range(2):
            pipeline.poll(topic, rng.integers(40, size=len(logs[topic])))
        batch = pipeline.flush(topic, reports_end=False)
        if rng.random() < 0.25:
            pipeline.deliver([frame for frame in batch if rng.random() < 0.7])
            for (name, partition), offset in committed[topic].items():
                repartitioner.open_partition(name, partition, offset)
        else:
            pipeline.deliver(batch)
            committed[topic] = repartitioner.get_offsets()
        sent += batch
        pipeline.deliver([sent[index] for index in rng.integers(len(sent), size=3)])
        if rng.random() < 0.7:
            pipeline.release_rows()
        if rng.random() < 0.4:
            pipeline.restore_task(rng.integers(task_count))
    for topic in logs:
        pipeline.poll(topic)
        pipeline.deliver(pipeline.flush(topic, reports_end=False))
    pipeline.release_rows()
    return pipeline


def run_files(rng, exposures, orders, task_count, until=None):
    plans, rows = create_join_plans(SETTINGS), {}
    with FileJoin(plans[0], task_count, SETTINGS.join) as join:
        for name, records in {"orders": orders, "exposures": exposures}.items():
            decoder = EventDecoder(SETTINGS, plans, [name], now=to_time(10**7))
            for index in np.array_split(rng.permutation(len(records)), 9):
                join.add_batches(
                    decoder.decode_json(encode_records([records[position] for position in index]), {})
                )
        for task, scored in chain.from_iterable(join.release_steps(until)):
            rows.setdefault((task, scored.window_index), []).extend(flatten_rows(scored))
        return rows, join.get_statistics()


def split_rows_by_task(window_rows, task_count):
    return {
        (task, window_index): [row for row in rows if row[1] % task_count == task]
        for task in range(task_count)
        for window_index, rows in enumerate(window_rows)
    }


def create_logs(rng, max_delay):
    exposures, orders = generate_events(rng)
    return {
        "views": deal_to_partitions(rng, exposures, rng.integers(1, 4), max_delay),
        "orders": deal_to_partitions(rng, orders, rng.integers(1, 4), max_delay),
    }


def compute_expected_rows(logs, grace, watermark):
    keys = {"windows": WINDOWS, "lookback": LOOKBACK, "start": START}
    return join_with_sql(logs["views"], logs["orders"], grace=grace, watermark=watermark, **keys)


@pytest.mark.parametrize("seed", range(12))
def test_tasks_equal_the_sql_join_with_late_events(seed):
    rng = np.random.default_rng(seed)
    logs, task_count = create_logs(rng, max_delay=300), 1 + seed % 3
    latest_times = [max(record["time"] for record in log) for log in logs["views"]]
    latest_times += [max(record["time"] for record in log) // 1000 for log in logs["orders"]]
    expected = compute_expected_rows(logs, GRACE, min(latest_times) - ORIGIN - GRACE)
    pipeline = run_with_faults(rng, logs, task_count)
    assert pipeline.rows == split_rows_by_task(expected, task_count)
    counts = pipeline.get_statistics().counts
    assert counts == run_with_faults(rng, logs, 2).get_statistics().counts
    assert counts.scored_unit_counts == list(map(len, expected))
    assert counts.exposures.read_count == sum(map(len, logs["views"]))
    assert counts.events[1].read_count == sum(map(len, logs["orders"]))
    assert min(counts.events[1].get_count(Category.LATE), counts.exposures.get_count(Category.LATE)) > 0


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_files_equal_the_sql_join(seed):
    rng = np.random.default_rng(seed)
    (exposures, orders), task_count = generate_events(rng), 1 + seed % 3
    latest_time = max(
        *(record["time"] for record in exposures), *(record["time"] // 1000 for record in orders)
    )
    watermark = 600 if seed % 2 else latest_time - ORIGIN - GRACE
    rows, statistics = run_files(rng, exposures, orders, task_count, to_time(600) if seed % 2 else None)
    expected = compute_expected_rows({"views": [exposures], "orders": [orders]}, math.inf, watermark)
    assert rows == split_rows_by_task(expected, task_count)
    assert statistics.watermark == to_time(watermark)


@pytest.mark.parametrize("seed", range(3))
def test_files_give_the_rows_and_counts_of_the_tasks_at_the_same_watermark(seed):
    rng = np.random.default_rng(seed)
    logs = create_logs(rng, max_delay=GRACE)
    pipeline = run_with_faults(rng, logs, 3)
    statistics = pipeline.get_statistics()
    exposures, orders = ([record for log in logs[topic] for record in log] for topic in ("views", "orders"))
    rows, file_statistics = run_files(rng, exposures, orders, 3, statistics.watermark)
    assert (rows, file_statistics.counts) == (pipeline.rows, statistics.counts)
