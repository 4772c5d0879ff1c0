"""`olos run` on raw events, compared with a Kafka Streams program that only repartitions and aggregates them.

Each program reads a warm-up stream, and then, in a new process, a longer stream with the same beginning. The
difference is the cost of the later events, without start-up, JIT compilation and shutdown.
"""

import json
import tempfile
import uuid
from pathlib import Path

from benchmarks.events import GRACE_MS, HOUR_MS, EventBatch, EventStream
from benchmarks.speed.backlog import TIMEOUT_SECONDS
from benchmarks.speed.peers import kafka_streams
from benchmarks.speed.service import OLOS_LABEL, compare_readers
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service
from tests.support.waiting import wait_until

STREAMS_LABEL = "Kafka Streams: repartition and aggregate"
VERIFICATION_UNIT_COUNT, WARM_UP_UNIT_COUNT, TOTAL_UNIT_COUNT = 10_000, 600_000, 2_000_000
# At this rate 432,000 windows are open, so olos closes windows and estimates throughout the measured events.
EXPOSURE_INTERVAL_MS = 200
PARTITION_COUNT = 6
MIN_CPU_RATIO = 4


class EventBacklog:
    """Two topics with the events of ``unit_count`` units. ``row_count`` is the number of events."""

    def __init__(self, topics: TopicClient, unit_count):
        self.address = topics.address
        self.stream = EventStream(unit_count, unit_count * EXPOSURE_INTERVAL_MS)
        self.source_topics = [
            topics.build_topic_name(f"{name}-{uuid.uuid4().hex[:8]}") for name in ("exposures", "orders")
        ]
        encoders = (EventBatch.encode_exposures, EventBatch.encode_orders)
        for topic, encode in zip(self.source_topics, encoders, strict=True):
            topics.create(topic, PARTITION_COUNT)
            topics.send(topic, (value for batch in self.stream.generate_batches() for value in encode(batch)))
        batch_totals = [
            (len(exposures["unit"]), len(orders["unit"]), int(orders["cents"].sum()))
            for exposures, orders in self.stream.generate_batches()
        ]
        self.totals = kafka_streams.Totals(unit_count, *map(sum, zip(*batch_totals, strict=True)))
        self.row_count = self.totals.exposure_count + self.totals.order_count

    def run_streams(self, *, should_verify=False):
        """Run the peer on all events. With ``should_verify``, compare its changelog with ``totals``."""
        with TopicClient(self.address) as topics:
            application_id = topics.build_topic_name("streams")
            kafka_streams.run_peer(
                self.address, application_id, self.source_topics, self.row_count, TIMEOUT_SECONDS
            )
            if should_verify:
                changelog = topics.read(application_id + kafka_streams.CHANGELOG_TOPIC_SUFFIX)
                actual_totals = kafka_streams.sum_changelog(changelog)
                assert actual_totals == self.totals, f"expected {self.totals}, got {actual_totals}"

    def run_olos(self):
        """Run a worker with default settings until its estimate covers the stream, and then stop it."""
        # The margin of an hour lets a run end without waiting for the partitions to become idle.
        min_scored_count = self.stream.count_closed_units(
            self.stream.start_time_ms + self.stream.duration_ms - GRACE_MS - HOUR_MS
        )
        with (
            tempfile.TemporaryDirectory() as directory,
            TopicClient(self.address) as topics,
            Service(topics, Path(directory)) as service,
        ):
            service.configure(self.stream.build_config(*self.source_topics), client={})
            worker = service.start()

            def is_fully_published():
                worker.assert_running()
                message = estimate_consumer.poll(1)
                if message is None or message.error():
                    return False
                record = json.loads(message.value())
                exposed_count = record["n"] + record["n_pending"]
                return exposed_count == self.stream.unit_count and record["n"] >= min_scored_count

            with topics.create_consumer(service.output_topic) as estimate_consumer:
                wait_until(
                    is_fully_published, "all units", timeout_seconds=TIMEOUT_SECONDS, poll_interval_seconds=0
                )
            assert worker.stop() == 0, service.format_logs()


def main(scale, repeat_count):
    with provide_kafka_address() as address, TopicClient(address) as topics:
        # This run also builds the peer, so that Maven's CPU time is not measured.
        EventBacklog(topics, VERIFICATION_UNIT_COUNT).run_streams(should_verify=True)
        warm_up, total = backlogs = [
            EventBacklog(topics, int(unit_count * scale))
            for unit_count in (WARM_UP_UNIT_COUNT, TOTAL_UNIT_COUNT)
        ]
        ratio = compare_readers(
            f"{total.row_count - warm_up.row_count:,} raw events with 10 covariates. "
            f"Start-up includes {warm_up.row_count:,} warm-up events",
            {
                OLOS_LABEL: (EventBacklog.run_olos, backlogs),
                STREAMS_LABEL: (EventBacklog.run_streams, backlogs),
            },
            STREAMS_LABEL,
            repeat_count,
        )
    yield f"{MIN_CPU_RATIO} times less CPU than Kafka Streams on raw events", ratio >= MIN_CPU_RATIO
