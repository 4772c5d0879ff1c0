"""A small deployment for fault tests, with the expected result of a fault-free run."""

import json
import time
from collections import defaultdict

import numpy as np
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from consumer.config import load_settings
from consumer.decoding import Decoder
from consumer.processing.processor import RecordProcessor
from consumer.reporting.reporter import Reporter
from tests.support import handbook
from tests.support.kafka.topics import TopicClient
from tests.support.service import PROTOCOLS, Service, get_record_key
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.workers import Worker

EXPERIMENT = handbook.build_experiment_config(covariate_count=4)
# With these settings a fetch returns one batch and takes 100 ms, regardless of the machine's speed.
SLOW_FETCH_CONFIG = PROTOCOLS["consumer"] | {
    "max.partition.fetch.bytes": 1000,
    "fetch.min.bytes": 10_000_000,
    "fetch.wait.max.ms": 100,
}


def get_exact_fields(record):
    """Return the fields of ``record`` that must be bit-identical to those of a fault-free run."""
    return record["n"], record["estimate"], record["std_error"]


class Scenario(Service):
    """A deployment that tracks its input: ``counted_messages`` lists the valid input by partition."""

    def __init__(self, topics: TopicClient, directory):
        super().__init__(topics, directory)
        self.counted_messages = defaultdict(list)
        self._messages = handbook.generate_messages(10**7, EXPERIMENT)

    def configure(self, experiments=EXPERIMENT, **options):
        super().configure(experiments, **{"publish_seconds": 0.2, "checkpoint_seconds": 0.3} | options)

    @property
    def settings(self):
        return load_settings(self.config_path)

    def generate_messages(self, count):
        """Return the next ``count`` valid messages."""
        return [next(self._messages) for _ in range(count)]

    def create_producer(self, **properties):
        return Producer(self.topics.client_config | {"max.in.flight": 1} | properties)

    def create_transactional_producer(self):
        """Return a transactional producer with the longest transaction timeout that the broker allows."""
        producer = self.create_producer(**{"transactional.id": self.group, "transaction.timeout.ms": 900_000})
        producer.init_transactions()
        return producer

    def send(self, values, *, counted=True, producer=None, partition_count=None, **options):
        """Produce ``values`` round-robin to the input topic. An integer means that many valid messages.

        Unless ``counted`` is false, the values are added to the expected result. ``partition_count``
        restricts them to the first partitions.
        """
        producer = self.create_producer() if producer is None else producer
        partition_count = partition_count or len(self.topics.fetch_partition_ids(self.input_topic))
        for index, value in enumerate(self.generate_messages(values) if isinstance(values, int) else values):
            producer.produce(self.input_topic, value, partition=index % partition_count, **options)
            if counted:
                self.counted_messages[index % partition_count].append(value)
        assert producer.flush(TIMEOUT_SECONDS) == 0

    def compute_expected_results(self):
        """Return the expected result by record key, computed in one batch without Kafka."""
        settings = self.settings
        pipeline, reporter = RecordProcessor(settings), Reporter(settings, is_live=False)
        for partition, values in self.counted_messages.items():
            for experiment in settings.experiments:
                pipeline.open_task(experiment.name, partition)
            decoded = Decoder(settings).decode(values)
            pipeline.process_batch(decoded, np.full(len(values), partition), np.arange(len(values)))
        for state in pipeline.tasks.values():
            reporter.add_summary(state.get_summary(), 0)
        return {
            record.key: get_exact_fields(vars(record))
            for record in reporter.build_report(0, list(self.counted_messages)).records
        }

    def assert_exact_results(self):
        """Wait for records published since the last worker started, and assert that they are as expected."""
        expected = self.compute_expected_results()

        def poll_complete_records():
            self.workers[-1].assert_running()
            messages = {message.key(): message for message in self.topics.read(self.output_topic)}
            live_messages = [message for message in messages.values() if message.value()]
            records = [json.loads(message.value()) for message in live_messages]
            counts = {get_record_key(record): record["n"] for record in records}
            is_fresh = all(message.timestamp()[1] >= 1000 * self.last_start_time for message in live_messages)
            return is_fresh and counts == {key: n for key, (n, *_) in expected.items()} and records

        self.workers[-1].wait_until_ready()
        records = wait_until(poll_complete_records, "every row to be published")
        assert {get_record_key(record): get_exact_fields(record) for record in records} == expected
        return records

    def start(self, **environment) -> Worker:
        self.last_start_time = time.time()
        return super().start(**environment)

    def send_and_process(self, row_count=1000):
        """Send messages, run a worker until it has counted them, stop the worker, and return the records."""
        self.send(row_count)
        worker = self.start()
        records = self.assert_exact_results()
        assert worker.stop() == 0
        return records

    def expect_startup_failure(self, exit_status=1):
        """Start a worker, assert that it exits with ``status`` and no traceback, and return its last line."""
        worker = self.start()
        assert worker.wait() == exit_status, worker.log
        assert "Traceback" not in worker.log
        return worker.log.splitlines()[-1]

    def expire_input(self):
        """Delete every record of the input, as retention would."""
        partitions = self.topics.fetch_partition_ids(self.input_topic)
        end_offsets = [TopicPartition(self.input_topic, partition, OFFSET_END) for partition in partitions]
        for deletion in self.topics.admin.delete_records(end_offsets).values():
            deletion.result()

    def alter_topic_config(self, topic, settings):
        """Set the configuration entries ``settings`` on ``topic``."""
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        self.topics.admin.incremental_alter_configs([resource])[resource].result()

    def read_checkpoint_chunks(self):
        """Return the checkpoint messages of the state topic that no tombstone has deleted."""
        messages = {message.key(): message for message in self.topics.read(self.state_topic)}
        return [message for key, message in messages.items() if b'"checkpoint"' in key and message.value()]

    def write_state(self, records):
        """Produce ``records``, which are (key, value) pairs, to the last partition of the state topic."""
        producer, partition = self.create_producer(), self.topics.fetch_partition_ids(self.state_topic)[-1]
        for key, value in records:
            producer.produce(self.state_topic, value, key, partition)
        assert producer.flush(TIMEOUT_SECONDS) == 0


def get_metric_total(worker: Worker, name):
    """Return the sum of the samples of the metric ``name`` on ``worker``."""
    return sum(sample.value for sample in worker.fetch_samples(name))


def wait_for_log(worker: Worker, text):
    wait_until(lambda: worker.assert_running() or text in worker.log, f"the log to say {text!r}")
