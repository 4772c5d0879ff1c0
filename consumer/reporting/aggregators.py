"""Merges the summaries of one experiment's tasks, and builds its records over all its windows.

An experiment on finished rows has one window. Each result is cached, so an idle experiment needs no
computation, although the heartbeats of an event join advance its offsets.
"""

import copy
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from consumer.config import Experiment
from consumer.decoding.timestamps import SECOND
from consumer.join.plan import JoinPlan
from consumer.join.problems import JoinProblem, find_held_watermark, find_join_problems
from consumer.join.statistics import JoinStatistics, merge_statistics
from consumer.processing.join_estimation import JoinSummary
from consumer.processing.partition_summary import PartitionSummary
from consumer.processing.stream_task import TaskSummary
from consumer.reporting.alarms import StreamPosition
from consumer.reporting.drift import DriftMonitor, DriftState
from consumer.reporting.estimates import EstimateRecordBuilder
from consumer.reporting.findings import Finding
from consumer.reporting.join_quality import create_join_findings, estimate_rejected_units
from consumer.reporting.join_report import build_join_fields, convert_event_time
from consumer.reporting.merged_summary import MergedSummary, build_experiment_report
from consumer.reporting.schemas import Alarm, EstimateRecord, ExperimentReport, Problem
from estimators.drift.partition_progress import PartitionProgress


class ExperimentAggregator:
    """The latest summary of each task of ``experiment``, which has an event join if ``plan`` is given.

    Attributes:
        last_seen_times: When each partition last sent a summary.
        summaries: The latest summary of each partition.
    """

    def __init__(self, experiment: Experiment, plan: JoinPlan | None, group: str | None) -> None:
        self.experiment, self._plan = experiment, plan
        self.last_seen_times: dict[int, float] = {}
        self.summaries: dict[int, TaskSummary] = {}
        self._statistics: JoinStatistics | None = None
        self._is_merged = True
        window_count = len(plan.windows) if plan else 1
        self._windows = [_WindowAggregator(experiment, plan, index, group) for index in range(window_count)]

    def copy(self) -> ExperimentAggregator:
        """Return an independent aggregator that shares the immutable summaries."""
        clone = copy.copy(self)
        clone.last_seen_times, clone.summaries = dict(self.last_seen_times), dict(self.summaries)
        clone._windows = [window.copy() for window in self._windows]
        return clone

    def add_summary(self, summary: TaskSummary, now: float) -> None:
        """Store ``summary`` for ``merge_summaries`` if it is the latest of its partition."""
        partition = summary.partition
        self.last_seen_times[partition] = max(now, self.last_seen_times.get(partition, now))
        previous = self.summaries.get(partition)
        # In a replay, the statistics of a join also change between the rows that its offsets count.
        is_update = self._plan is not None and previous is not None and summary.position == previous.position
        if previous is None or summary.position > previous.position or is_update:
            self.summaries[partition], self._statistics, self._is_merged = summary, None, False

    def get_join_statistics(self) -> JoinStatistics | None:
        """Return the merged statistics of the join, or ``None`` if no summary has any."""
        if self._statistics is None:
            snapshots = [
                statistics
                for _, summary in sorted(self.summaries.items())
                if isinstance(summary, JoinSummary) and (statistics := summary.statistics)
            ]
            self._statistics = merge_statistics(snapshots) if snapshots else None
        return self._statistics

    def merge_summaries(self, now: float) -> None:
        """Merge each window's summaries, and record the partitions' progress at ``now``."""
        if self._is_merged:
            return
        self._is_merged = True
        first_offset_sum = sum(summary.first_offset for summary in self.summaries.values())
        for window in self._windows:
            summaries = {
                partition: _select_window(summary, window.index)
                for partition, summary in self.summaries.items()
            }
            window.merge_summaries(summaries, now, first_offset_sum, self._get_offset_sum())

    def update_alarms(self, drift_state: DriftState, now: float, hold_seconds: float) -> None:
        """Raise and clear the alarms of every window in ``drift_state``."""
        for window in self._windows:
            state = drift_state.get_window_state(window.index)
            revision = state.revision
            window.update_alarms(state, now, self._get_offset_sum(), hold_seconds)
            if state is not drift_state and state.revision != revision:
                drift_state.revision += 1

    def build_results(
        self,
        drift_state: DriftState,
        completeness_problems: list[Problem],
        expected_partition_count: int,
        time: datetime,
        *,
        is_live: bool,
    ) -> tuple[list[EstimateRecord], ExperimentReport]:
        """Return the estimate records at ``time``, and the experiment's report."""
        plan, statistics = self._plan, self.get_join_statistics()
        join_problems = find_join_problems(plan, statistics) if plan and statistics else []
        if statistics and is_live:
            join_problems += find_held_watermark(statistics, round(time.timestamp() * SECOND))
        common_fields = {
            "time": time,
            "generation": max((summary.generation for summary in self.summaries.values()), default=0),
            "offsets": {
                str(partition): self.summaries[partition].next_offset for partition in sorted(self.summaries)
            },
            "event_time": statistics and convert_event_time(statistics.watermark),
        }
        records: list[EstimateRecord] = []
        cleared_alarms: list[Alarm] = []
        shared_alarms: list[Alarm] = []
        for window in self._windows:
            state = drift_state.get_window_state(window.index)
            window_alarms, window_cleared_alarms = window.list_alarms(state)
            active_alarms = window_alarms + shared_alarms
            shared_alarms = [alarm for alarm in active_alarms if alarm.outcome is None]
            cleared_alarms += window_cleared_alarms
            unit_counts = _get_unit_counts(statistics, window.index)
            records += [
                record.model_copy(update=common_fields | (unit_counts if record.segment is None else {}))
                for record in window.build_records(
                    state, active_alarms, completeness_problems, join_problems, statistics
                )
            ]
        if len(self._windows) > 1:
            labels = [outcome.label for outcome in self.experiment.outcomes]
            records.sort(key=lambda record: (record.segment or "", labels.index(record.outcome)))
        return records, self._build_report(expected_partition_count, cleared_alarms)

    def _build_report(self, expected_partition_count: int, cleared_alarms: list[Alarm]) -> ExperimentReport:
        first_report, *other_reports = (window.build_report() for window in self._windows)
        # Every window fits a propensity model on the same units, so the first one stands for all.
        other_candidates = [
            candidate
            for report in other_reports
            for candidate in report.candidates
            if candidate.model == "outcome"
        ]
        fields: dict[str, Any] = {
            "partitions_expected": expected_partition_count,
            "cleared": cleared_alarms,
            "candidates": first_report.candidates + other_candidates,
        }
        if self._plan and (statistics := self.get_join_statistics()):
            fields |= build_join_fields(self._plan, statistics)
        return first_report.model_copy(update=fields)

    def _get_offset_sum(self) -> int:
        return sum(summary.next_offset for summary in self.summaries.values())


