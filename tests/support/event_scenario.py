"""A deployment on raw events for fault tests, whose expected result is that of ``olos replay``."""

import json
import time
from datetime import UTC, datetime

import numpy as np
from confluent_kafka import OFFSET_END, TopicPartition

from tests.support.scenario import Scenario
from tests.support.service import index_by_key
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

TASK_COUNT = 2
_WAIT_SECONDS = 90
_EXPERIMENT = """
[[experiments]]
name = "{name}"
source = "exposures"
window = "{window}"
grace = "{grace}"
treatment = "arm"
control = "a"
arms = ["b"]
propensity = {{ a = 0.5, b = 0.5 }}
numeric = ["age"]
outcomes = [
  {{ name = "converted", type = "binary", source = "orders" }},
  {{ name = "revenue", type = "continuous", source = "orders", aggregate = "sum", field = "total" }},
]
"""
_EXACT_FIELDS = ("n", "n_pending", "estimate", "std_error")


def build_experiment(name="checkout", window="1h", grace="5m"):
    return _EXPERIMENT.format(name=name, window=window, grace=grace)


def generate_events(unit_count, start_time, duration_seconds, *, max_delay_seconds=3000, first_unit=0):
    """Return exposures and orders, each in order of time. Exposure times are in seconds, others in ms."""
    rng = np.random.default_rng(first_unit)
    exposures, orders = [], []
    for index in range(unit_count):
        unit, exposure_time = first_unit + index, start_time + duration_seconds * index / unit_count
        arm, age = "ab"[rng.integers(2)], int(rng.integers(18, 80))
        exposures.append({"user": f"u{unit}", "time": round(exposure_time, 3), "arm": arm, "age": age})
        if rng.random() < 0.5:
            order_time = round(1000 * (exposure_time + max_delay_seconds * rng.uniform(0.01, 1)))
            orders.append({"user": f"u{unit}", "time": order_time, "total": int(rng.integers(5, 90))})
    return exposures, sorted(orders, key=lambda order: order["time"])


class EventScenario(Scenario):
    """A topic of exposures and a topic of orders. ``events`` lists the valid events by source."""

    def __init__(self, topics, directory):
        super().__init__(topics, directory)
        self.repartition_topic = f"{self.group}-repartition"
        self.source_topics = {name: topics.build_topic_name(name) for name in ("exposures", "orders")}
        self.events = {name: [] for name in self.source_topics}
        self.last_start_time = 0
        self._closing_watermark = None
        self.configure()

    def configure(self, experiments=None, **options):
        sources = "".join(
            f'[[sources]]\nname = "{name}"\ntopic = "{topic}"\nunit = "user"\ntime = "time"\n'
            for name, topic in self.source_topics.items()
        )
        options = {"repartition_partitions": TASK_COUNT} | options
        super().configure(sources + (experiments or build_experiment()), **options)

    def send_events(self, source, events, *, counted=True, partitions=None):
        """Produce ``events`` in turn to ``partitions``, by default all. Replays include ``counted`` ones."""
        topic, producer = self.source_topics[source], self.create_producer(**{"enable.idempotence": True})
        partitions = partitions or self.topics.fetch_partition_ids(topic)
        for index, event in enumerate(events):
            producer.produce(topic, json.dumps(event), partition=partitions[index % len(partitions)])
            if index % 50_000 == 49_999:
                producer.flush()
        assert producer.flush(_WAIT_SECONDS) == 0
        if counted:
            self.events[source] += events
            self._closing_watermark = None

    def send_history(self, exposures, orders):
        self.send_events("exposures", exposures)
        self.send_events("orders", orders)

    def expire_topic(self, topic):
        """Delete every record of ``topic``, as retention would."""
        partitions = self.topics.fetch_partition_ids(topic)
        end_offsets = [TopicPartition(topic, partition, OFFSET_END) for partition in partitions]
        for deletion in self.topics.admin.delete_records(end_offsets).values():
            deletion.result()

    def replay_events(self, until=None):
        """Return the records of ``olos replay`` on the counted events, by record key."""
        task_count = len(self.topics.fetch_partition_ids(self.repartition_topic)) or TASK_COUNT
        arguments = ["replay", "-c", self._write_replay_config(), "--partitions", task_count, "--json"]
        until = until or self._closing_watermark
        arguments += ["--until", until.isoformat()] if until else []
        for source, events in self.events.items():
            path = self.config_path.with_name(f"{source}.jsonl")
            path.write_text("".join(json.dumps(event) + "\n" for event in events))
            arguments += ["--source", f"{source}={path}"]
        process = run_olos(*arguments)
        assert process.returncode == 0, process.stderr
        return index_by_key(map(json.loads, process.stdout.splitlines()))

    def wait_for_fresh_records(self, condition, description):
        """Return the latest records once ``condition`` holds for them, and the last worker has published."""

        def poll_records():
            self.workers[-1].assert_running()
            messages = {message.key(): message for message in self.topics.read(self.output_topic)}
            records = index_by_key(
                json.loads(message.value())
                for message in messages.values()
                if message.value() and message.timestamp()[1] >= 1000 * self.last_start_time
            )
            return records and condition(records) and records

        return wait_until(poll_records, description, timeout_seconds=_WAIT_SECONDS, poll_interval_seconds=0.3)

    def wait_for_problem(self, kind):
        """Return the message of the problem ``kind`` once a record has it."""

        def list_messages(records):
            problems = [problem for record in records.values() for problem in record["problems"]]
            return [problem["message"] for problem in problems if problem["kind"] == kind]

        return list_messages(self.wait_for_fresh_records(list_messages, f"the problem {kind}"))[0]

    def assert_equals_replay(self, until=None):
        """Wait for the unit counts of a replay, assert equal estimates, and return the records."""
        expected = self.replay_events(until)
        assert all(record["n"] for record in expected.values())

        def select_fields(records, names):
            return {key: [records.get(key, {}).get(name) for name in names] for key in expected}

        counts = select_fields(expected, ("n", "n_pending"))
        records = self.wait_for_fresh_records(
            lambda records: select_fields(records, ("n", "n_pending")) == counts, f"the unit counts {counts}"
        )
        assert select_fields(records, _EXACT_FIELDS) == select_fields(expected, _EXACT_FIELDS)
        return records

    def close_history(self):
        """Give every partition a last event with one time, so that none has to become idle."""
        end_time = round(max(event["time"] for event in self.events["exposures"])) + 4000
        for source, topic in self.source_topics.items():
            events = [
                {
                    "user": f"last-{source}-{end_time}-{partition}",
                    "time": end_time,
                    "arm": "a",
                    "age": 1,
                    "total": 1,
                }
                for partition in self.topics.fetch_partition_ids(topic)
            ]
            self.send_events(source, events)
        # By default a replay would take these few events for outliers, and end at a lower watermark.
        self._closing_watermark = datetime.fromtimestamp(end_time, UTC) - self.settings.experiments[0].grace
        return end_time

    def _write_replay_config(self):
        """Return the path of the configuration less any experiments on rows, which come last."""
        path = self.config_path.with_name("replay.toml")
        path.write_text(self.config_path.read_text().partition("# rows")[0])
        return path


def get_past_time(day_count):
    return round(time.time()) - day_count * 86_400
