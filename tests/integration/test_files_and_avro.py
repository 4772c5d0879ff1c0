"""Files and Avro records that pass through Apache Kafka give the same estimates as a replay."""

import json

import pytest

from tests.support.commands import AB_TEST_CONFIG_PATH, VISITS_PATH, run_command, write_visits_as_json_lines
from tests.support.registry import record_schema, running_registry
from tests.support.waiting import wait_until

EXPERIMENTS = "[[experiments]]" + AB_TEST_CONFIG_PATH.read_text().partition("[[experiments]]")[2]


def test_spreadsheet_with_a_malformed_line_is_produced_checked_and_estimated(service, topics, tmp_path):
    lines = VISITS_PATH.read_text().replace(",", ";").replace(".", ",").splitlines()
    data_path = tmp_path / "visits.csv"
    data_path.write_text(
        "\r\n".join(["Visits", lines[0].upper(), *lines[1:50], "oops", *lines[50:]]), "utf-8-sig"
    )
    topics.create(service.input_topic, 3)
    service.configure(EXPERIMENTS)
    service.start()
    assert "sent 3,001 records" in run_command("produce", data_path, "-c", service.config_path).stderr
    check_result = run_command("check", "-c", service.config_path)
    assert (check_result.exit_status, "past_orders" in check_result.stdout) == (0, True)
    service.assert_agrees_with_replay(data_path, 3001)


def test_simulated_traffic_is_accepted_by_its_configuration(service, topics):
    topics.create(service.input_topic, 2)
    service.configure(f'[input]\nenvelope = "debezium"\n{EXPERIMENTS}')
    assert run_command("produce", "--simulate", "--rows", 200, "-c", service.config_path).exit_status == 0
    assert "200 read = 200 accepted" in run_command("check", "-c", service.config_path).stderr


@pytest.fixture
def registry():
    with running_registry() as registry:
        yield registry


def test_registry_outage_delays_avro_records_and_loses_none(service, topics, registry, tmp_path):
    field_names = ["past_orders", "days_since_visit", "converted", "revenue"]
    numeric_fields = {name: ["null", "double"] for name in field_names}
    encode_record = registry.register(
        record_schema("Visit", user_id="long", device="string", variant="string", **numeric_fields)
    )
    visits = map(json.loads, write_visits_as_json_lines(tmp_path).read_text().splitlines())
    topics.create(service.input_topic, 3)
    topics.send(service.input_topic, map(encode_record, visits))
    service.configure(f'[input]\nformat = "avro"\nregistry.url = "{registry.url}"\n{EXPERIMENTS}')
    registry.failure = 503
    worker = service.start(no_proxy="*")
    wait_until(lambda: len(registry.requests) >= 2, "the worker to retry the request")
    registry.failure = None
    service.assert_agrees_with_replay(VISITS_PATH, 3000)
    assert worker.stop() == 0
    assert topics.read(service.dead_letter_topic) == []
