"""Estimates on the rows of an event join, with one estimator for each task and window."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from consumer.join.frames import decode_frame
from consumer.join.plan import JoinPlan
from consumer.join.row_store import RowStore, ScoredUnits
from consumer.join.serialization import deserialize_value, serialize_value
from consumer.join.statistics import JoinStatistics
from consumer.join.task import JoinCheckpoint, JoinTask, list_segment_names
from consumer.processing.estimation_task import EstimationTask
from consumer.processing.partition_summary import PartitionSummary
from consumer.processing.stream_task import StreamTask, TaskSummary


@dataclass(frozen=True)
class JoinSummary(TaskSummary):
    """An immutable snapshot of a ``JoinEstimationTask``.

    Attributes:
        windows: The summary of each of ``JoinPlan.windows``. Its ``next_offset`` counts the scored units.
        serialized_statistics: See ``statistics``.
    """

    windows: list[PartitionSummary]
    serialized_statistics: bytes | None

    @property
    def statistics(self) -> JoinStatistics | None:
        """The task's share of the join's statistics. In a replay, task 0 has them all and others ``None``."""
        data = self.serialized_statistics
        return None if data is None else deserialize_value(data, JoinStatistics)


class JoinEstimationTask(StreamTask):
    """The join and the estimators of the experiment in ``plan``, on one partition of the repartition topic.

    The stored state holds the join's manifest but not its segments, so ``create_checkpoint`` must precede
    ``to_state``, and ``restore_join`` must follow ``from_state``.
    """

    transient = ("_join", "_summary")

    def __init__(self, plan: JoinPlan, partition: int, *, offset: int = 0, generation: int = 0) -> None:
        super().__init__(plan.experiment.name, partition, offset, generation)
        self._windows = _create_window_tasks(plan, partition, generation)
        self._manifest: bytes | None = None
        self._join = JoinTask(plan)
        self._summary: JoinSummary | None = None

    @property
    def store(self) -> RowStore:
        """The join's rows, for ``check_capacity``."""
        return self._join.store

    @property
    def segment_names(self) -> frozenset[str]:
        """The names of the segments that ``restore_join`` reads."""
        return list_segment_names(self._get_manifest())

    def restore_join(self, plan: JoinPlan, read_segment: Callable[[str], bytes]) -> None:
        """Load the join of a task that ``from_state`` returned. Raises StateFormatError."""
        self._join = JoinTask.restore(plan, self._get_manifest(), read_segment)

    def add_frames(self, records: Iterable[tuple[int, bytes]], next_offset: int) -> None:
        """Join the frames, score the units whose windows have closed, and advance to ``next_offset``.

        ``records`` holds the offset and the value of each frame. Those that the task is past are skipped.
        A value that cannot be decoded raises StateFormatError, and leaves the task unchanged.
        """
        if frames := [decode_frame(value) for offset, value in records if offset >= self.next_offset]:
            self._manifest = None
            for frame in frames:
                self._join.add_frame(frame)
            for scored in self._join.release_rows():
                _score_units(self._windows, scored)
        self.advance_to(next_offset)

    def restart_at(self, offset: int) -> None:
        """Continue at ``offset`` of an expired or recreated repartition topic, in a new generation.

        No data is lost: the join reports the missing frames, and their source records are read again.
        """
        self.next_offset = offset
        self.generation += 1

    def create_checkpoint(self) -> JoinCheckpoint:
        """Update the manifest that ``to_state`` stores, and return the segments that it refers to."""
        checkpoint = self._join.create_checkpoint()
        self._manifest = checkpoint.manifest
        return checkpoint

    def acknowledge_checkpoint(self, checkpoint: JoinCheckpoint) -> None:
        """Record that the ``new_segments`` of ``checkpoint`` are stored."""
        self._join.acknowledge_checkpoint(checkpoint)

    def get_summary(self) -> JoinSummary:
        """Return an immutable summary. A window's estimator is summarized again only after new rows."""
        if self._summary is None or self._summary.position != self.position:
            self._summary = JoinSummary(
                **self._get_summary_fields(),
                windows=[window.get_summary() for window in self._windows],
                serialized_statistics=serialize_value(self._join.get_statistics()),
            )
        return self._summary

    def _get_manifest(self) -> bytes:
        if self._manifest is None:
            raise RuntimeError("the task has no current manifest: call create_checkpoint first")
        return self._manifest


class FileEstimation:
    """The estimators of ``task_count`` tasks, for the rows that a ``FileJoin`` of ``plan`` releases."""

    def __init__(self, plan: JoinPlan, task_count: int) -> None:
        self._experiment = plan.experiment.name
        self._tasks = [_create_window_tasks(plan, partition, 0) for partition in range(task_count)]

    def add_rows(self, task_index: int, scored: ScoredUnits) -> None:
        _score_units(self._tasks[task_index], scored)

    def get_summaries(self, statistics: JoinStatistics) -> list[JoinSummary]:
        """Return each task's summary, given the join's ``statistics``. An offset counts scored units."""
        return [
            JoinSummary(
                experiment=self._experiment,
                partition=partition,
                generation=0,
                next_offset=windows[0].next_offset,
                first_generation=0,
                first_offset=0,
                skipped_offset_count=0,
                windows=[window.get_summary() for window in windows],
                serialized_statistics=None if partition else serialize_value(statistics),
            )
            for partition, windows in enumerate(self._tasks)
        ]


def _create_window_tasks(plan: JoinPlan, partition: int, generation: int) -> list[EstimationTask]:
    return [EstimationTask(window.experiment, partition, generation=generation) for window in plan.windows]


def _score_units(windows: list[EstimationTask], scored: ScoredUnits) -> None:
    window, row_count = windows[scored.window_index], len(scored.rows)
    window.add_records(scored.rows, (), record_count=row_count, next_offset=window.next_offset + row_count)
