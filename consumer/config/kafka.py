"""The ``[kafka]`` table."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from consumer.config.base import ConfigSection, flatten_to_dotted_paths


def _check_topic_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("Kafka's names are 1 to 249 ASCII letters, digits, dots, hyphens and underscores")
    return name


TopicName = Annotated[str, AfterValidator(_check_topic_name)]

_OFFSETS_REASON = "olos takes its offsets from its checkpoints"
_DELIVERY_REASON = "olos requires acknowledged, ordered writes"
_BOOTSTRAP_REASON = "set kafka.bootstrap_servers instead"

# The client properties that olos sets, each with its equivalent values and the reason to reject others.
_RESERVED_PROPERTIES: dict[str, tuple[tuple[str, ...], str]] = {
    "bootstrap.servers": ((), _BOOTSTRAP_REASON),
    "metadata.broker.list": ((), _BOOTSTRAP_REASON),
    "test.mock.num.brokers": ((), _BOOTSTRAP_REASON),
    "group.id": ((), "set kafka.group instead"),
    "enable.auto.commit": (("false",), _OFFSETS_REASON),
    "auto.commit.enable": (("false",), _OFFSETS_REASON),
    "enable.auto.offset.store": (("false",), _OFFSETS_REASON),
    "enable.partition.eof": (("true",), _OFFSETS_REASON),
    "auto.offset.reset": (("error",), "it would hide lost records; see kafka.on_gap and experiments.start"),
    "isolation.level": (("read_committed",), "rows of aborted transactions would be counted"),
    "allow.auto.create.topics": (("false",), "an auto-created state topic would not be compacted"),
    "topic.blacklist": ((), "it could hide a topic that olos needs"),
    "acks": (("all", "-1"), _DELIVERY_REASON),
    "request.required.acks": (("all", "-1"), _DELIVERY_REASON),
    "enable.idempotence": (("true",), _DELIVERY_REASON),
    "transactional.id": ((), "olos writes without transactions"),
    "delivery.report.only.error": (("false",), _DELIVERY_REASON),
    "message.timeout.ms": ((), _DELIVERY_REASON),
    "delivery.timeout.ms": ((), _DELIVERY_REASON),
    "queue.buffering.max.messages": ((), "olos sets the producer queue limits"),
    "queue.buffering.max.kbytes": ((), "olos sets the producer queue limits"),
}


class KafkaSettings(ConfigSection):
    bootstrap_servers: str = Field("localhost:9092", min_length=1)
    group: TopicName = "olos"
    input_topic: TopicName = "observations"
    output_topic: TopicName = "estimates"
    state_topic: TopicName = Field(default_factory=lambda values: f"{values.get('group')}-state")
    dead_letter_topic: TopicName = Field(default_factory=lambda values: f"{values.get('group')}-dead-letters")
    repartition_topic: TopicName = Field(default_factory=lambda values: f"{values.get('group')}-repartition")
    """Used only by experiments that have a ``source`` or a ``grace``."""
    input_partitions: int = Field(6, ge=1, le=1024)
    """Used only when olos creates the input topic or a source topic."""
    repartition_partitions: int = Field(6, ge=1, le=1024)
    """Used only when olos creates the repartition topic."""
    publish_seconds: float = Field(1.0, ge=0.05, le=600)
    checkpoint_seconds: float = Field(10.0, ge=0.05, le=3600)
    on_gap: Literal["stop", "continue"] = "stop"
    """The action when unconsumed records have been deleted from the input topic."""
    client: dict[str, SecretStr] = Field(default_factory=dict)
    """librdkafka properties. Any value may be a secret, so all are masked in output."""
    client_files: dict[str, Path] = Field(default_factory=dict)
    """Properties whose values are read from files, such as a mounted password."""

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _join_servers(cls, servers: object) -> object:
        return ",".join(map(str, servers)) if isinstance(servers, list) else servers

    @field_validator("client", "client_files", mode="before")
    @classmethod
    def _normalize_properties(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        # TOML parses an unquoted security.protocol as nested tables.
        values = [
            (name, _format_property_value(value)) for name, value in flatten_to_dotted_paths(table).items()
        ]
        # Environment variables use underscores for dots. They are sorted last, to take precedence.
        values.sort(key=lambda item: "_" in item[0])
        properties = {name if name == "log_level" else name.replace("_", "."): text for name, text in values}
        return {name: text for name, text in properties.items() if not _is_redundant_property(name, text)}

    @model_validator(mode="after")
    def _check_topics_differ(self) -> Self:
        topics = [self.input_topic, self.output_topic, self.state_topic, self.dead_letter_topic]
        if len(set(topics)) < len(topics):
            raise ValueError("the input, output, state and dead-letter topics must all differ")
        if self.repartition_topic in topics:
            raise ValueError("the repartition topic must differ from the other topics")
        return self


def _format_property_value(value: object) -> str:
    match value:
        case SecretStr():
            return value.get_secret_value()
        case bool():
            return str(value).lower()
        case list():
            return ",".join(map(str, value))
    return str(value)


def _is_redundant_property(name: str, text: str) -> bool:
    """Return whether olos already sets property ``name`` to ``text``. Raise ``ValueError`` on a conflict."""
    # librdkafka accepts its per-topic properties under these prefixes too.
    base_name = name.removeprefix("default.topic.config.")
    reserved = _RESERVED_PROPERTIES.get(base_name) or _RESERVED_PROPERTIES.get(
        base_name.removeprefix("topic.")
    )
    if reserved is None:
        return False
    equivalent_values, reason = reserved
    if text.lower() not in equivalent_values:
        raise ValueError(f'"{name}" cannot be set: {reason}')
    return True
