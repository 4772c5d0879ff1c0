"""Without a broker, the records in flight stay bounded."""

import pytest
from confluent_kafka import Message

from consumer.config.kafka import KafkaSettings
from consumer.decoding import RejectedRecord, RejectionReason
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.kafka.cluster import Cluster
from consumer.kafka.producer import TopicProducer
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Report
from consumer.runtime.dead_letters import DeadLetterProducer
from consumer.runtime.publisher import Publisher
from consumer.runtime.publisher_state import PublisherState
from tests.support import reports


@pytest.fixture
def producer():
    """A producer whose broker has stopped."""
    with run_embedded_broker() as address:
        cluster = Cluster(KafkaSettings(bootstrap_servers=address))
    producer = cluster.clients.create_producer()
    yield producer
    producer.purge()


def test_reports_are_skipped_once_the_producer_is_full(producer):
    reporter = Reporter(reports.create_settings())
    reporter.drift_states.clear()
    producers = TopicProducer(producer, "estimates"), TopicProducer(producer, "state")
    publisher = Publisher(*producers, PublisherState({}, reporter))
    record = reports.create_record(arm="a" * 100_000)
    report = Report(time=reports.START_TIME, records=[record], experiments=[])
    for _ in range(500):
        publisher.publish_report(report, set())
    assert len(producer) < 100
    assert publisher.failure_count > 400


def test_dead_letters_apply_backpressure_once_the_producer_is_full(producer):
    dead_letters = DeadLetterProducer(TopicProducer(producer, "dead-letters"))
    record = Message("observations", 0, 0, value=bytes(100_000))
    while not dead_letters.has_backpressure and len(producer) < 1000:
        dead_letters.send_rejected_records(
            [record], [("coupon", RejectedRecord(0, RejectionReason.MALFORMED, "not JSON"))]
        )
    assert len(producer) < 200
    assert not dead_letters.flush(0)
