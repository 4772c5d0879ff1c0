"""Runs the service's estimators and reporter on the rows or the joined events of a file or a sample."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from consumer.config import Settings
from consumer.decoding import DecodedBatch
from consumer.join.replay import FileJoin
from consumer.join.row_store import ScoredUnits
from consumer.processing.join_estimation import FileEstimation
from consumer.processing.processor import RecordProcessor
from consumer.processing.stream_task import TaskSummary
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Report
from estimators.arrays import Integers

# Drift detection costs as much as processing some thousands of rows in each partition.
_MIN_DETECTION_INTERVAL = 20_000
_DETECTION_INTERVAL_PER_PARTITION = 5_000
_MIN_CHART_INTERVAL = 100
_CHART_GROWTH_RATE = 0.04


class _CountedBatch(Protocol):
    @property
    def record_count(self) -> int: ...


class ReplayBatch(NamedTuple):
    """``record_count`` consecutive records, as each experiment decoded them."""

    record_count: int
    by_experiment: list[DecodedBatch]


class InterimReport(NamedTuple):
    """A report before the end of the input, and the schedules on which it is due."""

    report: Report
    is_printed: bool
    is_charted: bool


class _ScheduledReplay[Batch: _CountedBatch](ABC):
    """Processes batches in ``partition_count`` tasks, and reports at fixed record counts.

    Drift detection runs at record counts that depend only on ``partition_count``, and in ``finish``.
    All other reports are previews, so they do not affect any later report.
    """

    def __init__(self, settings: Settings, partition_count: int) -> None:
        self._record_count = 0
        self._partitions = range(partition_count)
        self._detection_interval = max(
            _MIN_DETECTION_INTERVAL, _DETECTION_INTERVAL_PER_PARTITION * partition_count
        )
        self._reporter = Reporter(settings, is_live=False)

    def process_batches(
        self, batches: Iterable[Batch], *, print_interval: int | None = None, chart: bool = False
    ) -> Iterator[InterimReport]:
        """Process ``batches``, and yield the reports that are due before the last record.

        A report is printed at each multiple of ``print_interval`` records. With ``chart``, reports are
        charted at geometrically spaced counts.
        """
        next_detection: float = self._detection_interval
        next_print = print_interval or np.inf
        next_chart = _MIN_CHART_INTERVAL if chart else np.inf
        for batch in batches:
            start, record_count = 0, batch.record_count
            while start < record_count:
                count = self._record_count
                if count in (next_detection, next_print, next_chart):
                    report = self._commit_report() if count == next_detection else self._preview_report()
                    is_charted = chart and count in (next_chart, next_detection)
                    yield InterimReport(report, count == next_print, is_charted)
                if count == next_detection:
                    next_detection += self._detection_interval
                if count == next_print:
                    next_print += print_interval or 0
                if count == next_chart:
                    next_chart += max(_MIN_CHART_INTERVAL, int(count * _CHART_GROWTH_RATE))
                stop = int(min(record_count, start + min(next_detection, next_print, next_chart) - count))
                self._process_records(batch, start, stop)
                self._record_count += stop - start
                start = stop

    def finish(self) -> Report:
        """Return the final report."""
        return self._commit_report()

    @abstractmethod
    def _process_records(self, batch: Batch, start: int, stop: int) -> None:
        """Process the records of ``batch`` from ``start`` up to but excluding ``stop``."""

    @abstractmethod
    def _get_summaries(self) -> Sequence[TaskSummary]: ...

    def _commit_report(self) -> Report:
        now = time.time()
        for summary in self._get_summaries():
            self._reporter.add_summary(summary, now)
        return self._reporter.build_report(now, self._partitions)

    def _preview_report(self) -> Report:
        return self._reporter.preview_report(self._get_summaries(), time.time(), self._partitions)


class Replay(_ScheduledReplay[ReplayBatch]):
    """Processes record i in partition i mod N. ``settings`` has only experiments on rows in input order."""

    def __init__(self, settings: Settings, partition_count: int) -> None:
        super().__init__(settings, partition_count)
        self._pipeline = RecordProcessor(settings)
        for experiment in settings.experiments:
            for partition in self._partitions:
                self._pipeline.open_task(experiment.name, partition)

    def process_sample(self, by_experiment: list[DecodedBatch], partitions: Sequence[int]) -> None:
        """Process a topic's sample, with record i in ``partitions[i]``. Call this at most once."""
        self._pipeline.process_batch(by_experiment, np.array(partitions), np.arange(len(partitions)))

    def _process_records(self, batch: ReplayBatch, start: int, stop: int) -> None:
        offsets, partitions = np.divmod(np.arange(stop - start) + self._record_count, len(self._partitions))
        parts = [part.slice_records(start, stop) for part in batch.by_experiment]
        self._pipeline.process_batch(parts, partitions, offsets)

    def _get_summaries(self) -> Sequence[TaskSummary]:
        return [task.get_summary() for task in self._pipeline.tasks.values()]


