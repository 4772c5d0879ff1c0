"""What the runtime needs of every task: its identity, its position and its summary."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

from estimators.serialization.storable import Storable


@dataclass(frozen=True)
class TaskSummary(Storable):
    """An immutable snapshot of a ``StreamTask``, with the same attributes.

    It covers the records from ``first_offset`` to ``next_offset``. A reset changes ``first_generation``, and
    an offset gap does not.
    """

    experiment: str
    partition: int
    generation: int
    next_offset: int
    first_generation: int
    first_offset: int
    skipped_offset_count: int

    @property
    def position(self) -> tuple[int, int]:
        """The generation and the next offset, which order the summaries of one task."""
        return self.generation, self.next_offset


class StreamTask(Storable, ABC):
    """The state of one experiment on one partition: a pure function of the settings and the records so far.

    Only the task assigns its offsets and generation. No method blocks or performs I/O, and the task can be
    checkpointed whenever one has returned.

    Args:
        experiment: The experiment's name.
        partition: The partition that the task consumes.
        offset: The offset of the first record to consume.
        generation: The initial generation.

    Attributes:
        generation: Increases at a reset or an offset gap, so that ``position`` never decreases.
        next_offset: The offset of the next record. The state includes every earlier one that was read.
        first_generation, first_offset: The position at which the task was empty.
        skipped_offset_count: The number of offsets that were deleted before they were read.
    """

    def __init__(self, experiment: str, partition: int, offset: int, generation: int) -> None:
        self.experiment, self.partition = experiment, partition
        self.generation = self.first_generation = generation
        self.next_offset = self.first_offset = offset
        self.skipped_offset_count = 0

    @property
    def task_id(self) -> tuple[str, int]:
        """The experiment name and the partition."""
        return self.experiment, self.partition

    @property
    def position(self) -> tuple[int, int]:
        """The generation and the next offset. Of two states of a task, the later has the greater position."""
        return self.generation, self.next_offset

    def start_at(self, offset: int) -> None:
        """Make ``offset`` the first offset of a task that has consumed no record."""
        self.first_offset = self.next_offset = offset

    def advance_to(self, offset: int) -> None:
        """Record that the partition has no unread record below ``offset``. The offset never decreases."""
        self.next_offset = max(self.next_offset, offset)

    def raise_generation(self, minimum: int) -> None:
        """Raise the generation to at least ``minimum``, keeping the state."""
        self.generation = max(self.generation, minimum)

    def record_gap(self, log_start_offset: int) -> None:
        """Skip the deleted records below ``log_start_offset``, and start a new generation."""
        self.skipped_offset_count += log_start_offset - self.next_offset
        self.next_offset = log_start_offset
        self.generation += 1

    @abstractmethod
    def get_summary(self) -> TaskSummary:
        """Return an immutable summary of the task at ``position``."""

    def _get_summary_fields(self) -> dict[str, Any]:
        """Return the arguments of ``TaskSummary``."""
        return {field.name: getattr(self, field.name) for field in fields(TaskSummary)}
