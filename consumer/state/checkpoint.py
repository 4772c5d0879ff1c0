"""The conversion between a task's state and the records of its checkpoint."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from consumer.config import Settings
from consumer.join.changelog import compute_segment_name
from consumer.join.plan import JoinPlan
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import CommittedOffset
from consumer.kafka.topology import Topology
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.processing.stream_task import StreamTask
from consumer.state.chunks import UnreadableStateError, load_value
from consumer.state.keys import CheckpointKey, compute_fingerprint
from consumer.state.serialization import CorruptRecordError, serialize_value, split_chunks
from estimators.serialization.errors import NewerFormatError, StateFormatError

_SOURCE_METADATA_PREFIX = "source:"


@dataclass
class StateIdentity:
    """What an experiment's states are a function of: its fingerprint settings and the ids of its topics.

    States with different values of ``fingerprint`` are never merged, or restored in place of one another.

    Attributes:
        topic_id: The input topic's id, or for a join, NAME:ID of each source topic, separated by commas.
        task_topic: The topic that the experiment's tasks consume.
        plan: The join plan, or None for an experiment on finished rows.
        repartition_topic_id: The id of ``task_topic`` for a join. It is not part of the fingerprint.
    """

    fingerprint_settings: dict[str, Any]
    topic_id: str
    task_topic: str
    plan: JoinPlan | None = None
    repartition_topic_id: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        self.fingerprint = compute_fingerprint(self.fingerprint_settings, self.topic_id)

    def has_same_topics(self, stored_topic_id: str) -> bool:
        """Return whether a state with ``stored_topic_id`` shares a topic, and none has been recreated."""
        stored_ids, current_ids = (
            dict(entry.rpartition(":")[::2] for entry in text.split(","))
            for text in (stored_topic_id, self.topic_id)
        )
        is_recreated = any(stored_ids.get(name, value) != value for name, value in current_ids.items())
        return not is_recreated and not set(stored_ids.values()).isdisjoint(current_ids.values())


def create_state_identities(settings: Settings, topics: Mapping[str, Topic]) -> dict[str, StateIdentity]:
    """Return the state identity of each experiment, given the consumed ``topics`` by name."""
    topology, identities = Topology(settings), {}
    for experiment in settings.experiments:
        fingerprint_settings = settings.get_fingerprint_settings(experiment)
        topic = topics[topology.task_topics[experiment.name]]
        if plan := topology.plans.get(experiment.name):
            source_ids = ",".join(f"{name}:{topics[name].id}" for name in sorted(plan.topics))
            fingerprint_settings["task_count"] = topic.partition_count
            identity = StateIdentity(fingerprint_settings, source_ids, topic.name, plan, topic.id)
        else:
            identity = StateIdentity(fingerprint_settings, topic.id, topic.name)
        identities[experiment.name] = identity
    return identities


def get_task_partitions(
    identities: Mapping[str, StateIdentity], topics: Mapping[str, Topic]
) -> dict[str, range]:
    """Return the partitions that have a task, by experiment, given the consumed ``topics`` by name."""
    return {name: range(topics[identity.task_topic].partition_count) for name, identity in identities.items()}


@dataclass
class Checkpoint:
    """``key`` is the key of the first chunk. ``chunks`` holds the chunks that are available, by key.

    ``segments`` holds the chunks of the join segments that are available, by segment name and chunk index.
    """

    key: CheckpointKey
    chunks: dict[CheckpointKey, bytes] = field(default_factory=dict)
    segments: dict[str, dict[int, bytes]] = field(default_factory=dict)

    @classmethod
    def from_task(cls, state: StreamTask, identity: StateIdentity) -> Checkpoint:
        """Serialize ``state``, with the settings of ``identity``, under a new writer id."""
        chunks = split_chunks(
            serialize_value({"settings": identity.fingerprint_settings, "state": state.to_state(binary=True)})
        )
        key = CheckpointKey(
            experiment=state.experiment,
            partition=state.partition,
            fingerprint=identity.fingerprint,
            topic_id=identity.topic_id,
            first_offset=state.first_offset,
            generation=state.generation,
            offset=state.next_offset,
            writer=secrets.token_hex(6),
            chunks=len(chunks),
            repartition_topic_id=identity.repartition_topic_id,
        )
        return cls(key, {replace(key, chunk=index): chunk for index, chunk in enumerate(chunks)})

    @property
    def is_complete(self) -> bool:
        """Whether every chunk is available."""
        return len(self.chunks) == self.key.chunks

    @property
    def byte_count(self) -> int:
        return sum(map(len, self.chunks.values()))

    def load_task(self, plan: JoinPlan | None = None) -> StreamTask:
        """Return the stored task, with its join if ``plan`` is given. Raises as ``load_value`` does."""
        task = load_value(self._join_chunks(), lambda contents: StreamTask.from_state(contents["state"]))
        if plan and isinstance(task, JoinEstimationTask):
            for name in task.segment_names:
                self._check_segment(name)
            try:
                task.restore_join(plan, self._read_segment)
            except (NewerFormatError, StateFormatError) as error:
                raise UnreadableStateError(error) from error
        return task

    def load_settings(self) -> dict[str, Any]:
        """Return the fingerprint settings of the stored state. Raises as ``load_value`` does."""
        return load_value(self._join_chunks(), lambda contents: dict(contents["settings"]))

    def _check_segment(self, name: str) -> None:
        if compute_segment_name(self._read_segment(name)) != name:
            raise CorruptRecordError(f"segment {name} is missing, incomplete or corrupt")

    def _read_segment(self, name: str) -> bytes:
        return b"".join(chunk for _, chunk in sorted(self.segments.get(name, {}).items()))

    def _join_chunks(self) -> bytes:
        return b"".join(self.chunks[key] for key in sorted(self.chunks, key=lambda key: key.chunk))


def create_commit(generation: int, offset: int) -> CommittedOffset:
    """Return a group offset that carries ``generation``, which then survives a loss of the state topic."""
    return CommittedOffset(offset, str(generation))


def create_source_metadata(
    identities: Mapping[str, StateIdentity], reset_generations: Mapping[str, int]
) -> str:
    """Return the text that a source offset is committed with. It changes if any of its readers does."""
    readers = {
        name: (value.fingerprint, reset_generations.get(name, 0)) for name, value in identities.items()
    }
    return _SOURCE_METADATA_PREFIX + compute_fingerprint(readers, "")


def select_task_commits(commits: Mapping[int, CommittedOffset]) -> dict[int, CommittedOffset]:
    """Return those of ``commits`` that imply a checkpoint, which the offsets of a source do not."""
    return {
        partition: commit
        for partition, commit in commits.items()
        if not commit.metadata.startswith(_SOURCE_METADATA_PREFIX)
    }


def get_committed_generation(commit: CommittedOffset) -> int:
    """Return the generation that ``commit`` carries, or 0 if another tool wrote it."""
    return int(commit.metadata) if commit.metadata.isdecimal() else 0
