"""One chaos run, under one group protocol."""

import random
import time
from typing import NamedTuple

from benchmarks.chaos.faults import FaultInjector
from benchmarks.chaos.stream import (
    PARTITION_COUNT,
    EstimateConsumer,
    PacedProducer,
    Workload,
    run_in_thread,
)
from tests.support.kafka.cluster import Cluster
from tests.support.service import PROTOCOLS, Service
from tests.support.waiting import wait_until

SECONDS_PER_FAULT = 10
RECOVERY_TIMEOUT_SECONDS = 120


class InjectedFault(NamedTuple):
    kind: str
    start_time: float
    end_time: float
    sent_count: int
    is_awaited: bool


class Recovery(NamedTuple):
    """The time until an estimate includes, from every partition, a record sent after the fault began."""

    kind: str
    seconds_from_start: float
    seconds_from_end: float


def run_trial(cluster: Cluster, service: Service, records: Workload, protocol, fault_count, seed):
    """Produce ``records`` under ``fault_count`` faults, await the final estimate, and return recoveries."""
    rng = random.Random(f"{protocol} {seed}")
    # Small segments are flushed as they close, which keeps a crashed broker's recovery short.
    for topic in records.list_topics(service):
        service.topics.create(topic, PARTITION_COUNT, {"segment.bytes": 4 << 20})
    records.configure_service(service, PROTOCOLS[protocol])
    injector = FaultInjector(cluster, service, rng)
    producer = PacedProducer(service, records, (fault_count + 2) * SECONDS_PER_FAULT)
    estimate_consumer = EstimateConsumer(service.topics, service.output_topic)

    def wait_for_fresh_estimate(row):
        def poll_recovery_time():
            for worker in injector.workers:
                worker.assert_running()
            return estimate_consumer.find_first_arrival_after(records, row)

        wait_until(poll_recovery_time, "a fresh estimate", timeout_seconds=RECOVERY_TIMEOUT_SECONDS)

    injected_faults = []
    with run_in_thread(producer), run_in_thread(estimate_consumer):
        wait_for_fresh_estimate(0)
        for fault_index, fault in enumerate(injector.draw_schedule(fault_count)):
            producer.remaining_seconds = (fault_count - fault_index + 2) * SECONDS_PER_FAULT
            start_time = time.monotonic()
            print(f"{time.strftime('%X')} fault {fault_index + 1}: {fault.__name__}", flush=True)
            with fault():
                sent_count = producer.sent_count
            # One fault in three is immediately followed by the next, which interrupts the recovery.
            injected_faults.append(
                InjectedFault(fault.__name__, start_time, time.monotonic(), sent_count, rng.random() < 2 / 3)
            )
            if injected_faults[-1].is_awaited:
                wait_for_fresh_estimate(sent_count)
            time.sleep(rng.uniform(0, 2))
        wait_for_fresh_estimate(producer.sent_count)
        producer.send_remaining_records()
        records.wait_for_final_records(service, RECOVERY_TIMEOUT_SECONDS)
    for worker in injector.workers:
        assert worker.stop() == 0, f"a worker failed on SIGTERM:\n{worker.log}"
    return [
        Recovery(
            injected.kind, recovery_time - injected.start_time, max(0, recovery_time - injected.end_time)
        )
        for injected in injected_faults
        if injected.is_awaited
        and (recovery_time := estimate_consumer.find_first_arrival_after(records, injected.sent_count))
    ]
