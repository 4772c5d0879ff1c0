from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from consumer.config.kafka import KafkaSettings
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.errors import UsageError
from consumer.kafka.cluster import Cluster
from consumer.kafka.errors import UnavailableError


@pytest.fixture
def cluster():
    with run_embedded_broker() as address:
        yield Cluster(KafkaSettings(bootstrap_servers=address))


def fail_first_request(cluster, error_code):
    results = [KafkaException(KafkaError(error_code)), [TopicPartition("observations", 0, 7, "2")]]
    cluster._fetch_commits = Mock(side_effect=results)


@pytest.mark.parametrize(
    "error_code",
    [
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    ],
)
def test_a_coordinator_error_is_retried(cluster, error_code):
    fail_first_request(cluster, error_code)
    assert cluster.get_committed_offsets("observations", [0]) == {0: (7, "2")}


def test_a_coordinator_error_is_not_retried_after_the_timeout(cluster, monkeypatch):
    monkeypatch.setattr("consumer.kafka.cluster.REQUEST_TIMEOUT_SECONDS", -1)
    fail_first_request(cluster, KafkaError.NOT_COORDINATOR)
    with pytest.raises(UnavailableError, match="Not coordinator"):
        cluster.get_committed_offsets("observations", [0])


def test_an_authorization_error_is_not_retried(cluster):
    fail_first_request(cluster, KafkaError.GROUP_AUTHORIZATION_FAILED)
    with pytest.raises(UsageError, match="Read group olos"):
        cluster.get_committed_offsets("observations", [0])
