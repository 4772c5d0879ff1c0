"""Joins events from files, in any order and in bounded memory, with the stores that the service uses."""

import math
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtr

from consumer.config.sources import JoinSettings
from consumer.decoding.timestamps import MAX_TIME, NO_TIME
from consumer.errors import OlosError, UsageError
from consumer.join.columns import Columns, concatenate_rows, count_bytes, count_rows, take_rows
from consumer.join.coverage import MAX_OUTLIER_COUNT, Coverage, TimeSummary
from consumer.join.decoder import EventBatch
from consumer.join.frames import collect_labels, compute_row_keys, split_by_task
from consumer.join.limits import check_capacity
from consumer.join.plan import JoinPlan
from consumer.join.row_store import ScoredUnits
from consumer.join.statistics import (
    EVENTS,
    EXPOSURES,
    JoinStatistics,
    SourceStatus,
    merge_statistics,
)
from consumer.join.window_store import WindowStore, create_store

RUN_BYTES = 32 << 20
BLOCK_BYTES = 256 << 10
STEP_BYTES = 4 << 20
_OUTAGE_P_VALUE = 1e-6
_LATENESS_COLUMNS = {EXPOSURES: "cutoff", EVENTS: "watermark"}


class _Block(NamedTuple):
    """Consecutive rows of a sorted run, at ``position`` in the spill file. Blocks sort by ``min_time``."""

    min_time: int
    position: int
    row_count: int
    source_index: int
    table_name: str


