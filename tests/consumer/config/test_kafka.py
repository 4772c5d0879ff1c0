import pytest
from pydantic import ValidationError

from consumer.config import load_settings
from consumer.config.kafka import KafkaSettings
from tests.support import handbook


def get_client_properties(kafka):
    return {name: value.get_secret_value() for name, value in kafka.client.items()}


def test_the_state_and_dead_letter_topics_are_named_after_the_group():
    kafka = KafkaSettings(group="ads")
    assert (kafka.state_topic, kafka.dead_letter_topic) == ("ads-state", "ads-dead-letters")


def test_topics_must_be_distinct():
    with pytest.raises(ValidationError, match="must all differ"):
        KafkaSettings(output_topic="observations")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enable.auto.commit", True),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "earliest"),
        ("default.topic.config.acks", 0),
        ("isolation.level", "read_uncommitted"),
        ("acks", 1),
        ("request.required.acks", 0),
        ("enable.idempotence", False),
        ("delivery.report.only.error", True),
        ("group.id", "another"),
    ],
)
def test_a_property_that_breaks_delivery_guarantees_is_rejected_by_name(name, value):
    with pytest.raises(ValidationError, match=f'"{name}" cannot be set'):
        KafkaSettings(client={name: value})


def test_a_redundant_property_is_accepted():
    assert KafkaSettings(client={"acks": "all", "enable.auto.commit": False}).client == {}


def test_properties_may_be_unquoted_and_the_environment_takes_precedence(tmp_path, monkeypatch):
    config = tmp_path / "olos.toml"
    table = '[kafka.client]\nsecurity.protocol = "SASL_SSL"\n"sasl.password" = "old"\n"linger.ms" = 7\n'
    config.write_text(table + handbook.build_experiment_config())
    monkeypatch.setenv("OLOS_KAFKA__CLIENT__SASL_PASSWORD", "1.50")
    kafka = load_settings(config).kafka
    assert get_client_properties(kafka) == {
        "security.protocol": "SASL_SSL",
        "sasl.password": "1.50",
        "linger.ms": "7",
    }
    assert "1.50" not in repr(kafka) + kafka.model_dump_json()
