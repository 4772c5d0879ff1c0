"""In-memory tables as a few sorted runs, merged as in a log-structured merge tree."""

from typing import NamedTuple

import numpy as np

from consumer.decoding.timestamps import MAX_TIME, NO_TIME
from consumer.join.changelog import Changelog
from consumer.join.columns import Columns, concatenate_rows, count_bytes, count_rows, expand_ranges, take_rows
from estimators.arrays import Booleans, Integers

_MERGE_RATIO = 4
_MAX_QUEUE_RUN_BYTES = 4 << 20
_EXPIRY_SAMPLE_SIZE = 64


class SortedRuns:
    """Rows with a ``time`` column, in runs that are each sorted by the column ``key``.

    Run lengths fall geometrically, so n rows are in O(log n) runs. Added rows also go to ``changelog``.
    """

    key: str
    max_run_bytes = 2**62

    def __init__(self, changelog: Changelog | None) -> None:
        self.changelog = changelog
        self._runs: list[Columns] = []

    @property
    def row_count(self) -> int:
        return sum(map(count_rows, self._runs))

    @property
    def byte_count(self) -> int:
        return sum(map(count_bytes, self._runs))

    def add_rows(self, columns: Columns) -> None:
        if count_rows(columns):
            if self.changelog:
                self.changelog.append_rows(columns)
            self.load_rows(columns)

    def load_rows(self, columns: Columns) -> None:
        """Add rows that are already in the changelog."""
        runs = self._runs
        runs.append(take_rows(columns, np.argsort(columns[self.key])))
        while len(runs) > 1 and self._should_merge(*runs[-2:]):
            runs[-2:] = [self._merge_runs(*runs[-2:])]

    def expire_rows(self, time: int) -> None:
        """Allow the rows at or before ``time`` to be dropped. Readers must ignore those that remain.

        A run is rewritten once about a quarter of it has expired, so the cost for each row is constant.
        """
        for index, run in enumerate(self._runs):
            sample = run["time"][:: 1 + count_rows(run) // _EXPIRY_SAMPLE_SIZE]
            if 4 * np.count_nonzero(sample <= time) >= len(sample):
                self._runs[index] = take_rows(run, run["time"] > time)
        self._runs = [run for run in self._runs if count_rows(run)]
        if self.changelog:
            self.changelog.expire_rows(time)

    def _should_merge(self, older: Columns, newer: Columns) -> bool:
        is_similar = count_rows(older) <= _MERGE_RATIO * count_rows(newer)
        return is_similar and count_bytes(older) + count_bytes(newer) <= self.max_run_bytes

    def _merge_runs(self, older: Columns, newer: Columns) -> Columns:
        # A stable sort merges two sorted sequences in linear time. Releasing each column limits the peak.
        order = np.argsort(np.concatenate([older[self.key], newer[self.key]]), kind="stable")
        return {
            name: np.concatenate([older.pop(name), newer.pop(name)]).take(order, axis=0)
            for name in list(older)
        }


class TimeQueue(SortedRuns):
    """Rows that are read by ranges of ``time``. Runs barely overlap, so large ones are not merged."""

    key = "time"
    max_run_bytes = _MAX_QUEUE_RUN_BYTES

    def select_range(self, start: int, stop: int) -> Columns:
        """Return the rows with ``start`` < time <= ``stop`` in any order, or {} if none exist."""
        parts = []
        for run in self._runs:
            first_index, stop_index = run["time"].searchsorted((start, stop), side="right").tolist()
            if stop_index > first_index:
                parts.append(take_rows(run, slice(first_index, stop_index)))
        return concatenate_rows(parts) if parts else {}

    def find_time_after(self, start: int, skipped_count: int = 0) -> int:
        """Return the lowest time ``skipped_count`` rows beyond ``start`` in any run, or MAX_TIME."""
        indices = (int(run["time"].searchsorted(start, side="right")) + skipped_count for run in self._runs)
        times = (
            run["time"].item(index)
            for run, index in zip(self._runs, indices, strict=True)
            if index < count_rows(run)
        )
        return min(times, default=MAX_TIME)


class EventRuns(SortedRuns):
    """Events that are read by ``unit``."""

    key = "unit"

    def select_units(self, sorted_units: Integers) -> Columns:
        """Return the units' events, or {} if there are none. ``owner`` indexes ``sorted_units``."""
        parts = []
        for run in self._runs:
            owners, starts = _find_units(run, sorted_units)
            if len(owners):
                stops = run["unit"].searchsorted(sorted_units[owners], side="right")
                range_indices, positions = expand_ranges(starts, stops)
                parts.append(take_rows(run, positions) | {"owner": owners[range_indices]})
        return concatenate_rows(parts) if parts else {}


class EventStore(NamedTuple):
    """One source's events. Only those that were behind their partition's ``watermark`` need that column."""

    punctual: EventRuns
    delayed: EventRuns

    def add_events(self, events: Columns) -> None:
        is_delayed = events["watermark"] > events["time"]
        self.delayed.add_rows(take_rows(events, is_delayed))
        self.punctual.add_rows(
            take_rows({name: events[name] for name in events if name != "watermark"}, ~is_delayed)
        )

    def select_units(self, sorted_units: Integers) -> Columns:
        """As ``EventRuns.select_units``. A punctual event has the watermark NO_TIME."""
        if punctual := self.punctual.select_units(sorted_units):
            punctual["watermark"] = np.full(count_rows(punctual), NO_TIME)
        parts = [part for part in (punctual, self.delayed.select_units(sorted_units)) if part]
        return concatenate_rows(parts) if parts else {}


class UnitIndex(SortedRuns):
    """Each unit's ``is_crossover``, and the ``time``, ``digest`` and ``arm`` of its first exposure."""

    key = "unit"

    def get_entries(self, sorted_units: Integers) -> Columns:
        """Return an entry for each of ``sorted_units``. An unknown unit has time MAX_TIME and arm -1."""
        count = len(sorted_units)
        entries: Columns = {
            "time": np.full(count, MAX_TIME),
            "digest": np.zeros(count, np.uint32),
            "arm": np.full(count, -1, np.int8),
            "is_crossover": np.zeros(count, bool),
        }
        for run in self._runs:
            indices, positions = _find_units(run, sorted_units)
            for name, column in entries.items():
                column[indices] = run[name][positions]
        return entries

    def put_entries(self, entries: Columns, is_known: Booleans) -> None:
        """Insert or replace ``entries``, which ascend by unit. ``is_known`` marks existing units."""
        if self.changelog and len(is_known):
            self.changelog.append_rows(entries)
        self._write_entries(entries, is_known)

    def load_rows(self, columns: Columns) -> None:
        """Apply changelog rows, of which the last for each unit wins."""
        _, reversed_indices = np.unique(columns["unit"][::-1], return_index=True)
        entries = take_rows(columns, count_rows(columns) - 1 - reversed_indices)
        self._write_entries(entries, self.get_entries(entries["unit"])["time"] != MAX_TIME)

    def _write_entries(self, entries: Columns, is_known: Booleans) -> None:
        if is_known.any():
            updates = take_rows(entries, is_known)
            for run in self._runs:
                indices, positions = _find_units(run, updates["unit"])
                for name, column in updates.items():
                    run[name][positions] = column[indices]
        if not is_known.all():
            super().load_rows(take_rows(entries, ~is_known))


def _find_units(run: Columns, sorted_units: Integers) -> tuple[Integers, Integers]:
    """Return the indices of the ``sorted_units`` that are in ``run``, and their first positions there."""
    positions = run["unit"].searchsorted(sorted_units)
    indices = (run["unit"].take(positions, mode="clip") == sorted_units).nonzero()[0]
    return indices, positions[indices]
