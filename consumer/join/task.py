"""A join task: the frames of one partition of the repartition topic in, ordered unit rows out."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumer.decoding.timestamps import NO_TIME
from consumer.join.changelog import Changelog, ChangelogState
from consumer.join.columns import count_rows, decode_columns, take_rows
from consumer.join.frames import Frame, FrameHeader
from consumer.join.plan import JoinPlan
from consumer.join.row_store import ScoredUnits, StoreState
from consumer.join.serialization import deserialize_value, serialize_value
from consumer.join.statistics import EVENTS, EXPOSURES, Category, JoinStatistics, RecentCounts
from consumer.join.watermarks import WatermarkState, WatermarkTracker
from consumer.join.window_store import create_store

# A record's weight in the recent counts falls by a factor of e over this many records of its source.
_DECAY_RECORD_COUNT = 2000


class _Manifest(Struct):
    watermarks: WatermarkState
    store: StoreState
    changelogs: dict[str, ChangelogState]
    progress_clock: int
    recent_counts: list[RecentCounts]


class JoinCheckpoint(NamedTuple):
    """Store ``new_segments`` before ``manifest``. ``segment_names`` are all that the manifest refers to."""

    manifest: bytes
    new_segments: dict[str, bytes]
    segment_names: frozenset[str]


def list_segment_names(manifest: bytes) -> frozenset[str]:
    """Return the names of the segments that restoring ``manifest`` reads."""
    return _collect_segment_names(deserialize_value(manifest, _Manifest))


class JoinTask:
    """The join of one experiment for the units of one task.

    Its rows and counts are a function of the frames added so far, whenever ``release_rows`` is called.
    """

    def __init__(self, plan: JoinPlan) -> None:
        self._plan = plan
        self._tracker = WatermarkTracker(plan)
        self._progress_clock = NO_TIME
        self._recent_counts = [RecentCounts() for _ in range(1 + len(plan.sources))]
        self.store = create_store(plan, has_changelog=True)

    @classmethod
    def restore(cls, plan: JoinPlan, manifest: bytes, read_segment: Callable[[str], bytes]) -> JoinTask:
        """Return the task that wrote ``manifest``. Raises StateFormatError or NewerFormatError."""
        state = deserialize_value(manifest, _Manifest)
        task = cls(plan)
        task._tracker.state, task.store.state = state.watermarks, state.store
        task._progress_clock, task._recent_counts = state.progress_clock, state.recent_counts
        for name, changelog in task._get_changelogs().items():
            for columns in changelog.restore_rows(state.changelogs[name], read_segment):
                task.store.tables[name].load_rows(columns)
        return task

    def add_frame(self, frame: Frame) -> None:
        """Buffer the records of ``frame`` that this task has not received before."""
        header, progress = frame.header, self._tracker.get_progress(frame.header)
        next_offset, watermark, cutoff = progress.next_offset, progress.watermark, progress.exposure_cutoff
        if not self._apply_header(header) or header.next_offset == next_offset:
            return
        row_counts = {}
        for name, encoded in frame.tables.items():
            columns = decode_columns(encoded)
            first_index = int(columns.pop("offset").searchsorted(next_offset))
            columns = take_rows(columns, slice(first_index, None))
            if name == EVENTS:
                columns["watermark"] = np.maximum(columns["watermark"], watermark)
            elif name == EXPOSURES:
                columns["cutoff"] = np.maximum(
                    columns.pop("watermark") - self._plan.windows[0].length, cutoff
                )
            row_counts[name] = count_rows(columns)
            self.store.add_table(header.source_index, name, columns)
        self._update_recent_counts(header, row_counts)
        self.store.add_labels(frame.labels)
        if frame.unit_ids:
            self.store.add_unit_ids(header.source_index, frame.unit_ids)

    def release_rows(self) -> Iterator[ScoredUnits]:
        """Process the buffered frames, and yield the units whose windows have closed.

        A call has a fixed cost of about a millisecond, so add all the frames of a poll first.
        """
        self._tracker.trim_milestones()
        return self.store.advance(self._tracker.watermark, self._tracker.exposure_cutoff)

    def get_statistics(self) -> JoinStatistics:
        statistics = self.store.get_statistics()
        statistics.sources = self._tracker.get_source_statuses()
        statistics.partitions = self._tracker.get_partition_statuses()
        statistics.progress_clock = self._progress_clock
        statistics.recent_counts = deepcopy(self._recent_counts)
        return statistics

    def create_checkpoint(self) -> JoinCheckpoint:
        """Return the state, which excludes the rows already yielded. Store it with the estimators' states.

        Segments stay in ``new_segments`` of later checkpoints until ``acknowledge_checkpoint`` is called.
        """
        self.store.flush()
        changelogs = self._get_changelogs()
        states = {name: changelog.create_state() for name, changelog in changelogs.items()}
        manifest = _Manifest(
            self._tracker.state, self.store.state, states, self._progress_clock, self._recent_counts
        )
        new_segments = {
            name: data
            for changelog in changelogs.values()
            for name, data in changelog.unsaved_segments.items()
        }
        return JoinCheckpoint(serialize_value(manifest), new_segments, _collect_segment_names(manifest))

    def acknowledge_checkpoint(self, checkpoint: JoinCheckpoint) -> None:
        """Record that the ``new_segments`` of ``checkpoint`` are stored."""
        for changelog in self._get_changelogs().values():
            for name in checkpoint.new_segments:
                changelog.unsaved_segments.pop(name, None)

    def _apply_header(self, header: FrameHeader) -> bool:
        """Apply ``header`` to the tracker, and record its clock unless the watermark is held back."""
        previous_watermark = self._tracker.watermark
        is_applied = self._tracker.apply_header(header)
        watermark, partitions = self._tracker.watermark, chain(*self._tracker.state.partitions)
        is_held = watermark == previous_watermark and any(
            progress.watermark > watermark for progress in partitions
        )
        if self._progress_clock == NO_TIME or (is_applied and not is_held):
            self._progress_clock = max(self._progress_clock, header.clock)
        return is_applied

    def _update_recent_counts(self, header: FrameHeader, row_counts: dict[str, int]) -> None:
        """Add a frame's ``row_counts``, by table name. All tasks decay alike, so that their counts add."""
        counts_by_role = {EVENTS: self._recent_counts[1 + header.source_index]}
        if header.source_index == 0:
            counts_by_role[EXPOSURES] = self._recent_counts[0]
        decay_factor = math.exp(-header.event_count / _DECAY_RECORD_COUNT)
        for counts in counts_by_role.values():
            counts.read_count *= decay_factor
            counts.rejected_count *= decay_factor
        for name, row_count in row_counts.items():
            role, _, category = name.partition(":")
            counts_by_role[role].read_count += row_count
            if category and category not in Category:
                counts_by_role[role].rejected_count += row_count

    def _get_changelogs(self) -> dict[str, Changelog]:
        return {name: table.changelog for name, table in self.store.tables.items() if table.changelog}


def _collect_segment_names(manifest: _Manifest) -> frozenset[str]:
    return frozenset(segment.name for state in manifest.changelogs.values() for segment in state.segments)
