"""Creates a worker's topics where that is allowed, and validates their configuration and ACLs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic

from consumer.config import Settings
from consumer.config.kafka import KafkaSettings
from consumer.errors import OlosError, UsageError
from consumer.kafka.admin import REQUEST_TIMEOUT_SECONDS, Topic
from consumer.kafka.cluster import Cluster
from consumer.kafka.errors import UnavailableError, create_authorization_error
from consumer.kafka.topology import Topology
from consumer.log import logger

_COMPACTION_CONFIG = {"cleanup.policy": "compact"}
# The active segment is never compacted, so small segments keep the topic small and quick to read.
_SMALL_SEGMENT_CONFIG = {"segment.bytes": str(16 << 20), "delete.retention.ms": str(3_600_000)}
_AUTHORIZATION_ERRORS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


@dataclass(frozen=True)
class _TopicSpec:
    """How a missing topic is created, and the ACL operations that a worker needs on the topic."""

    partition_count: int
    acl_operations: tuple[str, ...]
    is_compacted: bool = False


def _get_topic_spec(settings: KafkaSettings, name: str) -> _TopicSpec:
    """Return the specification of topic ``name``. A topic that olos does not write is an input."""
    return {
        settings.repartition_topic: _TopicSpec(settings.repartition_partitions, ("Read", "Write")),
        settings.state_topic: _TopicSpec(2, ("Read", "Write"), is_compacted=True),
        settings.output_topic: _TopicSpec(1, ("Write",), is_compacted=True),
        settings.dead_letter_topic: _TopicSpec(1, ("Write",)),
    }.get(name, _TopicSpec(settings.input_partitions, ("Read",)))


def _get_topic_specs(settings: KafkaSettings, topology: Topology) -> dict[str, _TopicSpec]:
    """Return the specification of each topic that a worker uses."""
    written_topics = [settings.state_topic, settings.output_topic, settings.dead_letter_topic]
    for name in topology.source_topics & {settings.repartition_topic, *written_topics}:
        raise UsageError(f"topic {name} cannot be a source, because olos writes to it")
    names = [*sorted(topology.consumed_topics), *written_topics]
    return {name: _get_topic_spec(settings, name) for name in names}


def prepare_topics(cluster: Cluster, topology: Topology) -> dict[str, Topic]:
    """Create a worker's missing topics, validate all of them, and return them by name."""
    specs = _get_topic_specs(cluster.settings, topology)
    existing_topics = {name: cluster.describe_topic(name) for name in sorted(topology.data_topics)}
    topics = {name: ensure_topic(cluster, name, spec.acl_operations[0]) for name, spec in specs.items()}
    for warning in _validate_topics(cluster, topics):
        logger.warning("%s", warning)
    for name, existing_topic in existing_topics.items():
        # A misspelled name is created once and exists from then on, so an empty topic also gets the warning.
        if existing_topic is None or _is_empty(cluster, existing_topic):
            logger.warning(
                "the input topic %s %s; waiting for records. If it should have some, check %s",
                name,
                "is empty" if existing_topic else "did not exist, so it was created and is empty",
                "kafka.input_topic" if name == cluster.settings.input_topic else "the topic in [[sources]]",
            )
    return topics


def check_cluster(settings: Settings) -> list[str]:
    """Return lines that describe what a worker would find, without changing the cluster.

    Raises the OlosError that would stop the worker, if any.
    """
    kafka, topology = settings.kafka, Topology(settings)
    cluster = Cluster(kafka)
    lines, topics = [f"reached Kafka at {kafka.bootstrap_servers}"], {}
    for name, spec in _get_topic_specs(kafka, topology).items():
        if topic := cluster.describe_topic(name, acl_operation=spec.acl_operations[0]):
            topics[name] = topic
            lines.append(f"topic {name} exists (partitions: {topic.partition_count})")
        else:
            _create_topic(cluster, name, validate_only=True)
            lines.append(f"topic {name} is missing; olos run will create it")
    lines += _validate_topics(cluster, topics)
    if topology.publisher_topic in topics:
        commits = cluster.get_committed_offsets(topology.publisher_topic, [0])
        lines.append(f"group {kafka.group} has {'run before' if commits else 'not run yet'}")
    return lines


