"""Event logs for tests of the join: a configuration, an in-memory pipeline and an independent SQL join."""

import json
import math
import sqlite3
from collections import defaultdict

import numpy as np

from consumer.config import Settings
from consumer.decoding.timestamps import SECOND
from consumer.decoding.unit_hashing import hash_unit_ids
from consumer.join.frames import decode_frame
from consumer.join.plan import create_join_plans
from consumer.join.repartition import Repartitioner
from consumer.join.statistics import merge_statistics
from consumer.join.task import JoinTask

# Test times are seconds after this epoch second, 2026-01-01T00:00:00Z.
ORIGIN = 1_767_225_600
HOUR, DAY = 3600, 86_400
SOURCES = [
    {"name": "exposures", "topic": "views", "unit": "user", "time": "time"},
    {"name": "orders", "topic": "orders", "unit": "customer.id", "time": "time", "id": "order"},
]
EXPERIMENT = {
    "name": "checkout",
    "source": "exposures",
    "window": "1h",
    "grace": "5m",
    "treatment": "arm",
    "control": "a",
    "arms": ["b"],
    "outcomes": [{"name": "converted", "type": "binary", "source": "orders"}],
}


def create_settings(sources=SOURCES, **experiment_keys):
    experiment = {key: value for key, value in (EXPERIMENT | experiment_keys).items() if value is not None}
    return Settings.model_validate({"sources": sources, "experiments": [experiment]})


def to_time(seconds):
    """Return the join's time for ``seconds`` after ORIGIN."""
    return round((ORIGIN + seconds) * SECOND)


def create_exposure(user, seconds, arm="a", **fields):
    return {"user": user, "time": ORIGIN + seconds, "arm": arm, **fields}


def create_order(user, seconds, **fields):
    return {"customer": {"id": user}, "time": (ORIGIN + seconds) * 1000, **fields}


def encode_records(records):
    return [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]


def flatten_rows(scored):
    """Return (time, unit hash, arm, covariates, outcomes) for each row, with None for NaN."""
    rows = scored.rows
    covariates, outcomes = (
        [tuple(None if math.isnan(value) else value for value in row) for row in matrix.tolist()]
        for matrix in (rows.covariates, rows.outcomes)
    )
    keys = (scored.times.tolist(), scored.unit_hashes.tolist(), rows.treatment.tolist())
    return list(zip(*keys, covariates, outcomes, strict=True))