class _RankedUnits(NamedTuple):
    """``ranks`` gives, for each row, how many of its batch's shortest windows close no later."""

    task_index: int
    scored: ScoredUnits
    ranks: Integers


class _JoinedBatch(NamedTuple):
    record_count: int
    parts: list[_RankedUnits]


class JoinReplay(_ScheduledReplay[_JoinedBatch]):
    """Scores the units of ``join``. Its records are the units of the shortest window.

    All tasks and windows advance together in event time, so no report depends on the order of a file.
    """

    def __init__(self, settings: Settings, join: FileJoin) -> None:
        super().__init__(
            settings.model_copy(update={"experiments": (join.plan.experiment,)}), join.task_count
        )
        self._join = join
        self._estimation = FileEstimation(join.plan, join.task_count)
        self._scored_counts = [0] * len(join.plan.windows)

    def release_batches(self, until: int | None = None) -> Iterator[_JoinedBatch]:
        """Yield the input of ``process_batches``, up to the watermark ``until`` or the join's default."""
        for step in self._join.release_steps(until):
            batch = self._rank_units(step)
            self._process_records(batch, -1, 0)  # Longer windows that close before the batch's first record.
            yield batch

    def _rank_units(self, step: list[tuple[int, ScoredUnits]]) -> _JoinedBatch:
        shortest = [scored for _, scored in step if scored.window_index == 0]
        times = np.concatenate([np.empty(0, np.int64), *(scored.times for scored in shortest)])
        hashes = np.concatenate([np.empty(0, np.uint64), *(scored.unit_hashes for scored in shortest)])
        order = np.lexsort((hashes, times))
        unused_ranks, sorted_times = order.argsort() + 1, times[order]
        windows, parts = self._join.plan.windows, []
        for task_index, scored in step:
            if scored.window_index == 0:
                ranks, unused_ranks = np.split(unused_ranks, [len(scored.rows)])
            else:
                extra_length = windows[scored.window_index].length - windows[0].length
                ranks = sorted_times.searchsorted(scored.times + extra_length, side="right")
            parts.append(_RankedUnits(task_index, scored, ranks))
        return _JoinedBatch(len(times), parts)

    def _process_records(self, batch: _JoinedBatch, start: int, stop: int) -> None:
        for task_index, (window_index, rows, times, unit_hashes), ranks in batch.parts:
            part = slice(*ranks.searchsorted([start, stop], side="right").tolist())
            if row_count := part.stop - part.start:
                self._estimation.add_rows(
                    task_index, ScoredUnits(window_index, rows.take(part), times[part], unit_hashes[part])
                )
                self._scored_counts[window_index] += row_count

    def _get_summaries(self) -> Sequence[TaskSummary]:
        statistics = self._join.get_statistics()
        # The join has released the whole of the current batch, but only these units are scored.
        statistics.counts.scored_unit_counts = list(self._scored_counts)
        return self._estimation.get_summaries(statistics)


def combine_reports(settings: Settings, reports: Sequence[Report]) -> Report:
    """Return one report with the experiments of all ``reports``, in the order of ``settings``."""
    indices = {experiment.name: index for index, experiment in enumerate(settings.experiments)}
    records = [record for report in reports for record in report.records]
    experiments = [experiment for report in reports for experiment in report.experiments]
    return Report(
        time=reports[-1].time,
        records=sorted(records, key=lambda record: indices[record.experiment]),
        experiments=sorted(experiments, key=lambda experiment: indices[experiment.name]),
    )


def shuffle_batches(batches: Iterable[ReplayBatch], seed: int) -> ReplayBatch:
    """Return all records of ``batches`` in one batch, in random order. This holds them all in memory."""
    record_counts, decoded = zip(*batches, strict=True)
    total = sum(record_counts)
    indices = np.split(np.random.default_rng(seed).permutation(total), np.cumsum(record_counts)[:-1])
    return ReplayBatch(
        total, [DecodedBatch.merge_batches(parts, indices) for parts in zip(*decoded, strict=True)]
    )
