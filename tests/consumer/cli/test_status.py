import json
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

from consumer.cli.main import app
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.errors import OlosError, UsageError
from consumer.runtime.publisher import encode_output_key
from tests.support import handbook, reports

EXPERIMENT = handbook.build_experiment_config()
NEGATIVE_INTERVAL = (-0.08, -0.04)


def create_record(seconds=100, age=timedelta(), **fields):
    defaults = {"group": "olos", "experiment": "handbook", "outcome": "y", "time": datetime.now(UTC) - age}
    return reports.create_record(seconds, **defaults | fields)


@pytest.fixture
def run_status(tmp_path):
    """A function that publishes records, or (key, value) pairs, and then runs the command."""
    with run_embedded_broker() as address:

        def run_command(records, *options, experiments=EXPERIMENT):
            config = tmp_path / "olos.toml"
            config.write_text(f'kafka.bootstrap_servers = "{address}"\n{experiments}')
            with Producer({"bootstrap.servers": address}) as producer:
                producer.list_topics("estimates")
                for record in records:
                    is_pair = isinstance(record, tuple)
                    key, value = record if is_pair else (encode_output_key(record), record.model_dump_json())
                    producer.produce("estimates", value, key)
            return CliRunner().invoke(app, ["status", "-c", str(config), *options], catch_exceptions=False)

        yield run_command


def test_a_lower_position_does_not_replace_a_higher_one(run_status):
    result = run_status([create_record(200), create_record(100)], "--json")
    assert json.loads(result.stdout)["n"] == 20_000


def test_a_higher_generation_replaces_higher_offsets(run_status):
    result = run_status([create_record(200), create_record(100, generation=1)], "--json")
    assert json.loads(result.stdout)["n"] == 10_000


def test_tombstoned_and_foreign_records_are_omitted(run_status):
    removed = create_record(arm="old")
    foreign = [create_record(experiment="theirs"), (b"?", b"[1")]
    result = run_status([removed, create_record(), (encode_output_key(removed), None), *foreign], "--json")
    assert json.loads(result.stdout)["arm"] == "offer"


@pytest.mark.parametrize("other_group", ["staging", None])
def test_a_benefit_of_another_group_does_not_hide_harm(run_status, other_group):
    records = [create_record(100, verdict="harm"), create_record(200, group=other_group)]
    result = run_status(records, "--json", "--fail-on", "harm")
    assert (result.exit_code, json.loads(result.stdout)["group"]) == (3, "olos")


@pytest.mark.parametrize("other_group", ["staging", None])
def test_records_of_another_group_alone_are_no_estimates(run_status, other_group):
    with pytest.raises(OlosError, match="no estimates yet of group olos"):
        run_status([create_record(group=other_group)], "--fail-on", "harm")


@pytest.mark.parametrize(("verdict", "exit_status"), [("harm", 3), ("unhealthy", 3), ("benefit", 0)])
def test_fail_on_matches_the_verdict(run_status, verdict, exit_status):
    records = [create_record(arm="other"), create_record(verdict=verdict)]
    result = run_status(records, "--fail-on", "harm, unhealthy")
    assert result.exit_code == exit_status
    assert verdict in result.stdout


@pytest.mark.parametrize(
    ("outcome_keys", "interval", "exit_status"),
    [
        ("", NEGATIVE_INTERVAL, 3),
        ("", (-0.08, 0.01), 0),
        ("", None, 0),
        (', better = "lower"', (0.04, 0.08), 3),
        (', better = "lower"', NEGATIVE_INTERVAL, 0),
        (", margin = 0.05", NEGATIVE_INTERVAL, 0),
    ],
)
def test_fail_on_harm_checks_the_interval_of_an_unhealthy_record(
    run_status, outcome_keys, interval, exit_status
):
    experiments = EXPERIMENT.replace('"binary"', f'"binary"{outcome_keys}')
    record = create_record(verdict="unhealthy", decision_interval=interval)
    result = run_status([record], "--fail-on", "harm", experiments=experiments)
    assert result.exit_code == exit_status
    assert ("the decision interval shows harm" in result.stderr) == (exit_status == 3)


def test_an_interval_that_shows_harm_does_not_match_other_verdicts(run_status):
    record = create_record(verdict="unhealthy", decision_interval=NEGATIVE_INTERVAL)
    assert run_status([record], "--fail-on", "inconclusive").exit_code == 0


def test_an_old_interval_that_shows_harm_fails_the_gate(run_status):
    record = create_record(age=timedelta(hours=1), verdict="unhealthy", decision_interval=NEGATIVE_INTERVAL)
    assert run_status([record], "--fail-on", "harm").exit_code == 3


@pytest.mark.parametrize(("verdict", "exit_status"), [("harm", 3), ("benefit", 0)])
def test_an_outcome_that_is_not_configured_is_gated_by_its_verdict(run_status, verdict, exit_status):
    record = create_record(outcome="latency", verdict=verdict, decision_interval=NEGATIVE_INTERVAL)
    assert run_status([record], "--fail-on", "harm").exit_code == exit_status


def test_a_stale_benefit_is_unhealthy(run_status):
    result = run_status([create_record(age=timedelta(hours=1))], "--fail-on", "unhealthy")
    assert result.exit_code == 3
    assert "was last published at" in result.stderr


def test_an_experiment_without_estimates_is_unhealthy(run_status):
    experiments = EXPERIMENT + handbook.build_experiment_config(name="new")
    result = run_status([create_record()], "--fail-on", "unhealthy", experiments=experiments)
    assert result.exit_code == 3
    assert "new has no estimates" in result.stderr


def test_an_unknown_verdict_is_rejected(run_status):
    with pytest.raises(UsageError, match="'harmful' is not one of"):
        run_status([], "--fail-on", "harmful")


def test_an_empty_output_topic_is_an_error(run_status):
    with pytest.raises(OlosError, match="no estimates yet"):
        run_status([])