class _WindowAggregator:
    """The row stream of the window of ``plan`` with ``index``, or all rows of ``experiment`` without a plan.

    The attribute ``experiment`` describes only that stream. Windows share the error rates by outcome count.
    """

    def __init__(self, experiment: Experiment, plan: JoinPlan | None, index: int, group: str | None) -> None:
        self.experiment = plan.windows[index].experiment if plan else experiment
        self.index, self._plan, self._group = index, plan, group
        self.summary = MergedSummary(self.experiment, {})
        self._error_fraction = len(self.experiment.outcomes) / len(experiment.outcomes)
        self._progress = PartitionProgress()
        self._splits = PartitionProgress().record_progress(
            {}, StreamPosition(0, 0, 0), StreamPosition(0, 0, 0)
        )
        self._last_drift_inputs: tuple[MergedSummary, DriftState] | None = None
        self._alarms: tuple[object, tuple[list[Alarm], list[Alarm]]] | None = None
        self._records: tuple[object, list[EstimateRecord]] | None = None
        self._report: ExperimentReport | None = None

    def copy(self) -> _WindowAggregator:
        clone = copy.copy(self)
        clone._progress = copy.deepcopy(self._progress)
        return clone

    def merge_summaries(
        self, summaries: Mapping[int, PartitionSummary], now: float, first_offset_sum: int, offset_sum: int
    ) -> None:
        """Merge ``summaries`` if any has advanced. The sums are over the offsets of the tasks."""
        previous = self.summary.partition_summaries
        if _get_positions(summaries) == _get_positions(previous):
            return
        if any(
            summary.first_generation != summaries[partition].first_generation
            for partition, summary in previous.items()
        ):
            self._progress = PartitionProgress()
        self.summary, self._report = MergedSummary(self.experiment, summaries), None
        row_counts = {
            partition: snapshots.row_count for partition, snapshots in self.summary.response_snapshots.items()
        }
        self._splits = self._progress.record_progress(
            row_counts,
            StreamPosition(now, offset_sum, self.summary.accepted_count),
            StreamPosition(now, first_offset_sum, 0),
        )

    def update_alarms(self, state: DriftState, now: float, offset_sum: int, hold_seconds: float) -> None:
        """Raise and clear the alarms in ``state``."""
        monitor = self._create_monitor(state)
        if self.summary.monitored_series and self._last_drift_inputs != (self.summary, state):
            self._last_drift_inputs = self.summary, state
            monitor.detect_changes(self._splits)
        monitor.clear_alarms(StreamPosition(now, offset_sum, self.summary.accepted_count), hold_seconds)

    def list_alarms(self, state: DriftState) -> tuple[list[Alarm], list[Alarm]]:
        """Return the active and the cleared alarms in ``state``."""
        key = self.summary, state, state.revision
        if self._alarms is None or self._alarms[0] != key:
            self._alarms = key, self._create_monitor(state).list_alarms()
        return self._alarms[1]

    def build_records(
        self,
        state: DriftState,
        active_alarms: list[Alarm],
        completeness_problems: list[Problem],
        join_problems: list[JoinProblem],
        statistics: JoinStatistics | None,
    ) -> list[EstimateRecord]:
        """Return the window's records, whose time and position the caller must set."""
        summary = self.summary
        if statistics:
            summary = copy.copy(summary)
            summary.rejected_by_arm, summary.rejected_by_reason = estimate_rejected_units(
                statistics.counts.exposures, summary.accepted_by_arm
            )
        rejections = summary.rejected_by_arm.tolist(), summary.rejected_by_reason
        key = (
            self.summary,
            state,
            state.revision,
            active_alarms,
            completeness_problems,
            join_problems,
            rejections,
        )
        if self._records is None or self._records[0] != key:
            builder = EstimateRecordBuilder(
                experiment=self.experiment,
                summary=summary,
                splits=self._splits,
                response_detector=state.response_detector,
                active_alarms=active_alarms,
                get_external_findings=partial(self._create_findings, completeness_problems, join_problems),
                error_fraction=self._error_fraction,
                group=self._group,
            )
            self._records = key, builder.build_records()
        return self._records[1]

    def build_report(self) -> ExperimentReport:
        if self._report is None:
            self._report = build_experiment_report(self.experiment, self.summary)
        return self._report

    def _create_findings(
        self,
        completeness_problems: list[Problem],
        join_problems: list[JoinProblem],
        arm: int,
        outcome_index: int,
        row_fraction: float,
    ) -> list[Finding]:
        findings = [Finding(problem, max_bias=0) for problem in completeness_problems]
        if plan := self._plan:
            outcome = plan.experiment.outcomes[plan.windows[self.index].outcome_indices[outcome_index]]
            unit_counts = self.summary.accepted_by_arm * row_fraction
            findings += create_join_findings(plan, join_problems, outcome, arm, unit_counts)
        return findings

    def _create_monitor(self, state: DriftState) -> DriftMonitor:
        return DriftMonitor(
            self.experiment,
            self.summary,
            state,
            error_fraction=self._error_fraction,
            monitors_units=self.index == 0,
        )


def _select_window(summary: TaskSummary, index: int) -> PartitionSummary:
    window = summary.windows[index] if isinstance(summary, JoinSummary) else summary
    if not isinstance(window, PartitionSummary):
        raise TypeError(f"a {type(summary).__name__} holds no estimator summary")
    return window


def _get_positions(summaries: Mapping[int, PartitionSummary]) -> dict[int, tuple[int, int]]:
    return {partition: summary.position for partition, summary in summaries.items()}


def _get_unit_counts(statistics: JoinStatistics | None, window_index: int) -> dict[str, int]:
    """Return the record fields that count the units of a join."""
    if statistics is None:
        return {}
    counts = statistics.counts
    return {"n_units": counts.exposed_unit_count, "n_pending": counts.pending_unit_counts[window_index]}
