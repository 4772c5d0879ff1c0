"""One deployment of olos: its configuration file, its topics and its workers."""

import json
import os
from typing import Self

from confluent_kafka import ConsumerGroupTopicPartitions

from tests.support.kafka.topics import TopicClient
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.workers import Worker, run_olos

# The minimum session timeout that brokers allow, so that a killed worker's partitions move quickly.
PROTOCOLS = {
    "classic": {"group.protocol": "classic", "session.timeout.ms": 6000, "heartbeat.interval.ms": 500},
    "consumer": {"group.protocol": "consumer"},
}


def get_record_key(record):
    return record["experiment"], record["outcome"], record["arm"], record["segment"]


def index_by_key(records):
    return {get_record_key(record): record for record in records}


def get_reproducible_fields(record):
    """Return the fields of ``record`` that depend only on the rows, and so must be bit-identical."""
    run_dependent_fields = {
        "group",
        "time",
        "recent",
        "drift",
        "since_change",
        "decision_interval",
        "verdict",
        "problems",
    }
    return {field: value for field, value in record.items() if field not in run_dependent_fields}


def get_reproducible_fields_by_key(records):
    return {key: get_reproducible_fields(record) for key, record in records.items()}


def _format_toml_table(name, values):
    return f"[{name}]\n" + "".join(f'"{key}" = {json.dumps(value)}\n' for key, value in values.items())


class Service:
    """A deployment whose files are in ``directory``. As a context manager, kills its workers on exit."""

    def __init__(self, topics: TopicClient, directory):
        self.topics = topics
        self.config_path = directory / "olos.toml"
        self.group = topics.build_topic_name("olos")
        self.input_topic = topics.build_topic_name("observations")
        self.output_topic = topics.build_topic_name("estimates")
        self.state_topic = f"{self.group}-state"
        self.dead_letter_topic = f"{self.group}-dead-letters"
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def configure(self, experiments, *, client=PROTOCOLS["consumer"], **kafka):
        """Write the configuration: ``experiments`` is TOML text, and ``kafka`` has the keys of [kafka]."""
        resource_names = {
            "group": self.group,
            "input_topic": self.input_topic,
            "output_topic": self.output_topic,
        }
        kafka = {"bootstrap_servers": self.topics.address, **resource_names, **kafka}
        self.config_path.write_text(
            _format_toml_table("kafka", kafka) + _format_toml_table("kafka.client", client) + experiments
        )

    def start(self, **environment) -> Worker:
        """Start and return a worker, with the additional environment variables ``environment``."""
        log_path = self.config_path.with_name(f"worker-{len(self.workers)}.log")
        self.workers.append(Worker(self.config_path, log_path, os.environ | environment))
        return self.workers[-1]

    def start_balanced(self, worker_count):
        """Start ``worker_count`` workers, and return them once each has restored equally many partitions."""
        workers = [self.start() for _ in range(worker_count)]
        expected_count = len(self.topics.fetch_partition_ids(self.input_topic)) / worker_count

        def has_expected_count(worker: Worker):
            return [
                sample.value for sample in worker.wait_until_ready().fetch_samples("olos_partitions_assigned")
            ] == [expected_count]

        wait_until(
            lambda: all(map(has_expected_count, workers)), "a balanced assignment", poll_interval_seconds=0.3
        )
        return workers

    def read_published_records(self):
        """Return every estimate record on the output topic."""
        messages = self.topics.read(self.output_topic)
        return [json.loads(message.value()) for message in messages if message.value() is not None]

    def read_latest_records(self):
        """Return the last record of each key without a tombstone, by record key."""
        values = {message.key(): message.value() for message in self.topics.read(self.output_topic)}
        return index_by_key(json.loads(value) for value in values.values() if value is not None)

    def wait_for_records(self, condition, description, *, timeout_seconds=TIMEOUT_SECONDS):
        """Return the latest records once ``condition`` holds for all of them."""

        def poll_records():
            latest = self.read_latest_records()
            return all(map(condition, latest.values())) and latest

        return wait_until(
            poll_records, description, timeout_seconds=timeout_seconds, poll_interval_seconds=0.3
        )

    def wait_for_offsets(self, offset_sum, *, timeout_seconds=TIMEOUT_SECONDS):
        """Return the latest records once the offsets of each sum to ``offset_sum``."""

        def has_total(record):
            return sum(record["offsets"].values()) == offset_sum

        return self.wait_for_records(
            has_total, f"offsets to reach {offset_sum}", timeout_seconds=timeout_seconds
        )

    def fetch_committed_offsets(self):
        """Return the group's committed offsets by partition. Each is the offset of a stored checkpoint."""
        request = self.topics.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.group)])
        return {
            topic_partition.partition: topic_partition.offset
            for topic_partition in request[self.group].result().topic_partitions
        }

    def format_logs(self):
        return "\n".join(f"--- worker {index}\n{worker.log}" for index, worker in enumerate(self.workers))

    def replay_file(self, data_path, partition_count):
        """Return the records of ``olos replay`` on ``data_path`` with this configuration, by record key."""
        process = run_olos(
            "replay", data_path, "-c", self.config_path, "--partitions", partition_count, "--json"
        )
        assert process.returncode == 0, process.stderr
        return index_by_key(map(json.loads, process.stdout.splitlines()))

    def assert_agrees_with_replay(self, data_path, offset_sum):
        """Wait until the offsets sum to ``offset_sum``, and compare with a replay of ``data_path``."""
        replayed = self.replay_file(data_path, len(self.topics.fetch_partition_ids(self.input_topic)))
        # A report consists of several records, and a read may see only some of them.
        wait_until(lambda: self.read_latest_records().keys() >= replayed.keys(), "every record of a report")
        assert get_reproducible_fields_by_key(
            self.wait_for_offsets(offset_sum)
        ) == get_reproducible_fields_by_key(replayed)
        return replayed
