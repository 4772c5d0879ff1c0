"""The keys of the state topic, which are JSON objects. Later versions may add fields, but not remove any."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import msgspec

# Every worker consumes this partition continuously, so checkpoints use it only if there is no other.
SHARED_PARTITION = 0

TaskId = tuple[str, int]
"""An experiment and a partition of the topic that the task consumes."""
Position = tuple[int, int]
"""A generation and an offset, compared in that order."""


class _Key(msgspec.Struct, frozen=True, tag_field="kind"):
    experiment: str

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class CheckpointKey(_Key, frozen=True, tag="checkpoint"):
    """The chunk with index ``chunk`` of a checkpoint that has ``chunks`` of them.

    ``writer`` is unique to each attempt, so no checkpoint overwrites another. ``repartition_topic_id``
    identifies the topic that ``offset`` refers to, and is absent for a task on the input topic.
    """

    partition: int
    fingerprint: str
    topic_id: str
    first_offset: int
    generation: int
    offset: int
    writer: str
    chunks: int
    chunk: int = 0
    repartition_topic_id: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def task_id(self) -> TaskId:
        return self.experiment, self.partition

    @property
    def position(self) -> Position:
        return self.generation, self.offset


class SegmentKey(_Key, frozen=True, tag="segment"):
    """One chunk of the join segment ``name``, which is a hash of its content. Checkpoints refer to it."""

    partition: int
    fingerprint: str
    name: str
    chunk: int

    @property
    def task_id(self) -> TaskId:
        return self.experiment, self.partition


class SummaryKey(_Key, frozen=True, tag="summary"):
    """One chunk of a task's summary. The next summary overwrites it."""

    partition: int
    fingerprint: str
    chunk: int = 0


class AlarmsKey(_Key, frozen=True, tag="alarms", omit_defaults=True):
    """One chunk of an experiment's alarm state. ``chunk`` is None for format 1, which has no chunks."""

    fingerprint: str
    chunk: int | None = None


class PublishedKey(_Key, frozen=True, tag="published", omit_defaults=True):
    """One chunk of the list of an experiment's output keys, which any publisher needs to tombstone them.

    ``chunk`` is None for format 1, which has no chunks.
    """

    chunk: int | None = None


class ResetKey(_Key, frozen=True, tag="reset", omit_defaults=True):
    """A reset marker, which invalidates the experiment's checkpoints and summaries below ``generation``.

    ``explains_commits`` is true if the reset, and not a loss of the state topic, is the reason why the
    group may have committed offsets without checkpoints.
    """

    generation: int
    explains_commits: bool = False


StateKey = CheckpointKey | SegmentKey | SummaryKey | AlarmsKey | PublishedKey | ResetKey

_DECODER = msgspec.json.Decoder(StateKey)


def decode_key(data: bytes | None) -> StateKey | None:
    """Return the key that ``data`` encodes, or None if it is of an unknown kind or another application."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        key: StateKey = _DECODER.decode(data or b"")
        return key
    return None


def compute_fingerprint(fingerprint_settings: dict[str, Any], topic_id: str) -> str:
    """Return a hash of everything, besides the records, that a task's state is a function of."""
    canonical_json = json.dumps([fingerprint_settings, topic_id], sort_keys=True)
    return hashlib.sha256(canonical_json.encode()).hexdigest()[:16]
