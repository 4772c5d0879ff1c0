"""End-to-end latency, from producing a record to consuming an estimate that includes the record."""

import tempfile
import time
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.chaos.stream import EstimateConsumer, run_in_thread
from benchmarks.speed.measure import print_table
from consumer.demo.traffic import limit_rate
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service
from tests.support.waiting import wait_until

ROWS_PER_SECOND = 20_000
DURATION_SECONDS = 20
PARTITION_COUNT = 6
PUBLISH_SECONDS = 1.0
WORKER_COUNTS = (1, 2)


def main(scale, repeat_count):
    messages = list(handbook.generate_messages(int(ROWS_PER_SECOND * DURATION_SECONDS * scale)))
    with provide_kafka_address() as address:
        latencies_by_worker_count = {
            worker_count: np.concatenate(
                [_measure_latencies(address, messages, worker_count) for _ in range(repeat_count)]
            )
            for worker_count in WORKER_COUNTS
        }
    print_table(
        f"{ROWS_PER_SECOND:,} messages a second, published every {PUBLISH_SECONDS:g} s",
        ["Workers", "p50 s", "p99 s"],
        [
            (worker_count, *(f"{percentile:.2f}" for percentile in np.percentile(latencies, [50, 99])))
            for worker_count, latencies in latencies_by_worker_count.items()
        ],
    )
    for worker_count, latencies in latencies_by_worker_count.items():
        yield (
            f"p99 within the interval + 250 ms, {worker_count} worker(s)",
            np.percentile(latencies, 99) <= PUBLISH_SECONDS + 0.25,
        )


def _measure_latencies(address, messages, worker_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        TopicClient(address) as topics,
        Service(topics, Path(directory)) as service,
    ):
        topics.create(service.input_topic, PARTITION_COUNT)
        service.configure(handbook.build_experiment_config(), client={}, publish_seconds=PUBLISH_SECONDS)
        service.start_balanced(worker_count)
        with run_in_thread(EstimateConsumer(topics, service.output_topic)) as estimate_consumer:
            wait_until(lambda: estimate_consumer.arrivals, "a first record")
            send_times = send_paced(topics, service.input_topic, messages)
            wait_until(lambda: estimate_consumer.arrivals[-1][1]["n"] == len(messages), "all rows")
    arrival_times = np.array([arrival_time for arrival_time, _ in estimate_consumer.arrivals])
    latencies = []
    for partition in range(PARTITION_COUNT):
        partition_send_times = send_times[partition::PARTITION_COUNT]
        offsets = [record["offsets"].get(str(partition), 0) for _, record in estimate_consumer.arrivals]
        latencies.append(
            arrival_times[np.searchsorted(offsets, np.arange(len(partition_send_times)), side="right")]
            - partition_send_times
        )
    return np.concatenate(latencies)


def send_paced(topics: TopicClient, topic, messages):
    """Produce ``messages`` round-robin at ``ROWS_PER_SECOND``, and return each monotonic send time."""
    send_times, partition_count = [], len(topics.fetch_partition_ids(topic))
    with Producer(topics.client_config) as producer:
        producer.list_topics(topic)
        for row, message in enumerate(limit_rate(messages, ROWS_PER_SECOND)):
            send_times.append(time.monotonic())
            producer.produce(topic, message, partition=row % partition_count)
            if row % 1000 == 0:
                producer.poll(0)
    return np.array(send_times)