class JoinPipeline:
    """Source topics, their repartitioners and the tasks of one experiment, on a simulated clock."""

    def __init__(self, settings, partition_counts, task_count=1, clock=400 * DAY):
        self.plan = create_join_plans(settings)[0]
        self.name = self.plan.experiment.name
        self.clock = clock
        self.logs = {topic: [[] for _ in range(count)] for topic, count in partition_counts.items()}
        self.repartitioners = {
            topic: Repartitioner(settings, [self.plan], topic, task_count) for topic in self.logs
        }
        for topic, count in partition_counts.items():
            for partition in range(count):
                self.repartitioners[topic].open_partition(self.name, partition, 0)
        self.tasks = [JoinTask(self.plan) for _ in range(task_count)]
        self.rows = defaultdict(list)
        self.rejects = []
        self._segments = [{} for _ in range(task_count)]

    def produce(self, topic, records, partition=None):
        """Append ``records`` to ``partition``, or to all partitions in turn, stamped with the clock."""
        logs = self.logs[topic]
        for index, value in enumerate(encode_records(records)):
            logs[index % len(logs) if partition is None else partition].append(
                (value, to_time(self.clock) // 1000)
            )

    def add_partition(self, topic):
        self.repartitioners[topic].open_partition(self.name, len(self.logs[topic]), 0)
        self.logs[topic].append([])

    def poll(self, topic, limits=None):
        """Read up to ``limits[partition]`` records of each partition, by default all, as one batch."""
        repartitioner = self.repartitioners[topic]
        records = [
            (value, partition, offset, timestamp)
            for (_, partition), start in repartitioner.get_offsets().items()
            for offset, (value, timestamp) in enumerate(
                self.logs[topic][partition][start : None if limits is None else start + limits[partition]],
                start,
            )
        ]
        if records:
            values, *columns = zip(*sorted(records, key=lambda record: record[2]), strict=True)
            self.rejects += repartitioner.add_records(values, *map(np.array, columns), to_time(self.clock))

    def flush(self, topic, *, reports_end=True):
        end_offsets = dict(enumerate(map(len, self.logs[topic]))) if reports_end else {}
        return self.repartitioners[topic].flush(to_time(self.clock), len(self.logs[topic]), end_offsets)

    def deliver(self, frames):
        for frame in frames:
            self.tasks[frame.task].add_frame(decode_frame(frame.value))

    def release_rows(self):
        for task_index, task in enumerate(self.tasks):
            for scored in task.release_rows():
                self.rows[task_index, scored.window_index] += flatten_rows(scored)

    def run(self, seconds=0, step=1):
        """Process everything now, and again after every ``step`` until ``seconds`` have passed."""
        for increment in [0] + [step] * (seconds // step):
            self.clock += increment
            # A worker sends a heartbeat every second. Two rounds let each topic see the other's latest one.
            for topic in [*self.logs] * 2:
                self.poll(topic)
                self.deliver(self.flush(topic))
            self.release_rows()

    def restore_task(self, task_index):
        """Replace a task with the result of restoring its checkpoint, and delete unreferenced segments."""
        checkpoint = self.tasks[task_index].create_checkpoint()
        stored = self._segments[task_index] | checkpoint.new_segments
        self._segments[task_index] = {name: stored[name] for name in checkpoint.segment_names}
        self.tasks[task_index] = JoinTask.restore(
            self.plan, checkpoint.manifest, self._segments[task_index].__getitem__
        )

    def get_statistics(self):
        return merge_statistics([task.get_statistics() for task in self.tasks])

    def list_outcomes(self, window_index=0):
        """Return the outcomes of all tasks' rows of one window, in order of (time, unit hash)."""
        rows = [row for (_, index), rows in self.rows.items() if index == window_index for row in rows]
        return [row[4] for row in sorted(rows)]


def join_with_sql(exposure_logs, order_logs, *, grace, windows, lookback, start, watermark):
    """Return each window's rows for the configuration of test_equivalence.py, in plain SQL.

    The logs are lists of partitions. Durations and ``watermark`` are in seconds. ``grace`` is infinite for
    files, in which no event is late.
    """
    database = sqlite3.connect(":memory:")
    database.create_aggregate("ordered_sum", 2, _OrderedSum)
    database.execute("CREATE TABLE raw_exposures (part, position, unit TEXT, time, arm, age)")
    database.execute("CREATE TABLE raw_orders (part, position, unit TEXT, time, id, total REAL, kind)")
    for partition, log in enumerate(exposure_logs):
        records = [(record["user"], record["time"] - ORIGIN, record["arm"], record["age"]) for record in log]
        rows = [(partition, offset, *record) for offset, record in enumerate(records)]
        database.executemany("INSERT INTO raw_exposures VALUES (?, ?, ?, ?, ?, ?)", rows)
    for partition, log in enumerate(order_logs):
        records = [
            (
                record["customer"]["id"],
                record["time"] // 1000 - ORIGIN,
                record["order"],
                record["total"],
                record["kind"],
            )
            for record in log
        ]
        rows = [(partition, offset, *record) for offset, record in enumerate(records)]
        database.executemany("INSERT INTO raw_orders VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    parameters = {
        "grace": grace,
        "shortest": min(windows),
        "lookback": lookback,
        "start": start,
        "final": watermark,
    }
    results = []
    for window in windows:
        rows = database.execute(_JOIN_QUERY, parameters | {"window": window}).fetchall()
        hashes = hash_unit_ids([row[0] for row in rows]).tolist()
        results.append(
            sorted(
                (to_time(row[1]), unit, "ab".index(row[2]), row[3:5], row[5:])
                for row, unit in zip(rows, hashes, strict=True)
            )
        )
    database.close()
    return results


class _OrderedSum:
    """SQLite's own sum is compensated. This one adds from left to right in order of (time, value)."""

    def __init__(self):
        self._pairs = []

    def step(self, time, value):
        if value is not None:
            self._pairs.append((time, value))

    def finalize(self):
        total = 0.0
        for _, value in sorted(self._pairs):
            total += value
        return total


_JOIN_QUERY = """
WITH exposures AS (
  SELECT *, MAX(time) OVER (PARTITION BY part ORDER BY position) - :grace AS watermark FROM raw_exposures
), orders AS (
  SELECT *, MAX(time) OVER (PARTITION BY part ORDER BY position) - :grace AS watermark FROM raw_orders
), units AS (
  SELECT unit, MIN(time) AS time, arm, age FROM exposures
  WHERE unit IS NOT NULL AND time >= :start AND watermark < time + :shortest GROUP BY unit
), distinct_orders AS (
  SELECT unit, time, total, kind, MIN(watermark) AS watermark FROM orders
  GROUP BY unit, COALESCE(id, part || ':' || position)
), past AS MATERIALIZED (
  SELECT o.* FROM distinct_orders o JOIN units u USING (unit)
  WHERE o.time >= u.time - :lookback AND o.time < u.time AND o.watermark < u.time + :shortest
), later AS MATERIALIZED (
  SELECT o.* FROM distinct_orders o JOIN units u USING (unit)
  WHERE o.time >= u.time AND o.time < u.time + :window AND o.watermark < u.time + :window
)
SELECT u.unit, u.time, u.arm,
  COALESCE((SELECT ordered_sum(time, total) FROM past WHERE unit = u.unit), 0), u.age,
  COUNT(o.unit) > 0, COUNT(o.unit), COUNT(o.unit) FILTER (WHERE o.kind = 'gift'),
  COALESCE(ordered_sum(o.time, o.total), 0), ordered_sum(o.time, o.total) / COUNT(o.total),
  MIN(o.total), MAX(o.total),
  (SELECT total FROM later WHERE unit = u.unit AND total IS NOT NULL ORDER BY time, total LIMIT 1),
  (SELECT total FROM later WHERE unit = u.unit AND total IS NOT NULL ORDER BY time DESC, total DESC LIMIT 1)
FROM units u LEFT JOIN later o USING (unit) WHERE u.time + :window <= :final GROUP BY u.unit
"""
