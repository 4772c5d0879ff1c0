"""The commit protocol: dead letters, join segments, checkpoints and group offsets, acknowledged in turn."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError

from consumer.kafka.cluster import CommittedOffset
from consumer.kafka.errors import UnavailableError
from consumer.kafka.producer import TopicProducer, format_delivery_error
from consumer.log import logger
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.processing.stream_task import StreamTask
from consumer.state.checkpoint import Checkpoint, StateIdentity, create_commit
from consumer.state.keys import CheckpointKey, Position, SegmentKey, TaskId
from consumer.state.segments import SegmentTracker
from consumer.state.serialization import split_chunks
from consumer.state.topic_index import RecordLocation, StateTopicIndex
from consumer.state.topic_monitor import TopicMonitor

_WRITE_TIMEOUT_SECONDS = 10
# Large states are written less often, which bounds the state topic's traffic.
_MAX_BYTES_PER_SECOND = 2_000_000


class WriteStatistics(NamedTuple):
    """One successful write of checkpoints. ``end_time`` is a Unix time."""

    end_time: float
    duration_seconds: float
    byte_count: int


class CheckpointWriter:
    """Writes checkpoints, and tombstones one only after a higher one of its own is acknowledged.

    That also holds for a zombie worker, so the highest checkpoint is never deleted.
    ``flush_dead_letters`` takes a timeout in seconds and returns whether all dead letters are stored.
    ``cooldown_seconds`` is the minimum delay before the next periodic write.
    """

    def __init__(
        self,
        producer: TopicProducer,
        topic_monitor: TopicMonitor,
        identities: dict[str, StateIdentity],
        flush_dead_letters: Callable[[float], bool],
        commit_offsets: Callable[[str, dict[int, CommittedOffset]], None],
    ) -> None:
        self.cooldown_seconds = 0.0
        self.failure_count = 0
        self.last_write: WriteStatistics | None = None
        self._producer, self._topic_monitor, self._identities = producer, topic_monitor, identities
        self._flush_dead_letters, self._commit_offsets = flush_dead_letters, commit_offsets
        self._durable_tasks: set[TaskId] = set()
        self._checkpointed_positions: dict[TaskId, Position] = {}
        self._stored_chunks: dict[TaskId, dict[RecordLocation, Position]] = {}
        self._obsolete_chunks: set[RecordLocation] = set()
        self._segments = SegmentTracker()

    def add_restored_tasks(self, topic: str, tasks: Iterable[StreamTask], index: StateTopicIndex) -> None:
        """Register the ``tasks`` of ``topic`` restored from ``index``, and take over its cleanup."""
        fingerprints = {
            name: identity.fingerprint
            for name, identity in self._identities.items()
            if identity.task_topic == topic
        }
        for key in index.records:
            if isinstance(key, CheckpointKey) and key.fingerprint == fingerprints.get(key.experiment):
                self._stored_chunks.setdefault(key.task_id, {})[index.get_location(key)] = key.position
            elif isinstance(key, SegmentKey) and key.fingerprint == fingerprints.get(key.experiment):
                self._segments.add_stored_segment(key, index)
        for task in tasks:
            self._durable_tasks.add(task.task_id)
            if isinstance(task, JoinEstimationTask):
                self._segments.mark_referenced(task.task_id, task.segment_names)
            if task.position in self._stored_chunks[task.task_id].values():
                self._checkpointed_positions[task.task_id] = task.position

    def remove_tasks(self, tasks: Iterable[StreamTask]) -> None:
        """Stop tracking ``tasks``. Their checkpoints remain for the next owner."""
        for task in tasks:
            self._durable_tasks.discard(task.task_id)
            self._checkpointed_positions.pop(task.task_id, None)
            self._stored_chunks.pop(task.task_id, None)
            self._segments.remove_task(task.task_id)

    def has_checkpoint(self, task: StreamTask) -> bool:
        """Return whether the state topic records where ``task`` starts."""
        return task.task_id in self._durable_tasks

    def commit_tasks(self, tasks: list[StreamTask]) -> bool:
        """Checkpoint those of ``tasks`` that have advanced, commit the offsets, and return the success.

        ``tasks`` must include every task of their partitions. Blocks until the writes are acknowledged.
        """
        advanced = [task for task in tasks if self._checkpointed_positions.get(task.task_id) != task.position]
        try:
            if advanced:
                self._write_checkpoints(advanced)
        except UnavailableError as error:
            self.failure_count += 1
            logger.warning("the checkpoint failed, and offsets were not committed: %s", error)
            return False
        finally:
            self._send_tombstones()
        for topic in {self._identities[task.experiment].task_topic for task in tasks}:
            topic_tasks = [task for task in tasks if self._identities[task.experiment].task_topic == topic]
            self._commit_offsets(topic, _compute_commits(topic_tasks))
        return True

    def _write_checkpoints(self, tasks: list[StreamTask]) -> None:
        start_time = time.monotonic()
        self._topic_monitor.check_topic_ids()
        if not self._flush_dead_letters(_WRITE_TIMEOUT_SECONDS):
            raise UnavailableError("dead letters are waiting to be stored")
        segment_byte_count = self._write_segments(
            [task for task in tasks if isinstance(task, JoinEstimationTask)]
        )
        sent_chunks: dict[TaskId, list[RecordLocation]] = {}
        unacknowledged: dict[TaskId, set[RecordLocation]] = {}
        errors: list[KafkaError] = []
        byte_count = 0
        for task in tasks:
            if not self._producer.wait_for_capacity(_WRITE_TIMEOUT_SECONDS):
                break
            checkpoint = Checkpoint.from_task(task, self._identities[task.experiment])
            unacknowledged[task.task_id] = set()
            sent_chunks[task.task_id] = self._send_chunks(
                task, checkpoint.chunks.items(), unacknowledged[task.task_id], errors
            )
            byte_count += checkpoint.byte_count
        self._producer.flush(_WRITE_TIMEOUT_SECONDS)
        for task in tasks[: len(sent_chunks)]:
            if unacknowledged[task.task_id]:
                self._obsolete_chunks.update(sent_chunks[task.task_id])
            else:
                self._record_checkpoint(task, sent_chunks[task.task_id])
        # Segments do not count: each is written once, so a longer interval would save nothing.
        self.cooldown_seconds = byte_count / _MAX_BYTES_PER_SECOND
        if len(sent_chunks) < len(tasks) or any(unacknowledged.values()):
            raise self._create_write_error(errors)
        duration_seconds = time.monotonic() - start_time
        self.last_write = WriteStatistics(time.time(), duration_seconds, byte_count + segment_byte_count)

    def _write_segments(self, tasks: list[JoinEstimationTask]) -> int:
        """Store the new segments of ``tasks``, and return their size in bytes. Raises UnavailableError."""
        join_checkpoints = [task.create_checkpoint() for task in tasks]
        unacknowledged: set[RecordLocation] = set()
        errors: list[KafkaError] = []
        byte_count = 0
        for task, join_checkpoint in zip(tasks, join_checkpoints, strict=True):
            fingerprint = self._identities[task.experiment].fingerprint
            for name, data in join_checkpoint.new_segments.items():
                if errors or not self._producer.wait_for_capacity(_WRITE_TIMEOUT_SECONDS):
                    raise self._create_write_error(errors)
                chunks = [
                    (SegmentKey(*task.task_id, fingerprint, name, index), chunk)
                    for index, chunk in enumerate(split_chunks(data))
                ]
                locations = self._send_chunks(task, chunks, unacknowledged, errors)
                self._segments.add_segment(task.task_id, name, locations)
                byte_count += len(data)
        if unacknowledged:
            self._producer.flush(_WRITE_TIMEOUT_SECONDS)
        if unacknowledged:
            raise self._create_write_error(errors)
        for task, join_checkpoint in zip(tasks, join_checkpoints, strict=True):
            task.acknowledge_checkpoint(join_checkpoint)
        return byte_count

    def _create_write_error(self, errors: list[KafkaError]) -> UnavailableError:
        topic = self._producer.topic
        return UnavailableError(
            format_delivery_error(errors[0], topic) if errors else f"the write to topic {topic} timed out"
        )

    def _send_chunks(
        self,
        task: StreamTask,
        chunks: Iterable[tuple[CheckpointKey | SegmentKey, bytes]],
        unacknowledged: set[RecordLocation],
        errors: list[KafkaError],
    ) -> list[RecordLocation]:
        """Send ``chunks`` and return their locations. Deliveries update ``unacknowledged`` and ``errors``."""

        def on_delivery(location: RecordLocation, error: KafkaError | None) -> None:
            if error:
                errors.append(error)
            else:
                unacknowledged.discard(location)

        unshared_count = self._topic_monitor.state_topic.partition_count - 1
        partition = 1 + task.partition % unshared_count if unshared_count else 0
        locations = []
        for key, chunk in chunks:
            locations.append(location := RecordLocation(key.encode(), partition))
            unacknowledged.add(location)
            self._producer.send(location.key, chunk, partial(on_delivery, location), partition=partition)
        return locations

    def _record_checkpoint(self, task: StreamTask, locations: list[RecordLocation]) -> None:
        """Register the acknowledged checkpoint at ``locations``, which makes lower ones obsolete."""
        stored = self._stored_chunks.get(task.task_id, {})
        retained = {location: position for location, position in stored.items() if position >= task.position}
        self._obsolete_chunks.update(stored.keys() - retained.keys())
        # A retained checkpoint of another writer may refer to segments that this task does not know.
        if isinstance(task, JoinEstimationTask) and not retained:
            self._obsolete_chunks |= self._segments.take_obsolete_chunks(task.task_id, task.segment_names)
        self._stored_chunks[task.task_id] = retained | dict.fromkeys(locations, task.position)
        self._checkpointed_positions[task.task_id] = task.position
        self._durable_tasks.add(task.task_id)

    def _send_tombstones(self) -> None:
        # A failed tombstone leaves only an obsolete chunk, which the partition's next owner deletes.
        for key, partition in self._obsolete_chunks:
            self._producer.send(key, None, lambda _: None, partition=partition)
        self._obsolete_chunks.clear()


def _compute_commits(tasks: list[StreamTask]) -> dict[int, CommittedOffset]:
    """Return, by partition, a commit of the highest generation and the lowest offset of ``tasks``."""
    positions: dict[int, Position] = {}
    for task in tasks:
        generation, offset = positions.get(task.partition, task.position)
        positions[task.partition] = max(generation, task.generation), min(offset, task.next_offset)
    return {partition: create_commit(*position) for partition, position in positions.items()}