def ensure_topic(cluster: Cluster, name: str, acl_operation: str) -> Topic:
    """Return topic ``name``, which is created if missing. The caller needs ``acl_operation`` on it."""
    if topic := cluster.describe_topic(name, acl_operation=acl_operation):
        return topic
    if _create_topic(cluster, name):
        logger.info("created topic %s", name)
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while not (topic := cluster.describe_topic(name, acl_operation=acl_operation)):
        if time.monotonic() > deadline:
            raise UnavailableError(f"topic {name} was created, but is not in the brokers' metadata")
        time.sleep(0.05)
    return topic


def _is_empty(cluster: Cluster, topic: Topic) -> bool:
    """Return whether ``topic`` is known to have no records. Unavailable offsets must not stop a start."""
    if not topic.leaderless_partitions:
        with suppress(UnavailableError):
            start_offsets = cluster.get_log_start_offsets(topic.name, range(topic.partition_count))
            return start_offsets == cluster.get_end_offsets(topic.name, start_offsets)
    return False


def _create_topic(cluster: Cluster, name: str, *, validate_only: bool = False) -> bool:
    """Create topic ``name`` with the broker's default replication. Return False if it already exists."""
    spec = _get_topic_spec(cluster.settings, name)
    # Hosted clusters restrict segment sizes, which affect only speed.
    configs = [_COMPACTION_CONFIG | _SMALL_SEGMENT_CONFIG, _COMPACTION_CONFIG] if spec.is_compacted else [{}]
    for config in configs:
        topic = NewTopic(name, spec.partition_count, config=config)
        try:
            cluster.admin.create_topic(topic, validate_only=validate_only)
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            if error.code() == KafkaError.TOPIC_ALREADY_EXISTS:
                return False
            if error.code() not in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
                break
        else:
            return True
    remedy = "create it with cleanup.policy=compact" if spec.is_compacted else "create it"
    if error.code() in _AUTHORIZATION_ERRORS:
        raise create_authorization_error(f"Create topic {name}, which does not exist: {remedy}")
    raise OlosError(f"topic {name} does not exist and could not be created ({error.str()}): {remedy}")


def _validate_topics(cluster: Cluster, topics: dict[str, Topic]) -> Iterator[str]:
    """Yield warnings about ``topics``. Raises UsageError for what would lose data or stop a worker."""
    settings = cluster.settings
    _check_acl_operations(settings, topics)
    for name in topics.keys() - {settings.output_topic}:
        policy = cluster.admin.get_cleanup_policy(name)
        if name == settings.state_topic and policy is None:
            yield f"cannot read the settings of topic {name}: make sure that it has cleanup.policy=compact"
        elif name == settings.state_topic and policy != "compact":
            raise UsageError(
                f"the state topic {name} has cleanup.policy={policy}, which would delete checkpoints: "
                "set cleanup.policy=compact"
            )
        elif name == settings.dead_letter_topic and "compact" in (policy or ""):
            raise UsageError(f"the dead-letter topic {name} is compacted: set cleanup.policy=delete")
        elif name == settings.repartition_topic and "compact" in (policy or ""):
            raise UsageError(f"the repartition topic {name} is compacted: set cleanup.policy=delete")
        elif name != settings.state_topic and "compact" in (policy or ""):
            yield f"the input topic {name} is compacted: records read again after a crash may differ"


def _check_acl_operations(settings: KafkaSettings, topics: dict[str, Topic]) -> None:
    missing_permissions = [
        f"{operation} topic {name}"
        for name, topic in topics.items()
        for operation in _get_topic_spec(settings, name).acl_operations
        if topic.acl_operations is not None and operation.upper() not in topic.acl_operations
    ]
    if missing_permissions:
        raise create_authorization_error(" and to ".join(missing_permissions))
