"""What the window store and the reorder buffer share: a queue of rows that is released in order of time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumer.decoding import ObservationBatch
from consumer.decoding.timestamps import MAX_TIME, NO_TIME
from consumer.join.changelog import Changelog
from consumer.join.columns import (
    Columns,
    argsort_rows,
    concatenate_rows,
    count_rows,
    release_free_memory,
    take_rows,
)
from consumer.join.plan import JoinPlan
from consumer.join.sorted_runs import SortedRuns, TimeQueue
from consumer.join.statistics import EVENTS, EXPOSURES, Category, JoinCounts, JoinStatistics, UnitIdSample
from estimators.arrays import Floats, Integers

_RELEASE_ROW_COUNT = 32_768
_MAX_LABEL_COUNT = 4096
_MIN_FREED_BYTES, _MIN_FREED_FRACTION = 8 << 20, 1 / 8


class ScoredUnits(NamedTuple):
    """The next ``rows`` of the stream ``JoinPlan.windows[window_index]``, with their sort keys."""

    window_index: int
    rows: ObservationBatch
    times: Integers
    unit_hashes: Integers


class StoreState(Struct):
    """Everything in a store but its tables. Window i has released the units up to ``frontiers[i]``."""

    counts: JoinCounts
    frontiers: list[int]
    unit_ids: list[UnitIdSample]
    labels: dict[float, str] = {}
    watermark: int = NO_TIME
    exposure_cutoff: int = NO_TIME


class RowStore(ABC):
    """One task's rows. With ``has_changelog``, every table records its changes for checkpoints."""

    def __init__(self, plan: JoinPlan, *, has_changelog: bool) -> None:
        self._plan, self._has_changelog = plan, has_changelog
        counts = JoinCounts.create_empty(len(plan.experiment.arm_names), len(plan.sources), len(plan.windows))
        self.state = StoreState(counts, [NO_TIME] * len(plan.windows), [UnitIdSample() for _ in plan.sources])
        self.tables: dict[str, SortedRuns] = {}
        self._queue = self._create_table("queue", TimeQueue)
        self._buffered: dict[tuple[int, str], list[Columns]] = {}
        self._peak_byte_count = 0

    @property
    @abstractmethod
    def unit_count(self) -> int:
        """The units that occupy memory."""

    @property
    def event_count(self) -> int:
        """The events that occupy memory."""
        return 0

    @property
    def byte_count(self) -> int:
        return sum(table.byte_count for table in self.tables.values())

    def add_table(self, source_index: int, name: str, columns: Columns) -> None:
        """Buffer one of an EventBatch's tables, without its ``index``, until the next ``flush``.

        Events need a ``watermark`` column, and exposures a ``cutoff`` column: the time at or before which an
        exposure was late. Neither may be below the value last passed to ``advance``.
        """
        if count_rows(columns):
            self._buffered.setdefault((source_index, name), []).append(columns)

    def add_labels(self, labels: Mapping[float, str]) -> None:
        if len(self.state.labels) < _MAX_LABEL_COUNT:
            self.state.labels.update(labels)

    def add_unit_ids(self, source_index: int, sample: UnitIdSample) -> None:
        self.state.unit_ids[source_index] = self.state.unit_ids[source_index].merge(sample)

    def flush(self) -> None:
        """Move the buffered records into the tables and the counts."""
        buffered, self._buffered = self._buffered, {}
        if exposures := buffered.pop((0, EXPOSURES), None):
            self._insert_exposures(concatenate_rows(exposures))
        for (source_index, name), parts in buffered.items():
            columns = concatenate_rows(parts)
            if name == EVENTS:
                self._insert_events(source_index, columns)
            else:
                role, category = name.split(":")
                counts = self.state.counts
                (counts.exposures if role == EXPOSURES else counts.events[source_index]).add_records(
                    category, columns["arm"]
                )

    def advance(self, watermark: int, exposure_cutoff: int) -> Iterator[ScoredUnits]:
        """Yield the units whose windows end at or before ``watermark``, up to ``exposure_cutoff``.

        Each window's rows ascend by (exposure time, unit hash). The store is consistent at every yield.
        """
        self.flush()
        state = self.state
        state.watermark = max(state.watermark, watermark)
        self._finalize_exposures(
            max(state.exposure_cutoff, min(watermark - self._plan.windows[0].length, exposure_cutoff))
        )
        for index, window in enumerate(self._plan.windows):
            target = min(state.watermark - window.length, state.exposure_cutoff)
            while (start := state.frontiers[index]) < target:
                stop = min(target, self._queue.find_time_after(start, _RELEASE_ROW_COUNT))
                yield from self._release_range(index, start, stop)
        self._peak_byte_count = max(self._peak_byte_count, self.byte_count)
        self._expire_rows(state.frontiers[-1])
        self._release_freed_memory()

    def get_statistics(self) -> JoinStatistics:
        """Return a snapshot, without the status of the sources and their partitions."""
        self.flush()
        state = self.state
        next_result_times = [
            time + window.length + self._plan.grace if pending_count and time != MAX_TIME else None
            for window, time, pending_count in zip(
                self._plan.windows,
                map(self._queue.find_time_after, state.frontiers),
                state.counts.pending_unit_counts,
                strict=True,
            )
        ]
        return JoinStatistics(
            deepcopy(state.counts), state.watermark, next_result_times, list(state.unit_ids), [], []
        )

    def _release_range(self, window_index: int, start: int, stop: int) -> Iterator[ScoredUnits]:
        """Yield the window's units with ``start`` < exposure time <= ``stop``, if there are any."""
        queued = self._queue.select_range(start, stop)
        self.state.frontiers[window_index] = stop
        if queued and len((scored := self._release_rows(window_index, queued)).rows):
            self.state.counts.scored_unit_counts[window_index] += len(scored.rows)
            yield scored

    def _create_table[Table: SortedRuns](self, name: str, table_type: type[Table]) -> Table:
        table = self.tables[name] = table_type(Changelog() if self._has_changelog else None)
        return table

    def _create_rows(self, exposures: Columns, covariates: Floats, outcomes: Floats) -> ObservationBatch:
        treatment, shares = exposures["arm"].astype(np.intp), self._plan.experiment.allocation_probabilities
        segments = exposures["segments"]
        codes = np.unique(segments[~np.isnan(segments)]).tolist()
        return ObservationBatch(
            covariates=covariates,
            treatment=treatment,
            outcomes=outcomes,
            propensity=exposures.get("propensity") if shares is None else np.array(shares)[treatment],
            segments=segments,
            units=exposures.get("row_units"),
            labels={code: self.state.labels.get(code) or f"#{int(code):x}" for code in codes},
            is_filled=exposures.get("is_filled"),
        )

    def _finalize_exposures(self, exposure_cutoff: int) -> None:
        """Record that no exposure at or before ``exposure_cutoff`` will be accepted any more."""
        self.state.exposure_cutoff = exposure_cutoff

    def _expire_rows(self, frontier: int) -> None:
        """Drop what is not needed for the units after ``frontier``."""
        self._queue.expire_rows(frontier)

    def _release_freed_memory(self) -> None:
        """Release memory once the tables have shrunk from their peak. A steady state reuses its pages."""
        freed_bytes = self._peak_byte_count - self.byte_count
        if freed_bytes >= max(_MIN_FREED_BYTES, _MIN_FREED_FRACTION * self._peak_byte_count):
            release_free_memory()
            self._peak_byte_count -= freed_bytes

    def _insert_events(self, source_index: int, events: Columns) -> None:
        raise ValueError(f"experiment {self._plan.experiment.name!r} has no source of events")

    @abstractmethod
    def _insert_exposures(self, exposures: Columns) -> None: ...

    @abstractmethod
    def _release_rows(self, window_index: int, queued: Columns) -> ScoredUnits:
        """Return the rows for ``queued``, a range of the queue in no particular order."""


class ReorderBuffer(RowStore):
    """Holds finished rows until the watermark reaches their time. Rows are never merged or dropped.

    A late row is counted as late, and is released just after its cutoff.
    """

    @property
    def unit_count(self) -> int:
        return self._queue.row_count

    def _insert_exposures(self, exposures: Columns) -> None:
        counts, times, cutoffs = self.state.counts.exposures, exposures["time"], exposures.pop("cutoff")
        is_late = times <= cutoffs
        counts.add_records(Category.FIRST, exposures["arm"][~is_late])
        counts.add_records(Category.LATE, exposures["arm"][is_late])
        counts.add_delays(cutoffs[is_late] - times[is_late] + self._plan.grace)
        self.state.counts.exposed_unit_count += len(times)
        self._queue.add_rows(exposures | {"time": np.maximum(times, cutoffs + 1), "event_time": times})

    def _release_rows(self, window_index: int, queued: Columns) -> ScoredUnits:
        ordered = take_rows(queued, argsort_rows(queued["time"], queued["unit"]))
        rows = self._create_rows(ordered, ordered["covariates"], ordered["outcomes"])
        return ScoredUnits(window_index, rows, ordered["event_time"], ordered["unit"])
