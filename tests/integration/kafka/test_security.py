"""TLS, SASL authentication and ACLs."""

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter, AclOperation, AclPermissionType, ResourceType
from confluent_kafka.admin import ResourcePatternType as Pattern

from consumer.errors import OlosError, UsageError
from consumer.kafka.topics import check_cluster
from tests.support.scenario import wait_for_log
from tests.support.service import PROTOCOLS
from tests.support.waiting import wait_until


def configure_listener(scenario, cluster, listener, client):
    scenario.configure(
        bootstrap_servers=cluster.get_bootstrap_servers(listener), client=PROTOCOLS["consumer"] | client
    )


def get_required_permissions(scenario):
    return [
        ("Read", "topic", scenario.input_topic),
        ("Read", "topic", scenario.state_topic),
        ("Write", "topic", scenario.state_topic),
        ("Write", "topic", scenario.output_topic),
        ("Write", "topic", scenario.dead_letter_topic),
        ("Read", "group", scenario.group),
    ]


def create_acl(binding_class, operation, resource, name):
    pattern = ResourceType[resource.upper()], name, Pattern.LITERAL
    return binding_class(
        *pattern, "User:limited", "*", AclOperation[operation.upper()], AclPermissionType.ALLOW
    )


def is_granted(scenario, permission):
    return bool(scenario.topics.admin.describe_acls(create_acl(AclBindingFilter, *permission)).result())


def grant_permissions(scenario, *permissions):
    for future in scenario.topics.admin.create_acls(
        [create_acl(AclBinding, *permission) for permission in permissions]
    ).values():
        future.result()
    wait_until(lambda: all(is_granted(scenario, permission) for permission in permissions), "the ACLs")


def revoke_permission(scenario, permission):
    for future in scenario.topics.admin.delete_acls([create_acl(AclBindingFilter, *permission)]).values():
        future.result()
    wait_until(lambda: not is_granted(scenario, permission), "no ACL")


@pytest.fixture
def restricted_scenario(secure_scenario, secure_cluster):
    """Existing topics, and a user who may only read and write them."""
    secure_scenario.topics.create(secure_scenario.state_topic, 1, {"cleanup.policy": "compact"})
    secure_scenario.topics.create(secure_scenario.output_topic)
    secure_scenario.topics.create(secure_scenario.dead_letter_topic)
    grant_permissions(secure_scenario, *get_required_permissions(secure_scenario))
    configure_listener(
        secure_scenario, secure_cluster, "SASL", secure_cluster.security.get_sasl_config(user="limited")
    )
    return secure_scenario


def test_read_and_write_permissions_are_sufficient(restricted_scenario):
    restricted_scenario.send([b"not JSON"])
    restricted_scenario.send_and_process()
    assert restricted_scenario.fetch_committed_offsets() == {0: 501, 1: 500}
    assert (
        f"cannot read the settings of topic {restricted_scenario.state_topic}"
        in restricted_scenario.workers[0].log
    )


def test_each_missing_permission_is_named_with_its_resource(restricted_scenario):
    for permission in get_required_permissions(restricted_scenario):
        revoke_permission(restricted_scenario, permission)
        with pytest.raises(UsageError, match="lacks the right to {} {} {}$".format(*permission)):
            check_cluster(restricted_scenario.settings)
        grant_permissions(restricted_scenario, permission)
    restricted_scenario.topics.delete(restricted_scenario.state_topic)
    assert (
        f"lacks the right to Create topic {restricted_scenario.state_topic}"
        in restricted_scenario.expect_startup_failure(exit_status=2)
    )


def test_a_permission_revoked_from_a_running_worker_is_named(restricted_scenario):
    worker = restricted_scenario.start().wait_until_ready()
    revoke_permission(restricted_scenario, ("Write", "topic", restricted_scenario.output_topic))
    restricted_scenario.send(100)
    wait_for_log(worker, f"lacks the right to Write topic {restricted_scenario.output_topic}")
    revoke_permission(restricted_scenario, ("Read", "topic", restricted_scenario.input_topic))
    assert worker.wait() == 2
    assert f"topic {restricted_scenario.input_topic}" in worker.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("listener", "client"), [("TLS", "get_tls_config"), ("MUTUAL", "get_mutual_tls_config")]
)
def test_a_worker_runs_over_tls(secure_scenario, secure_cluster, listener, client):
    configure_listener(secure_scenario, secure_cluster, listener, getattr(secure_cluster.security, client)())
    secure_scenario.send_and_process()


@pytest.mark.parametrize(
    ("mechanism", "source"),
    [("PLAIN", "environment"), ("SCRAM-SHA-256", "file"), ("SCRAM-SHA-512", "environment")],
)
def test_sasl_never_exposes_the_password(secure_scenario, secure_cluster, tmp_path, mechanism, source):
    client = secure_cluster.security.get_sasl_config(mechanism) | {"debug": "security,conf"}
    password = client.pop("sasl.password")
    configure_listener(secure_scenario, secure_cluster, "SASL", client)
    (tmp_path / "password").write_text(f"{password}\n")
    environment = {
        "environment": {"OLOS_KAFKA__CLIENT__SASL_PASSWORD": password},
        "file": {"OLOS_KAFKA__CLIENT_FILES__SASL_PASSWORD": str(tmp_path / "password")},
    }
    secure_scenario.send(1000)
    worker = secure_scenario.start(**environment[source])
    secure_scenario.assert_exact_results()
    assert password not in worker.log + worker.fetch_text("/") + worker.fetch_text("/metrics")


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_gives_a_one_line_error_without_the_password(
    secure_scenario, secure_cluster, mechanism
):
    client = secure_cluster.security.get_sasl_config(mechanism) | {"sasl.password": "wr0ng"}
    configure_listener(secure_scenario, secure_cluster, "SASL", client)
    line = secure_scenario.expect_startup_failure(exit_status=2)
    assert secure_scenario.workers[0].log == f"{line}\n"
    assert "authentication" in line.lower()
    assert "wr0ng" not in line


@pytest.mark.parametrize(
    ("listener", "client", "cause"),
    [
        ("TLS", lambda _: {"security.protocol": "SSL"}, "certificate verify failed"),
        ("MUTUAL", lambda security: security.get_tls_config(), "certificate"),
        ("TLS", lambda _: {}, "SSL"),
    ],
    ids=["unknown authority", "no client certificate", "no TLS"],
)
def test_a_failed_handshake_names_its_cause(secure_scenario, secure_cluster, listener, client, cause):
    configure_listener(secure_scenario, secure_cluster, listener, client(secure_cluster.security))
    with pytest.raises(OlosError, match=cause):
        check_cluster(secure_scenario.settings)
