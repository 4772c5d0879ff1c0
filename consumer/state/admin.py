"""Administration of the state topic: listing checkpoints and resetting an experiment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from confluent_kafka import KafkaError

from consumer.config import Settings
from consumer.config.labels import format_suggestion
from consumer.errors import OlosError, UsageError
from consumer.join.plan import JoinPlan
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster
from consumer.kafka.consumer import TopicScanner
from consumer.kafka.producer import ANY_PARTITION, TopicProducer, format_delivery_error
from consumer.kafka.topics import ensure_topic
from consumer.kafka.topology import Topology
from consumer.log import logger
from consumer.state.checkpoint import (
    Checkpoint,
    create_state_identities,
    get_committed_generation,
    select_task_commits,
)
from consumer.state.chunks import ChunkAssembler, UnreadableStateError, load_value
from consumer.state.keys import SHARED_PARTITION, CheckpointKey, PublishedKey, ResetKey, StateKey
from consumer.state.serialization import CorruptRecordError, serialize_value
from consumer.state.topic_index import RecordLocation, StateTopicIndex

Condition = Literal["whole", "incomplete", "damaged", "newer format", "unreadable"]
Origin = Literal["current", "other settings", "other input topic", "retired"]


@dataclass(frozen=True)
class CheckpointInfo:
    """One row of ``olos state show``. The field names are its column names and JSON keys."""

    experiment: str
    partition: int
    generation: int
    offset: int
    bytes: int
    condition: Condition
    origin: Origin


class StateAdmin:
    """Reads the whole state topic of ``settings`` on construction, and again for a reset."""

    def __init__(self, settings: Settings) -> None:
        self._kafka = settings.kafka
        self._cluster = Cluster(settings.kafka)
        self._topology = Topology(settings)
        self._topics = {name: self._cluster.get_existing_topic(name) for name in self._topology.data_topics}
        if self._topology.plans:
            # A missing repartition topic must not prevent a reset. A worker would create this one.
            name, partition_count = self._kafka.repartition_topic, self._kafka.repartition_partitions
            self._topics[name] = self._cluster.describe_topic(name) or Topic(name, "", partition_count)
        self._identities = create_state_identities(settings, self._topics)
        self._index = self._read_state_topic()

    def list_checkpoints(self) -> Iterator[CheckpointInfo]:
        """Yield every checkpoint, ordered by task and then highest position first."""
        for task_id, checkpoints in sorted(self._index.get_checkpoints().items()):
            for checkpoint in checkpoints:
                position, origin = checkpoint.key.position, self._get_origin(checkpoint.key)
                plan = self._topology.plans.get(task_id[0]) if origin == "current" else None
                condition = _get_condition(checkpoint, plan)
                segment_chunks = (
                    chunk for chunks in checkpoint.segments.values() for chunk in chunks.values()
                )
                byte_count = checkpoint.byte_count + sum(map(len, segment_chunks))
                yield CheckpointInfo(*task_id, *position, byte_count, condition, origin)

    def check_reset(self, experiment: str) -> None:
        """Raise OlosError unless ``experiment`` exists and the group has no members."""
        names = self._identities.keys() | {key.experiment for key in self._index.records}
        if experiment not in names:
            raise UsageError(
                f"there is no experiment {experiment!r}{format_suggestion(experiment, sorted(names))}"
            )
        if member_count := self._cluster.get_member_count(min(self._topology.data_topics)):
            raise OlosError(
                f"group {self._kafka.group} still has workers ({member_count}), which would write the "
                "state back: stop them first. One that was killed counts until its session expires."
            )

    def reset_experiment(self, experiment: str) -> None:
        """Delete the state and the estimates of ``experiment``, under any settings. Safe to run again."""
        self.check_reset(experiment)
        state_topic = self._kafka.state_topic
        ensure_topic(self._cluster, state_topic, "Write")
        self._index = self._read_state_topic()
        keys = [key for key in self._index.records if key.experiment == experiment]
        marker = self._create_reset_marker(experiment, keys)
        # The marker alone invalidates every checkpoint and summary, so an interruption revives none.
        self._write_records(
            state_topic, [RecordLocation(marker.encode(), SHARED_PARTITION)], serialize_value(None)
        )
        output_locations = [RecordLocation(key, ANY_PARTITION) for key in self._load_output_keys(experiment)]
        self._write_records(self._kafka.output_topic, output_locations, None)
        self._write_records(state_topic, list(map(self._index.get_location, keys)), None)

    def _create_reset_marker(self, experiment: str, keys: list[StateKey]) -> ResetKey:
        """Return a marker whose generation exceeds those of ``keys`` and of the group's commits."""
        commits = [
            commit
            for name in set(self._topology.task_topics.values())
            if (topic := self._cluster.describe_topic(name))
            for commit in select_task_commits(
                self._cluster.get_committed_offsets(name, range(topic.partition_count))
            ).items()
        ]
        generations = [key.generation for key in keys if isinstance(key, CheckpointKey | ResetKey)]
        generations += [get_committed_generation(commit) for _, commit in commits]
        # After a loss of the state topic, the experiments that were not reset must still report the loss.
        is_state_lost = bool(self._index.find_lost_partitions(partition for partition, _ in commits))
        are_all_reset = self._identities.keys() <= {experiment, *self._index.get_reset_generations()}
        return ResetKey(experiment, max(generations, default=0) + 1, are_all_reset or not is_state_lost)

    def _load_output_keys(self, experiment: str) -> list[bytes]:
        assembler, output_keys = ChunkAssembler(), []
        for key, record in self._index.records.items():
            if isinstance(key, PublishedKey) and key.experiment == experiment:
                try:
                    if value := assembler.add_chunk(key.chunk, record.value() or b""):
                        output_keys = load_value(value, list[bytes])
                except ValueError as error:
                    # A reset is the remedy for unusable state, so such state must not stop it.
                    logger.warning(
                        "experiment %s: its estimates stay, as their keys cannot be read: %s",
                        experiment,
                        error,
                    )
        return output_keys

    def _read_state_topic(self) -> StateTopicIndex:
        index = StateTopicIndex()
        if topic := self._cluster.describe_topic(self._kafka.state_topic):
            with TopicScanner(self._cluster, topic) as scanner:
                index.add_records(scanner.read_to_end())
        return index

    def _get_origin(self, key: CheckpointKey) -> Origin:
        identity = self._identities.get(key.experiment)
        if identity is None:
            return "retired"
        if not identity.has_same_topics(key.topic_id):
            return "other input topic"
        return "current" if key.fingerprint == identity.fingerprint else "other settings"

    def _write_records(self, topic: str, locations: list[RecordLocation], value: bytes | None) -> None:
        """Write ``value`` to each of ``locations``. Raises OlosError unless all are acknowledged."""
        producer = TopicProducer(self._cluster.clients.create_producer(), topic)
        results: list[KafkaError | None] = []
        for key, partition in locations:
            producer.send(key, value, results.append, partition=partition)
        is_flushed = producer.flush()
        for error in filter(None, results):
            raise OlosError(f"the reset is unfinished: {format_delivery_error(error, topic)}")
        if not is_flushed:
            raise OlosError(f"the reset is unfinished: the write to topic {topic} timed out")


def _get_condition(checkpoint: Checkpoint, plan: JoinPlan | None) -> Condition:
    if not checkpoint.is_complete:
        return "incomplete"
    try:
        checkpoint.load_task(plan)
    except UnreadableStateError as error:
        return "newer format" if error.is_newer_format else "unreadable"
    except CorruptRecordError:
        return "damaged"
    return "whole"
