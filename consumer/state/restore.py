"""Restores the tasks of newly assigned partitions, and decides where a task without a checkpoint starts."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from consumer.config import Experiment, Settings
from consumer.config.kafka import KafkaSettings
from consumer.errors import OlosError
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster
from consumer.kafka.consumer import SCAN_POLL_SECONDS, TopicScanner
from consumer.log import logger
from consumer.processing.estimation_task import EstimationTask
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.processing.stream_task import StreamTask
from consumer.state.checkpoint import Checkpoint, StateIdentity, get_committed_generation, select_task_commits
from consumer.state.chunks import UnreadableStateError
from consumer.state.keys import CheckpointKey, ResetKey, SegmentKey, StateKey
from consumer.state.serialization import CorruptRecordError
from consumer.state.topic_index import StateTopicIndex


class GapTolerantTask(Protocol):
    """A task that can continue after records of its partition were deleted unread."""

    experiment: str
    partition: int

    @property
    def next_offset(self) -> int: ...

    def record_gap(self, log_start_offset: int) -> None: ...


class RestoreResult(NamedTuple):
    """The tasks that were loaded from a checkpoint, and the empty tasks of the remaining experiments."""

    restored_tasks: list[StreamTask]
    new_tasks: list[StreamTask]


class StateRestorer:
    """Restores the tasks on ``partitions`` of ``topic`` from ``state_topic``.

    Each ``poll`` reads one batch, so the worker's other tasks keep running in between.
    """

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        identities: dict[str, StateIdentity],
        topic: str,
        state_topic: Topic,
        partitions: set[int],
    ) -> None:
        self.topic, self.partitions = topic, set(partitions)
        self.index = StateTopicIndex(self._is_relevant)
        self._cluster, self._settings = cluster, settings
        self._identities = identities
        # A commit follows its checkpoint. Read in this order, a commit without a checkpoint proves a loss.
        self._commits = select_task_commits(cluster.get_committed_offsets(topic, partitions))
        self._start_offsets: dict[int | None, dict[int, int]] = {}
        self._scanner = TopicScanner(cluster, state_topic)

    def close(self) -> None:
        self._scanner.close()

    def poll(self) -> bool:
        """Read the next batch of the state topic, and return whether ``create_tasks`` may be called."""
        self.index.add_records(self._scanner.poll(SCAN_POLL_SECONDS))
        return self._scanner.has_reached_end

    def create_tasks(self) -> RestoreResult:
        """Return a task for each experiment and partition. Raises OlosError if one would lose data."""
        task_checkpoints, reset_generations = self.index.get_checkpoints(), self.index.get_reset_generations()
        lost_partitions = self.index.find_lost_partitions(self._commits)
        result = RestoreResult([], [])
        for experiment in self._settings.experiments:
            name = experiment.name
            if self._identities[name].task_topic != self.topic:
                continue
            for partition in sorted(self.partitions):
                checkpoints = task_checkpoints.get((name, partition), [])
                if task := load_latest_checkpoint(checkpoints, self._identities[name]):
                    result.restored_tasks.append(task)
                    continue
                if checkpoints:
                    task = self._replace_unusable_task(experiment, checkpoints)
                elif partition in lost_partitions and name not in reset_generations:
                    task = self._replace_lost_task(experiment, partition)
                else:
                    task = self._create_task(experiment, partition, reset_generations.get(name, 0))
                result.new_tasks.append(task)
        return result

    def _is_relevant(self, key: StateKey) -> bool:
        if isinstance(key, SegmentKey) and not self._is_current_segment(key):
            return False
        if isinstance(key, CheckpointKey | SegmentKey):
            return key.partition in self.partitions
        return isinstance(key, ResetKey)

    def _is_current_segment(self, key: SegmentKey) -> bool:
        identity = self._identities.get(key.experiment)
        return bool(identity and (identity.task_topic, identity.fingerprint) == (self.topic, key.fingerprint))

    def _create_task(self, experiment: Experiment, partition: int, generation: int) -> StreamTask:
        """Return an empty task at the offset where ``experiment`` starts."""
        if plan := self._identities[experiment.name].plan:
            # The sources are read only after the task's first summary, so no earlier frame is needed.
            offset = self._cluster.get_end_offsets(self.topic, [partition])[partition]
            return JoinEstimationTask(plan, partition, offset=offset, generation=generation)
        offset = self._get_start_offset(get_start_timestamp_ms(experiment), partition)
        return EstimationTask(experiment, partition, offset=offset, generation=generation)

    def _replace_lost_task(self, experiment: Experiment, partition: int) -> StreamTask:
        cause = f"topic {self._scanner.topic} has lost its state (the group has offsets without it)"
        generation = get_committed_generation(self._commits[partition]) + 1
        return self._rebuild_task(experiment, partition, generation, 0, cause)

    def _replace_unusable_task(self, experiment: Experiment, checkpoints: list[Checkpoint]) -> StreamTask:
        """Return an empty task, given ``checkpoints`` that are corrupt, incomplete or of another identity."""
        identity = self._identities[experiment.name]
        latest = next((checkpoint for checkpoint in checkpoints if checkpoint.is_complete), checkpoints[0])
        key, generation = latest.key, checkpoints[0].key.generation + 1
        if not identity.has_same_topics(key.topic_id):
            topics = " or ".join(identity.plan.topics) if identity.plan else self.topic
            raise OlosError(
                f"experiment {key.experiment}: the input topic {topics} was recreated, or is not "
                f"the one that its state came from; to start again: olos state reset {key.experiment}"
            )
        if key.fingerprint != identity.fingerprint:
            cause = f"its settings changed ({_describe_changes(latest, identity)}), and the old state is kept"
        elif latest.is_complete:
            cause = "its checkpoint is damaged"
        else:
            cause, generation = "it has no complete checkpoint", checkpoints[0].key.generation
        return self._rebuild_task(experiment, key.partition, generation, key.first_offset, cause)

    def _rebuild_task(
        self, experiment: Experiment, partition: int, generation: int, first_offset: int, cause: str
    ) -> StreamTask:
        """Return a task that reads the input again. It has a gap if ``first_offset`` has been deleted."""
        task = self._create_task(experiment, partition, generation)
        # A join task detects a gap later, when its sources are read.
        if isinstance(task, EstimationTask):
            log_start_offset = self._get_start_offset(None, partition)
            if first_offset < log_start_offset and task.next_offset <= log_start_offset:
                task.start_at(first_offset)
                handle_offset_gap(task, self.topic, log_start_offset, self._settings.kafka, cause=cause)
        logger.warning("experiment %s: %s; rebuilding it from the input", experiment.name, cause)
        return task

    def _get_start_offset(self, timestamp_ms: int | None, partition: int) -> int:
        """Return the offset of ``partition`` for ``timestamp_ms``, or for None its log start offset."""
        if timestamp_ms not in self._start_offsets:
            self._start_offsets[timestamp_ms] = (
                self._cluster.get_log_start_offsets(self.topic, self.partitions)
                if timestamp_ms is None
                else self._cluster.get_offsets_for_time(self.topic, self.partitions, timestamp_ms)
            )
        return self._start_offsets[timestamp_ms][partition]


def get_start_timestamp_ms(experiment: Experiment) -> int | None:
    """Return the record timestamp at which ``experiment`` starts, or None if it reads every record.

    With a ``time`` field, the decoder applies ``start`` to that field instead.
    """
    if isinstance(experiment.start, datetime) and experiment.time is None:
        return round(experiment.start.timestamp() * 1000)
    return None


def load_latest_checkpoint(checkpoints: list[Checkpoint], identity: StateIdentity) -> StreamTask | None:
    """Return the task in the first of ``checkpoints`` that has ``identity`` and is intact, or None.

    ``checkpoints`` are ordered highest position first. Raises OlosError if that checkpoint is unreadable.
    """
    keys = [checkpoint.key for checkpoint in checkpoints]
    other_generations = [key.generation for key in keys if key.fingerprint != identity.fingerprint]
    for key, checkpoint in zip(keys, checkpoints, strict=True):
        if key.fingerprint != identity.fingerprint or not checkpoint.is_complete:
            continue
        description = f"the checkpoint of partition {key.partition} at offset {key.offset}"
        try:
            task = checkpoint.load_task(identity.plan)
        except CorruptRecordError as error:
            logger.warning("%s is damaged: %s", f"experiment {key.experiment}: {description}", error)
            continue
        except UnreadableStateError as error:
            raise error.to_fatal_error(key.experiment, description) from None
        if isinstance(task, JoinEstimationTask) and key.repartition_topic_id != identity.repartition_topic_id:
            logger.warning("experiment %s: topic %s was recreated", key.experiment, identity.task_topic)
            task.restart_at(0)
        # Readers of the output have seen the generations of other settings, and drop lower positions.
        task.raise_generation(max(other_generations, default=-1) + 1)
        return task
    return None


def handle_offset_gap(
    task: GapTolerantTask, topic: str, log_start_offset: int, settings: KafkaSettings, *, cause: str = ""
) -> None:
    """Move ``task`` past the deleted records below ``log_start_offset``, or raise if ``on_gap`` is "stop".

    ``cause`` says why the task needs those records again, if it does.
    """
    description = (
        f"experiment {task.experiment}: {cause and f'{cause}, and '}offsets {task.next_offset} to "
        f"{log_start_offset - 1} of partition {task.partition} are no longer in topic {topic}"
    )
    if settings.on_gap == "stop":
        raise OlosError(
            f'{description}. To continue without them and publish the gap, set kafka.on_gap = "continue"; '
            f"to start again from the remaining records: olos state reset {task.experiment}"
        )
    logger.warning("%s; continuing without them", description)
    task.record_gap(log_start_offset)


def _describe_changes(checkpoint: Checkpoint, identity: StateIdentity) -> str:
    with suppress(ValueError):
        return "; ".join(_list_differences(checkpoint.load_settings(), identity.fingerprint_settings))
    return "the old ones cannot be read"


def _list_differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name in old | new:
        old_value, new_value = old.get(name), new.get(name)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            yield from _list_differences(old_value, new_value, f"{prefix}{name}.")
        elif old_value != new_value:
            yield f"{prefix}{name} was {old_value!r:.300} and is now {new_value!r:.300}"