class FileJoin:
    """An external sort by time for one experiment, followed by its join in ``task_count`` stores.

    Batches are sorted into runs, which are spilled to a temporary file in blocks. The blocks are then read
    in order of their earliest time. No unread event precedes the next block, so its earliest time is an exact
    watermark, and no event is late. Use the instance as a context manager to remove the file.
    """

    def __init__(self, plan: JoinPlan, task_count: int, limits: JoinSettings) -> None:
        self.plan, self.task_count, self._limits = plan, task_count, limits
        self._stores = [create_store(plan, has_changelog=False) for _ in range(task_count)]
        self._spill_file = tempfile.TemporaryFile()  # noqa: SIM115 (__exit__ closes it)
        self._blocks: list[_Block] = []
        self._buffered: dict[tuple[int, str], list[Columns]] = {}
        self._schemas: dict[tuple[int, str], Columns] = {}
        self._buffered_bytes = self._record_count = 0
        self._time_summaries = [TimeSummary() for _ in plan.sources]
        self._coverages = [Coverage()] * len(plan.sources)
        self._first_exposures = [
            store.first_exposures for store in self._stores if isinstance(store, WindowStore)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.close()

    def add_batches(self, batches: Iterable[EventBatch]) -> None:
        """Add the result of one ``EventDecoder`` call. The batches of other experiments are ignored."""
        for batch in batches:
            if batch.experiment == self.plan.experiment.name:
                self._add_batch(batch)
        if self._buffered_bytes >= RUN_BYTES:
            self._spill_runs()

    def release_steps(self, until: int | None = None) -> Iterator[list[tuple[int, ScoredUnits]]]:
        """Raise the watermark in steps to ``until``, by default the latest covered time less ``grace``.

        Yields the (task, rows) pairs of each step. Call it once, after all batches are added. Raises
        JoinCapacityError.
        """
        self._spill_runs()
        # Finished rows have no window that an outlier could close early.
        min_silence = MAX_TIME if self.plan.is_reorder_only else self.plan.grace
        self._coverages = [summary.estimate_coverage(min_silence) for summary in self._time_summaries]
        latest_time = max(coverage.end for coverage in self._coverages)
        final_watermark = latest_time - self.plan.grace if until is None else until
        blocks = sorted(self._blocks)
        step_bytes = 0
        for block, next_block in pairwise(blocks):
            step_bytes += self._load_block(block)
            if step_bytes >= STEP_BYTES:
                # The exposures at the next block's earliest time are not final, even for a window of 0.
                yield self._advance_stores(min(next_block.min_time - 1, final_watermark))
                step_bytes = 0
        if blocks:
            self._load_block(blocks[-1])
        yield self._advance_stores(final_watermark)

    def get_statistics(self) -> JoinStatistics:
        """Return the merged statistics of the records that ``release_steps`` has read so far."""
        statistics = merge_statistics([store.get_statistics() for store in self._stores])
        statistics.sources = [
            self._get_source_status(index, statistics.watermark) for index in range(len(self.plan.sources))
        ]
        return statistics

    def _get_source_status(self, source_index: int, watermark: int) -> SourceStatus:
        """Compare an outcome's source with the first exposures. Units outside its coverage all score 0."""
        coverage, measures = self._coverages[source_index], self.plan.sources[source_index].measures
        windows = [measure.stop for measure in measures if not measure.is_lookback]
        if not source_index or not windows:
            return SourceStatus(coverage.end)
        if not coverage.event_count:
            return SourceStatus(is_stalled=True)
        earliest_times, latest_times = zip(
            *(exposures.find_time_range() for exposures in self._first_exposures), strict=True
        )
        stop = min(watermark, max(latest_times) - self.plan.grace)
        is_stalled = coverage.is_silence_improbable(stop - coverage.end) and _is_event_count_improbable(
            coverage.trailing_outlier_count,
            self._count_units(coverage.end, stop),
            coverage.event_count,
            self._count_units(NO_TIME, coverage.end),
        )
        # An outcome may lag its exposure by a whole window, so only windows that end before the start count.
        stop = min(watermark, coverage.start) - max(windows)
        if (
            coverage.start - min(earliest_times) > coverage.max_cyclic_silence
            and coverage.is_silence_improbable(stop - min(earliest_times))
            and _is_event_count_improbable(
                coverage.leading_outlier_count,
                self._count_units(NO_TIME, stop),
                coverage.event_count,
                self._count_units(stop, MAX_TIME),
            )
        ):
            return SourceStatus(coverage.end, is_stalled, coverage.start)
        return SourceStatus(coverage.end, is_stalled)

    def _count_units(self, start: int, stop: int) -> int:
        return sum(exposures.count_units(start, stop) for exposures in self._first_exposures)

    def _add_batch(self, batch: EventBatch) -> None:
        source_index, first_store = batch.source_index, self._stores[0]
        self._time_summaries[source_index].add_times(batch.progress["progress_time"])
        first_store.add_unit_ids(source_index, batch.unit_ids)
        for name, table in batch.tables.items():
            columns = dict(table)
            index = columns.pop("index")
            if name not in _LATENESS_COLUMNS:
                first_store.add_table(source_index, name, columns)
                first_store.flush()
                continue
            if name == EXPOSURES:
                labels = collect_labels(columns["segments"], batch.labels)
                for store in self._stores:
                    store.add_labels(labels)
            if self.plan.is_reorder_only:  # As for finished rows, record i is in partition i mod N.
                offsets, partitions = np.divmod(index + self._record_count, len(self._stores))
                columns["unit"] = compute_row_keys(partitions, offsets)
            self._buffered.setdefault((source_index, name), []).append(columns)
            self._buffered_bytes += count_bytes(columns)
        self._record_count += batch.record_count

    def _spill_runs(self) -> None:
        buffered, self._buffered, self._buffered_bytes = self._buffered, {}, 0
        for key, parts in buffered.items():
            run = concatenate_rows(parts)
            if not count_rows(run):
                continue
            order = np.argsort(run["time"])
            self._schemas[key] = take_rows(run, order[:0])
            block_row_count = max(BLOCK_BYTES * count_rows(run) // count_bytes(run), 1)
            for start in range(0, len(order), block_row_count):
                block = take_rows(run, order[start : start + block_row_count])
                self._blocks.append(
                    _Block(int(block["time"][0]), self._spill_file.tell(), count_rows(block), *key)
                )
                try:
                    self._spill_file.writelines(block[name].tobytes() for name in self._schemas[key])
                    self._spill_file.flush()
                except OSError as error:
                    raise OlosError(
                        f"cannot write sorted events to {tempfile.gettempdir()}: {error.strerror}; "
                        "set TMPDIR to a directory with more space"
                    ) from None

    def _load_block(self, block: _Block) -> int:
        """Add ``block`` to the stores, and return its size in bytes."""
        self._spill_file.seek(block.position)
        columns = {}
        for name, empty in self._schemas[block.source_index, block.table_name].items():
            shape = (block.row_count, *empty.shape[1:])
            data = self._spill_file.read(math.prod(shape) * empty.itemsize)
            columns[name] = np.frombuffer(data, empty.dtype).reshape(shape)
        columns[_LATENESS_COLUMNS[block.table_name]] = np.full(block.row_count, NO_TIME)
        for store, share in zip(self._stores, split_by_task(columns, len(self._stores)), strict=True):
            store.add_table(block.source_index, block.table_name, share)
        return count_bytes(columns)

    def _advance_stores(self, watermark: int) -> list[tuple[int, ScoredUnits]]:
        step = [
            (task, scored)
            for task, store in enumerate(self._stores)
            for scored in store.advance(watermark, MAX_TIME)
        ]
        check_capacity(self._stores, self._limits)
        return step


def _is_event_count_improbable(
    event_count: int, unit_count: int, reference_event_count: int, reference_unit_count: int
) -> bool:
    """Whether ``event_count`` is too low for ``unit_count`` first exposures, at the reference ratio.

    Unlike a rate in time, the ratio is constant over traffic cycles and ramps.
    """
    if unit_count <= MAX_OUTLIER_COUNT:
        return False
    unit_fraction = unit_count / (unit_count + reference_unit_count)
    return bool(bdtr(event_count, event_count + reference_event_count, unit_fraction) < _OUTAGE_P_VALUE)


def check_file_sources(plans: Sequence[JoinPlan], source_names: Collection[str]) -> None:
    """Raise UsageError if the sources named ``source_names`` cannot be read from one file."""
    source_plans = {
        source_plan.source.name: source_plan
        for plan in plans
        for source_plan in plan.sources
        if source_plan.source.name in source_names
    }
    for name, source_plan in source_plans.items():
        if source_plan.source.time is None:
            raise UsageError(
                f"source {name!r} needs time to be read from a file, which has no record timestamps"
            )
    for first, second in permutations(source_plans.values(), 2):
        is_ambiguous = first.source.unit == second.source.unit and first.source.where in (
            {},
            second.source.where,
        )
        if (
            is_ambiguous and first.source.topic != second.source.topic
        ) or first.input.envelope != second.input.envelope:
            raise UsageError(
                f"sources {first.source.name!r} and {second.source.name!r} cannot be told apart in one file: "
                "pass --source NAME=FILE for each, or give them distinct where filters and one envelope"
            )
