"""The live records of the state topic: what remains after every overwrite and tombstone."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from confluent_kafka import Message
from msgspec.structs import replace

from consumer.state.checkpoint import Checkpoint
from consumer.state.keys import CheckpointKey, ResetKey, SegmentKey, StateKey, TaskId, decode_key


class RecordLocation(NamedTuple):
    """The key bytes and the state topic partition that a tombstone for a record must have."""

    key: bytes
    partition: int


class StateTopicIndex:
    """``records`` holds the latest record of each key that satisfies ``predicate``, in order of arrival."""

    def __init__(self, predicate: Callable[[StateKey], bool] = lambda _: True) -> None:
        self.records: dict[StateKey, Message] = {}
        self._predicate = predicate

    def add_records(self, records: Iterable[Message]) -> None:
        """Apply ``records``, which must be in offset order within each partition."""
        for record in records:
            key = decode_key(record.key())
            if key is None or not self._predicate(key):
                continue
            self.records.pop(key, None)
            if record.value() is not None:
                self.records[key] = record

    def get_location(self, key: StateKey) -> RecordLocation:
        record = self.records[key]
        return RecordLocation(record.key() or b"", record.partition() or 0)

    def get_reset_generations(self) -> dict[str, int]:
        """Return the generation of the latest reset of each experiment that has one."""
        markers = [key for key in self.records if isinstance(key, ResetKey)]
        return {key.experiment: key.generation for key in sorted(markers, key=lambda key: key.generation)}

    def find_lost_partitions(self, committed_partitions: Iterable[int]) -> set[int]:
        """Return those of ``committed_partitions`` whose lack of checkpoints no reset explains."""
        if any(isinstance(key, ResetKey) and key.explains_commits for key in self.records):
            return set()
        return set(committed_partitions) - {partition for _, partition in self.get_checkpoints()}

    def get_checkpoints(self) -> dict[TaskId, list[Checkpoint]]:
        """Return each task's checkpoints since its last reset, complete or not, highest position first."""
        by_first_key: dict[CheckpointKey, Checkpoint] = {}
        segments: dict[tuple[TaskId, str], dict[str, dict[int, bytes]]] = defaultdict(dict)
        for key, record in self.records.items():
            if isinstance(key, CheckpointKey):
                first_key = replace(key, chunk=0)
                checkpoint = Checkpoint(first_key, segments=segments[key.task_id, key.fingerprint])
                by_first_key.setdefault(first_key, checkpoint).chunks[key] = record.value() or b""
            elif isinstance(key, SegmentKey):
                chunks = segments[key.task_id, key.fingerprint].setdefault(key.name, {})
                chunks[key.chunk] = record.value() or b""
        reset_generations = self.get_reset_generations()
        by_task: dict[TaskId, list[Checkpoint]] = {}
        for key in sorted(by_first_key, key=lambda key: key.position, reverse=True):
            if key.generation >= reset_generations.get(key.experiment, 0):
                by_task.setdefault(key.task_id, []).append(by_first_key[key])
        return by_task
