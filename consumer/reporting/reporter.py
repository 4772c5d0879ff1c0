"""Collects the latest summary of each task, and builds reports from them."""

import copy
import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from consumer.config import Settings
from consumer.join.plan import create_join_plans
from consumer.join.statistics import JoinStatistics
from consumer.processing.stream_task import TaskSummary
from consumer.reporting.aggregators import ExperimentAggregator
from consumer.reporting.data_quality import check_completeness
from consumer.reporting.drift import DriftState
from consumer.reporting.schemas import Report

# The partitions of all experiments, or those of each experiment by its name.
type ExpectedPartitions = Iterable[int] | Mapping[str, Iterable[int]]

_MIN_PUBLISH_INTERVALS_BEFORE_STALE = 3


class Reporter:
    """Builds the report of all experiments in ``settings``. Each ``now`` is in seconds since the epoch.

    Unless ``is_live``, no partition or watermark becomes stale, and ``hold_seconds`` does not delay
    clearing an alarm.

    Attributes:
        drift_states: The drift state of each experiment, by name. The publisher stores each entry, and the
            other workers replace their entries with the stored ones.
    """

    def __init__(self, settings: Settings, *, is_live: bool = True) -> None:
        self.drift_states = {experiment.name: DriftState() for experiment in settings.experiments}
        self._is_live = is_live
        self._min_stale_seconds = _MIN_PUBLISH_INTERVALS_BEFORE_STALE * settings.kafka.publish_seconds
        plans = {plan.experiment.name: plan for plan in create_join_plans(settings)}
        self._aggregators = {
            experiment.name: ExperimentAggregator(
                experiment, plans.get(experiment.name), settings.kafka.group
            )
            for experiment in settings.experiments
        }

    def add_summary(self, summary: TaskSummary, now: float) -> None:
        """Store ``summary`` unless a later one is stored. In both cases its partition was seen at ``now``."""
        if aggregator := self._aggregators.get(summary.experiment):
            aggregator.add_summary(summary, now)

    def get_join_statistics(self, experiment: str) -> JoinStatistics | None:
        """Return the merged statistics of the event join of ``experiment``, or ``None`` if there are none."""
        return self._aggregators[experiment].get_join_statistics()

    def mark_stale(self, experiment: str, partition: int) -> None:
        """Report ``partition`` as stale until its next summary, because a newer one could not be merged."""
        if (aggregator := self._aggregators.get(experiment)) and partition in aggregator.last_seen_times:
            aggregator.last_seen_times[partition] = -math.inf

    def build_report(
        self, now: float, partitions: ExpectedPartitions, *, detect_drift: bool = True
    ) -> Report:
        """Merge the stored summaries and return the report.

        Args:
            now: The time of the report.
            partitions: The expected partitions. If one has no summary, the estimates are ``incomplete``.
            detect_drift: Whether to raise and clear alarms. Otherwise the stored alarms are listed.
        """
        if not isinstance(partitions, Mapping):
            partitions = dict.fromkeys(self._aggregators, frozenset(partitions))
        time = datetime.fromtimestamp(now, UTC)
        records, experiment_reports = [], []
        for name, aggregator in self._aggregators.items():
            aggregator.merge_summaries(now)
            drift_state = self.drift_states[name].reconcile_generations(
                {
                    partition: summary.first_generation
                    for partition, summary in sorted(aggregator.summaries.items())
                }
            )
            self.drift_states[name] = drift_state
            if detect_drift:
                hold_seconds = aggregator.experiment.monitoring.hold_seconds if self._is_live else 0.0
                aggregator.update_alarms(drift_state, now, hold_seconds)
            expected_partitions, seen_partitions = set(partitions[name]), aggregator.last_seen_times.keys()
            completeness_problems = check_completeness(
                sorted(expected_partitions - seen_partitions), self._find_stale_partitions(aggregator, now)
            )
            experiment_records, experiment_report = aggregator.build_results(
                drift_state,
                completeness_problems,
                len(expected_partitions | seen_partitions),
                time,
                is_live=self._is_live,
            )
            records += experiment_records
            experiment_reports.append(experiment_report)
        return Report(time=time, records=records, experiments=experiment_reports)

    def preview_report(
        self, summaries: Iterable[TaskSummary], now: float, partitions: ExpectedPartitions
    ) -> Report:
        """Return the report that adding ``summaries`` would give, without changing this reporter."""
        clone = copy.copy(self)
        clone.drift_states = copy.deepcopy(self.drift_states)
        clone._aggregators = {name: aggregator.copy() for name, aggregator in self._aggregators.items()}
        for summary in summaries:
            clone.add_summary(summary, now)
        return clone.build_report(now, partitions)

    def _find_stale_partitions(self, aggregator: ExperimentAggregator, now: float) -> list[int]:
        if not self._is_live:
            return []
        timeout_seconds = max(aggregator.experiment.monitoring.stale_seconds, self._min_stale_seconds)
        return sorted(
            partition
            for partition, last_seen_time in aggregator.last_seen_times.items()
            if now - last_seen_time > timeout_seconds
        )
