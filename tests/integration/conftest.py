"""Fixtures on real Apache Kafka. Set OLOS_TEST_KAFKA to reuse the broker of `make kafka`."""

import pytest

from tests.support.event_scenario import EventScenario
from tests.support.kafka import cluster as kafka
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service


@pytest.fixture(scope="session")
def kafka_address():
    with kafka.provide_kafka_address() as address:
        yield address


@pytest.fixture
def topics(kafka_address):
    with TopicClient(kafka_address) as topics:
        yield topics


@pytest.fixture
def service(topics, tmp_path):
    with Service(topics, tmp_path) as service:
        yield service
    print(service.format_logs())


@pytest.fixture(scope="session")
def secure_cluster():
    with kafka.Cluster(secure=True) as cluster:
        yield cluster


@pytest.fixture
def event_scenario(topics, tmp_path):
    """A configured deployment with empty source topics of two and three partitions, and no other."""
    with EventScenario(topics, tmp_path) as scenario:
        topics.create(scenario.source_topics["exposures"], 2)
        topics.create(scenario.source_topics["orders"], 3)
        yield scenario
    print(scenario.format_logs())
