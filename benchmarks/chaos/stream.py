"""The input records of a chaos run, and the threads that produce them and consume the estimates."""

import json
import random
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from confluent_kafka import Producer

from tests.support import handbook
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service

PARTITION_COUNT = 12
INVALID_FRACTION = 0.001
SYNTAX_CORRUPTIONS = [
    lambda message: message[: len(message) // 2],
    lambda message: b"\xff\xfe" + message,
    lambda message: b"[" + message + b"]",
]
CORRUPTIONS = [
    *SYNTAX_CORRUPTIONS,
    lambda message: message.replace(b'"a":', b'"a":7'),
    lambda message: message.replace(b'"a":', b'"b":'),
    lambda message: message.replace(b'"y":', b'"y":3'),
    lambda message: message.replace(b'"w0":', b'"w0":"many","old":'),
]
# Each burst costs one replicated request per partition, on the cores that the workers need.
_BURST_SECONDS = 0.25
# The reserve keeps at least one record in every burst for half an hour, however long the faults take.
_RESERVED_ROW_COUNT = 7200


class Workload(ABC):
    """The ``row_count`` input records of a run. A row is a record's index in sending order.

    With ``requires_ordered_bursts``, each burst is acknowledged by every partition before the next is sent.
    """

    row_count: int
    requires_ordered_bursts = False

    @abstractmethod
    def list_topics(self, service: Service):
        """Return the names of the input topics."""

    @abstractmethod
    def configure_service(self, service: Service, client):
        """Write the configuration of ``service``, with the Kafka client properties ``client``."""

    @abstractmethod
    def iterate_records(self, service: Service):
        """Yield the topic, the partition and the value of each record, in sending order."""

    @abstractmethod
    def list_invalid_records(self, service: Service):
        """Return the set of the topic, the line in its file and the value of each corrupted record."""

    @abstractmethod
    def is_past_row(self, record, row):
        """Return whether the estimate ``record`` includes, from every partition, a record after ``row``."""

    @abstractmethod
    def wait_for_final_records(self, service: Service, timeout_seconds):
        """Wait until the published records include all input."""


@dataclass(frozen=True)
class RecordFile(Workload):
    """A JSON Lines file. Row i belongs in partition i mod 12, at offset i // 12."""

    path: Path
    row_count: int
    invalid_messages: dict[int, bytes]

    @classmethod
    def write(cls, directory, row_count, seed) -> RecordFile:
        """Write the records, with ``INVALID_FRACTION`` of them corrupted, and at least one."""
        path, rng = directory / "records.jsonl", random.Random(seed)
        invalid_messages = dict.fromkeys(
            rng.sample(range(row_count), max(1, round(row_count * INVALID_FRACTION)))
        )
        with path.open("wb") as file:
            for row, message in enumerate(handbook.generate_messages(row_count, seed=seed)):
                if row in invalid_messages:
                    invalid_messages[row] = rng.choice(CORRUPTIONS)(message)
                file.write(invalid_messages.get(row, message) + b"\n")
        return cls(path, row_count, invalid_messages)

    def __iter__(self):
        with self.path.open("rb") as file:
            yield from (line[:-1] for line in file)

    def list_topics(self, service: Service):
        return [service.input_topic]

    def configure_service(self, service: Service, client):
        service.configure(handbook.build_experiment_config(), client=client)

    def iterate_records(self, service: Service):
        return ((service.input_topic, row % PARTITION_COUNT, message) for row, message in enumerate(self))

    def list_invalid_records(self, service: Service):
        return {(service.input_topic, row, message) for row, message in self.invalid_messages.items()}

    def is_past_row(self, record, row):
        offsets = record["offsets"].values()
        return len(offsets) == PARTITION_COUNT and min(offsets) > row // PARTITION_COUNT + 1

    def wait_for_final_records(self, service: Service, timeout_seconds):
        service.wait_for_offsets(self.row_count, timeout_seconds=timeout_seconds)


class PacedProducer:
    """Produces the remaining records evenly over ``remaining_seconds``, so that input outlasts the faults."""

    def __init__(self, service: Service, records: Workload, remaining_seconds):
        self.sent_count = 0
        self.remaining_seconds = remaining_seconds
        self.stop_event = Event()
        self._service, self._records = service, records
        self._paced_row_count = records.row_count - _RESERVED_ROW_COUNT
        # With idempotence and no timeout, an outage cannot lose, duplicate or reorder the input.
        delivery_config = {
            "enable.idempotence": True,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 0,
        }
        batching_config = {"linger.ms": 100, "compression.type": "lz4", "reconnect.backoff.max.ms": 500}
        self._producer = Producer(service.topics.client_config | delivery_config | batching_config)

    def send_remaining_records(self):
        self._paced_row_count, self.remaining_seconds = self._records.row_count, _BURST_SECONDS

    def run(self):
        burst_end = 0
        for topic, partition, message in self._records.iterate_records(self._service):
            if self.sent_count >= burst_end:
                if self._records.requires_ordered_bursts:
                    self._flush_records()
                if self.stop_event.wait(_BURST_SECONDS):
                    return
                self._producer.poll(0)
                burst_end = (
                    self.sent_count
                    + (self._paced_row_count - self.sent_count) * _BURST_SECONDS / self.remaining_seconds
                )
            self._producer.produce(topic, message, partition=partition)
            self.sent_count += 1
        self._flush_records()

    def _flush_records(self):
        while self._producer.flush(1) and not self.stop_event.is_set():
            pass


class EstimateConsumer:
    """Appends each estimate record to ``arrivals``, with its monotonic arrival time."""

    def __init__(self, topics: TopicClient, topic):
        self.arrivals = []
        self.stop_event = Event()
        self._topics, self._topic = topics, topic

    def run(self):
        with self._topics.create_consumer(self._topic) as consumer:
            while not self.stop_event.is_set():
                message = consumer.poll(0.2)
                if message is not None and message.error() is None:
                    self.arrivals.append((time.monotonic(), json.loads(message.value())))

    def find_first_arrival_after(self, records: Workload, row):
        """Return the arrival time of the first estimate past ``row`` of ``records``, or ``None``."""
        arrival_times = (
            arrival_time for arrival_time, record in self.arrivals if records.is_past_row(record, row)
        )
        return next(arrival_times, None)


@contextmanager
def run_in_thread(task):
    """Run ``task`` in a thread within the context. On exit, stop the task and propagate its exception."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(task.run)
        try:
            yield task
        finally:
            task.stop_event.set()
            future.result()
