"""Admin requests to a Kafka cluster. ``embedded`` overrides those that the embedded broker cannot serve."""

from collections.abc import Iterable
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from consumer.kafka.errors import translate_kafka_errors

REQUEST_TIMEOUT_SECONDS = 10
_CREATE_TIMEOUT_SECONDS = 30
_CONFIG_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Topic:
    """A topic's metadata. ``id`` changes when the topic is recreated.

    ``acl_operations`` are those that this user may perform, or None if the cluster does not report them.
    """

    name: str
    id: str
    partition_count: int
    acl_operations: frozenset[str] | None = None
    leaderless_partitions: frozenset[int] = frozenset()


class Admin:
    """Blocking requests through ``client``."""

    def __init__(self, client: AdminClient) -> None:
        self._client = client

    def describe_topic(self, name: str, timeout_seconds: float) -> Topic | None:
        """Return the metadata of topic ``name``, or None if it does not exist. Raises KafkaException."""
        self._client.poll(0)
        futures = self._client.describe_topics(
            TopicCollection([name]), request_timeout=timeout_seconds, include_authorized_operations=True
        )
        try:
            description = futures[name].result()
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise
        partitions = description.partitions
        operations = frozenset(operation.name for operation in description.authorized_operations or ())
        leaderless = frozenset(partition.id for partition in partitions if partition.leader is None)
        return Topic(name, str(description.topic_id), len(partitions), operations or None, leaderless)

    def create_topic(self, topic: NewTopic, *, validate_only: bool) -> None:
        """Create ``topic``, or with ``validate_only`` check that it could be. Raises KafkaException."""
        (future,) = self._client.create_topics(
            [topic], validate_only=validate_only, request_timeout=_CREATE_TIMEOUT_SECONDS
        ).values()
        future.result()

    def get_cleanup_policy(self, topic: str) -> str | None:
        """Return the ``cleanup.policy`` of ``topic``, or None if it cannot be read."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        try:
            futures = self._client.describe_configs([resource], request_timeout=_CONFIG_TIMEOUT_SECONDS)
            config = futures[resource].result()
        except KafkaException:
            return None
        return str(config["cleanup.policy"].value) if "cleanup.policy" in config else None

    def get_member_count(self, group: str) -> int:
        """Return the number of members of ``group``, whose coordinator must have loaded."""
        with translate_kafka_errors(f"describe group {group}", f"Read group {group}"):
            futures = self._client.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT_SECONDS)
            return len(futures[group].result().members)

    def create_timestamp_spec(self, timestamp_ms: int) -> OffsetSpec:
        """Return a specification of offsets before which every record is older than ``timestamp_ms``."""
        spec: OffsetSpec = OffsetSpec.for_timestamp(max(timestamp_ms, 0))
        return spec

    def list_offsets(
        self,
        topic: str,
        partitions: Iterable[int],
        spec: OffsetSpec,
        timeout_seconds: float = REQUEST_TIMEOUT_SECONDS,
    ) -> dict[int, int]:
        """Return the offset that ``spec`` selects in each of ``partitions``; negative if there is none."""
        specs = {TopicPartition(topic, partition): spec for partition in partitions}
        with translate_kafka_errors(f"read the offsets of topic {topic}", f"Read topic {topic}"):
            futures = self._client.list_offsets(specs, request_timeout=timeout_seconds) if specs else {}
            return {key.partition: future.result().offset for key, future in futures.items()}
