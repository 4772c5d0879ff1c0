"""A worker without lag: CPU use when idle and at a steady rate, HTTP latency, and restart time."""

import tempfile
import time
import timeit
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.speed.latency import ROWS_PER_SECOND, send_paced
from benchmarks.speed.measure import print_table
from benchmarks.speed.scaling import build_filtered_experiments
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service
from tests.support.waiting import wait_until
from tests.support.workers import Worker

WARM_UP_ROW_COUNT = 2_000_000
DURATION_SECONDS = 20
DEPLOYMENTS = {
    "10 covariates": (handbook.build_experiment_config(), 6, {}),
    "100 covariates": (handbook.build_experiment_config(100), 6, {}),
    "96 partitions": (handbook.build_experiment_config(), 96, {}),
    "50 experiments": (build_filtered_experiments(50), 6, {}),
    "The same, published every 10 s": (build_filtered_experiments(50), 6, {"publish_seconds": 10}),
}


def main(scale, repeat_count):
    with provide_kafka_address() as address:
        rows = [
            (name, *_measure_deployment(address, *deployment, scale, repeat_count))
            for name, deployment in DEPLOYMENTS.items()
        ]
    print_table(
        f"After {WARM_UP_ROW_COUNT * scale:,.0f} messages. Steady is {ROWS_PER_SECOND:,} a second",
        ["Deployment", "Steady CPU", "Idle CPU", "Memory MB", "Scrape ms", "Status page ms", "Restart s"],
        rows,
    )


def _measure_deployment(address, experiments, partition_count, kafka_settings, scale, repeat_count):
    warm_up_count, steady_count = (
        int(WARM_UP_ROW_COUNT * scale),
        int(ROWS_PER_SECOND * DURATION_SECONDS * scale),
    )
    messages = handbook.generate_messages(warm_up_count + steady_count, experiments)
    with (
        tempfile.TemporaryDirectory() as directory,
        TopicClient(address) as topics,
        Service(topics, Path(directory)) as service,
    ):
        topics.create(service.input_topic, partition_count)
        topics.send(service.input_topic, islice(messages, warm_up_count))
        service.configure(experiments, **kafka_settings)
        worker = service.start().wait_until_ready()
        service.wait_for_offsets(warm_up_count)
        steady_utilization = _measure_cpu_utilization(
            worker, partial(send_paced, topics, service.input_topic, list(messages))
        )
        service.wait_for_offsets(warm_up_count + steady_count)
        idle_utilization = _measure_cpu_utilization(worker, partial(time.sleep, DURATION_SECONDS * scale))
        megabytes = _get_metric_value(worker, "process_resident_memory_bytes") / 1e6
        page_seconds = [
            median(timeit.repeat(partial(worker.fetch_text, path), number=1, repeat=3 * repeat_count))
            for path in ("/metrics", "/")
        ]
        assert worker.stop() == 0, service.format_logs()
        restart_seconds = timeit.timeit(partial(_start_and_wait_for_estimate, service), number=1)
    milliseconds = [f"{seconds * 1000:.0f}" for seconds in page_seconds]
    return (
        f"{steady_utilization:.1%}",
        f"{idle_utilization:.1%}",
        f"{megabytes:.0f}",
        *milliseconds,
        f"{restart_seconds:.1f}",
    )


def _measure_cpu_utilization(worker: Worker, action):
    """Return the fraction of one core that ``worker`` uses while ``action`` runs."""
    start_cpu_seconds = _get_metric_value(worker, "process_cpu_seconds_total")
    seconds = timeit.timeit(action, number=1)
    return (_get_metric_value(worker, "process_cpu_seconds_total") - start_cpu_seconds) / seconds


def _get_metric_value(worker: Worker, name):
    return worker.fetch_samples(name)[0].value


def _start_and_wait_for_estimate(service: Service):
    worker = service.start()
    wait_until(lambda: worker.fetch_samples("olos_effect"), "a restored estimate", poll_interval_seconds=0.05)
