"""`make soak`: one worker with a permanent backlog, whose memory and state topic must stay bounded."""

import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import typer
from confluent_kafka import Producer, TopicPartition

from benchmarks.speed.measure import print_table
from tests.support import handbook
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service

PARTITION_COUNT = 6
BURST_SIZE = 20_000
MAX_LAG = 3_000_000
SAMPLE_INTERVAL_SECONDS = 2
DRAIN_TIMEOUT_SECONDS = 600
STAGE_COUNT = 5
METRIC_NAMES = [
    "olos_messages_total",
    "process_cpu_seconds_total",
    "process_resident_memory_bytes",
    "process_open_fds",
]
MAX_MEMORY_GROWTH = 1.05
# Compaction is periodic, so peaks vary. An uncompacted topic would reach 1.67 times its middle size.
MAX_STATE_GROWTH = 1.25


class ResourceSample(NamedTuple):
    consumed_count: float
    lag: float
    cpu_seconds: float
    memory_bytes: float
    open_file_count: float
    state_bytes: int


def main(minutes: float = 15):
    """Exits with 1 if a record is lost, or the last stage uses more memory or storage than the middle one."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster() as cluster,
        Service(TopicClient(cluster.get_bootstrap_servers()), Path(directory)) as service,
    ):
        service.topics.create(service.input_topic, PARTITION_COUNT, {"segment.bytes": 64 << 20})
        service.configure(handbook.build_experiment_config(), client={})
        soak = SoakTest(cluster, service)
        stages = [soak.run_stage(minutes * 60 / STAGE_COUNT) for _ in range(STAGE_COUNT)]
        _print_stages(stages, minutes)
        (final_record,) = service.wait_for_offsets(
            soak.sent_count, timeout_seconds=DRAIN_TIMEOUT_SECONDS
        ).values()
    middle, last = _compute_peaks(stages[STAGE_COUNT // 2]), _compute_peaks(stages[-1])
    checks = {
        f"n = {final_record['n']:,} of {soak.sent_count:,} sent": final_record["n"] == soak.sent_count,
        "memory is bounded": last.memory_bytes <= MAX_MEMORY_GROWTH * middle.memory_bytes,
        "the state topic is bounded": last.state_bytes <= MAX_STATE_GROWTH * middle.state_bytes,
    }
    for invariant, has_passed in checks.items():
        print("pass" if has_passed else "FAIL", invariant)
    raise typer.Exit(0 if all(checks.values()) else 1)


class SoakTest:
    def __init__(self, cluster: Cluster, service: Service):
        self.sent_count = 0
        self._service, self._data_directory = service, cluster.brokers[0].data_directory
        self._worker = service.start().wait_until_ready()
        options = {"enable.idempotence": True, "queue.buffering.max.messages": 0, "linger.ms": 50}
        self._producer = Producer(service.topics.client_config | options)
        # Simulating rows is slower than consuming them, so a fixed pool is sent repeatedly.
        pool = [
            [{"value": message} for message in handbook.generate_messages(BURST_SIZE, seed=seed)]
            for seed in range(49)
        ]
        self._bursts = zip(cycle(pool), cycle(range(PARTITION_COUNT)))

    def run_stage(self, seconds):
        """Keep the worker's lag near ``MAX_LAG`` for ``seconds``, and return the resource samples."""
        samples, deadline = [self._sample_resources()], time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._send_until(samples[-1].consumed_count + MAX_LAG, time.monotonic() + SAMPLE_INTERVAL_SECONDS)
            self._delete_checkpointed_input()
            samples.append(self._sample_resources())
        self._producer.flush()
        return samples

    def _send_until(self, max_sent_count, deadline):
        while time.monotonic() < deadline:
            should_send = self.sent_count < max_sent_count and len(self._producer) < 10 * BURST_SIZE
            if should_send:
                burst, partition = next(self._bursts)
                self.sent_count += self._producer.produce_batch(self._service.input_topic, burst, partition)
            self._producer.poll(0 if should_send else 0.01)

    def _delete_checkpointed_input(self):
        topic = self._service.input_topic
        if checkpointed_offsets := [
            TopicPartition(topic, *position) for position in self._service.fetch_committed_offsets().items()
        ]:
            for deletion in self._service.topics.admin.delete_records(checkpointed_offsets).values():
                deletion.result()

    def _sample_resources(self):
        self._worker.assert_running()
        consumed_count, cpu_seconds, memory_bytes, open_file_count = (
            self._worker.fetch_samples(name)[0].value for name in METRIC_NAMES
        )
        return ResourceSample(
            consumed_count,
            self.sent_count - consumed_count,
            cpu_seconds,
            memory_bytes,
            open_file_count,
            self._measure_state_bytes(),
        )

    def _measure_state_bytes(self):
        return sum(map(_get_segment_size, self._data_directory.glob(f"{self._service.state_topic}-*/*.log")))


def _get_segment_size(segment):
    try:
        return segment.stat().st_size
    # Compaction may delete a segment after it was listed.
    except FileNotFoundError:
        return 0


def _compute_peaks(samples):
    return ResourceSample(*map(max, zip(*samples, strict=True)))


def _print_stages(stages, minutes):
    columns = [
        "Minute",
        "Messages read",
        "Minimum lag",
        "CPU µs a message",
        "Memory MB",
        "Files",
        "State MB",
    ]
    rows = []
    for stage_number, samples in enumerate(stages, 1):
        first, peaks = samples[0], _compute_peaks(samples)
        cpu_seconds = peaks.cpu_seconds - first.cpu_seconds
        rows.append(
            (
                f"{minutes * stage_number / STAGE_COUNT:g}",
                f"{peaks.consumed_count:,.0f}",
                f"{min(sample.lag for sample in samples[1:]):,.0f}",
                f"{cpu_seconds / (peaks.consumed_count - first.consumed_count) * 1e6:.2f}",
                f"{peaks.memory_bytes / 1e6:.0f}",
                f"{peaks.open_file_count:.0f}",
                f"{peaks.state_bytes / 1e6:.1f}",
            )
        )
    print_table("Peaks in each stage of the soak", columns, rows)


typer.run(main)
