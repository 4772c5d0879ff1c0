"""A worker warns about an empty input topic, because its name may be misspelled."""

from unittest.mock import Mock

import pytest

from consumer.config.kafka import KafkaSettings
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.kafka.cluster import Cluster
from consumer.kafka.errors import UnavailableError
from consumer.kafka.input_producer import send_input_records
from consumer.kafka.topics import prepare_topics
from consumer.kafka.topology import Topology
from tests.support.state_topic import SETTINGS


def prepare_row_topics(cluster):
    return prepare_topics(cluster, Topology(SETTINGS.model_copy(update={"kafka": cluster.settings})))


@pytest.fixture
def cluster(request):
    """Each test has a different input topic, because the logger drops a repeated warning."""
    with run_embedded_broker() as address:
        yield Cluster(KafkaSettings(bootstrap_servers=address, input_topic=request.node.name))


def test_a_missing_input_is_reported_as_created_and_empty(cluster, caplog):
    # The embedded broker creates a topic on a metadata request, so it never reports one as missing.
    describe_topic, created_names = cluster.admin.describe_topic, set()
    cluster.admin.describe_topic = lambda name, *args: (
        describe_topic(name, *args) if name in created_names else None
    )
    cluster.admin.create_topic = lambda topic, **_: created_names.add(topic.topic)
    prepare_row_topics(cluster)
    assert f"{cluster.settings.input_topic} did not exist, so it was created and is empty" in caplog.text


def test_the_warning_about_an_empty_input_names_its_setting(cluster, caplog):
    prepare_row_topics(cluster)
    (warning,) = caplog.messages
    assert f"{cluster.settings.input_topic} is empty" in warning
    assert "kafka.input_topic" in warning


def test_an_input_with_one_record_gives_no_warning(cluster, caplog):
    send_input_records(cluster.settings, [b"{}"])
    prepare_row_topics(cluster)
    assert not caplog.messages


def test_unavailable_offsets_do_not_stop_a_start(cluster, caplog):
    cluster.get_end_offsets = Mock(side_effect=UnavailableError("no leader"))
    assert cluster.settings.input_topic in prepare_row_topics(cluster)
    assert not caplog.messages
