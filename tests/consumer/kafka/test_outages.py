"""Without a broker, the client wrappers fail in bounded time."""

import socket

import pytest

from consumer.config.kafka import KafkaSettings
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.errors import OlosError, UsageError
from consumer.kafka import consumer, group
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster
from tests.support import handbook
from tests.support.ports import HOST
from tests.support.service import PROTOCOLS
from tests.support.workers import run_olos


@pytest.fixture
def closed_address():
    """A reserved loopback address that refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind((HOST, 0))
        yield f"{HOST}:{reserved_socket.getsockname()[1]}"


@pytest.fixture
def stopped_cluster():
    """A connection to a broker that has since stopped."""
    with run_embedded_broker() as address:
        return Cluster(KafkaSettings(bootstrap_servers=address, client=PROTOCOLS["consumer"]))


def test_an_unreachable_broker_gives_a_one_line_error(closed_address, tmp_path):
    config = tmp_path / "olos.toml"
    config.write_text(
        f'kafka.bootstrap_servers = "{closed_address}"\nhttp.port = 0\n{handbook.build_experiment_config()}'
    )
    result = run_olos("run", "-c", config)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"cannot reach Kafka at {closed_address}" in line
    assert "Connection refused" in line


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"client": {"sasl.pasword": "hunter2"}}, 'No such configuration property: "sasl.pasword"'),
        ({"client": {"security.protocol": "hunter2", "sasl.password": "hunter2"}}, "security.protocol"),
        ({"client": {"error_cb": "hunter2", "logger": "hunter2"}}, "kafka.client"),
        ({"client_files": {"sasl.password": "absent"}}, "cannot read absent"),
    ],
)
def test_an_invalid_client_property_is_named_without_a_secret(closed_address, keys, message):
    with pytest.raises(UsageError, match=message) as error:
        Cluster(KafkaSettings(bootstrap_servers=closed_address, **keys))
    assert "hunter2" not in str(error.value)


def test_a_scan_without_a_response_times_out(stopped_cluster, monkeypatch):
    monkeypatch.setattr(consumer, "_STALL_TIMEOUT_SECONDS", 0.2)
    scanner = consumer.TopicScanner(stopped_cluster, Topic("state", "", 1))
    with scanner, pytest.raises(OlosError, match="timed out reading"):
        list(scanner.read_to_end())


def test_a_member_without_a_coordinator_is_not_treated_as_a_standby(stopped_cluster, monkeypatch):
    monkeypatch.setattr(group, "_STANDBY_DELAY_SECONDS", 0)
    monkeypatch.setattr(group, "_COORDINATOR_TIMEOUT_SECONDS", 0.05)
    member = group.GroupMember(stopped_cluster, ["observations"], lambda *_: None)
    for _ in range(3):
        member.detect_empty_assignment()
    member.close()
    assert not member.has_joined
