"""`olos init --topic` generates a configuration from an existing topic."""

import pytest

from tests.support.commands import run_command, write_visits_as_json_lines


def test_generated_configuration_accepts_the_records_of_its_topic(topics, tmp_path):
    topics.create(topic := topics.build_topic_name("visits"), 2)
    topics.send(topic, write_visits_as_json_lines(tmp_path).read_bytes().splitlines()[:500])
    configuration = run_command("init", "--topic", topic, "--brokers", topics.address).stdout
    assert 'treatment = "variant"' in configuration
    (tmp_path / "olos.toml").write_text(configuration.replace("\nunchecked = true\n", ""))
    assert "500 read = 500 accepted" in run_command("check", "-c", tmp_path / "olos.toml").stderr


@pytest.mark.parametrize(
    ("values", "message"), [([], "is missing or empty"), ([b"\0\0\0\0\1\2"], "for Avro")]
)
def test_unusable_topic_is_refused_with_the_cause(topics, monkeypatch, values, message):
    monkeypatch.setenv("OLOS_KAFKA__BOOTSTRAP_SERVERS", topics.address)
    topics.create(topic := topics.build_topic_name("visits"))
    topics.send(topic, values)
    result = run_command("init", "--topic", topic)
    assert (result.exit_status, result.stdout) == (2, "")
    assert message in result.stderr
