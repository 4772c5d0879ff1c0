"""Builds an experiment's estimate records: one for each outcome, arm and segment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import product

from consumer.config import Experiment
from consumer.reporting.data_quality import DataQualityChecks
from consumer.reporting.findings import Finding
from consumer.reporting.merged_summary import MergedSummary
from consumer.reporting.schemas import Alarm, EstimateRecord, Quantity, SinceChange
from consumer.reporting.verdict import OutcomeLevels, compute_verdict
from estimators.aggregation.sufficient_statistics import Segment
from estimators.drift.detector import DriftDetector
from estimators.drift.partition_progress import SplitPoints
from estimators.drift.recent_mean import WindowStatistics, compute_weighted_means
from estimators.drift.series import SeriesIndex
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.inference.effect import Effect
from estimators.inference.intervals import Interval, compute_fixed_half_width, create_interval


@dataclass(frozen=True)
class _Population:
    """All rows, or one segment. Its effects are the series of ``snapshots`` from ``first_series`` on."""

    name: str | None
    segment: Segment | None
    snapshots: Mapping[int, PyramidalSnapshots]
    recent_windows: Sequence[WindowStatistics | None]
    first_series: int = 0


@dataclass(frozen=True)
class EstimateRecordBuilder:
    """Builds the records of one interim analysis.

    Attributes:
        experiment: The experiment's settings.
        summary: Its merged partitions.
        splits: The split points that align the partitions.
        response_detector: The detector that holds the change points of the effects.
        active_alarms: The alarms of all kinds that are raised.
        get_external_findings: Returns the findings that ``summary`` does not show, given an arm, an outcome
            and the fraction of all rows that the verdict rests on.
        error_fraction: The fraction of the experiment's ``alpha`` that these outcomes have.
        group: The value of the record field with this name.
    """

    experiment: Experiment
    summary: MergedSummary
    splits: SplitPoints
    response_detector: DriftDetector
    active_alarms: list[Alarm]
    get_external_findings: Callable[[int, int, float], list[Finding]]
    error_fraction: float
    group: str | None

    def build_records(self) -> list[EstimateRecord]:
        """Return the records for all rows, then those for each segment, without a time or position."""
        layout, snapshots = self._layout, self.summary.response_snapshots
        overall = _Population(None, None, snapshots, self._compute_recent_windows(snapshots))
        alpha = self.experiment.alpha * self.error_fraction
        # Bonferroni correction within two families: the overall effects, and the effects in all segments.
        return [
            self._build_record(population, outcome, arm, alpha / (len(family) * layout.effect_count))
            for family in ([overall], list(self._iterate_segments()))
            for population, outcome, arm in product(
                family, range(layout.outcome_count), range(1, layout.arm_count)
            )
        ]

    @cached_property
    def _layout(self) -> SeriesIndex:
        return SeriesIndex(len(self.experiment.arm_names), len(self.experiment.outcomes))

    @cached_property
    def _checks(self) -> DataQualityChecks:
        return DataQualityChecks(self.experiment, self.summary)

    def _iterate_segments(self) -> Iterator[_Population]:
        effect_count = self._layout.effect_count
        for column, field in enumerate(self.experiment.segments):
            if labels := self.summary.get_segment_labels(column):
                snapshots = self.summary.select_segment_snapshots(column, list(labels), effect_count)
                windows = self._compute_recent_windows(snapshots)
                for index, (code, label) in enumerate(labels.items()):
                    yield _Population(
                        f"{field}={label}", (column, code), snapshots, windows, index * effect_count
                    )

    def _compute_recent_windows(
        self, snapshots: Mapping[int, PyramidalSnapshots]
    ) -> list[WindowStatistics | None]:
        if not snapshots:
            return []
        return compute_weighted_means(
            snapshots, self.splits, self.experiment.monitoring.weight.build_weight()
        )

    def _build_record(
        self, population: _Population, outcome: int, arm: int, decision_alpha: float
    ) -> EstimateRecord:
        experiment, diagnosis = self.experiment, self._checks.diagnosis
        label, arm_name = experiment.outcomes[outcome].label, experiment.arm_names[arm]
        series = self._layout.get_effect_series(outcome, arm)
        effect = self.summary.estimator_summary.effect(
            arm, outcome, population.segment, alpha=experiment.alpha
        )
        alarms = [
            alarm
            for alarm in self.active_alarms
            if alarm.outcome in (None, label) and (alarm.kind != "effect" or alarm.arm == arm_name)
        ]
        # If row order depends on the outcome, a window has the sign of the effect but not its size.
        has_valid_windows = not diagnosis.are_windows_biased(arm)
        recent_window = None
        if has_valid_windows and population.recent_windows:
            recent_window = population.recent_windows[population.first_series + series]

        since_change, decision_interval = None, effect.interval_at(decision_alpha)
        if series in self.response_detector.changes:
            new_effect, new_interval = self._estimate_since_change(population, series, effect, decision_alpha)
            if has_valid_windows or _has_opposite_sign(new_interval, effect.estimate):
                since_change, decision_interval = new_effect, new_interval
            else:
                alarms = [alarm for alarm in alarms if alarm.kind != "effect"]

        findings = self._checks.find_problems(arm, outcome, population.segment)
        row_count = since_change.n if since_change else effect.n_scored
        findings += self.get_external_findings(arm, outcome, row_count / max(self.summary.accepted_count, 1))
        # With no row since a change point the verdict is "inconclusive", not "warming_up".
        is_unbounded = decision_interval is None and effect.interval is not None
        verdict = compute_verdict(
            (-math.inf, math.inf) if is_unbounded else decision_interval,
            experiment.outcomes[outcome],
            findings,
            OutcomeLevels.from_effect(effect, diagnosis, arm, outcome) if findings else None,
            is_drifting=any(alarm.kind == "effect" for alarm in alarms),
        )
        return EstimateRecord(
            group=self.group,
            experiment=experiment.name,
            outcome=label,
            arm=arm_name,
            segment=population.name,
            **vars(effect),
            decision_interval=decision_interval,
            recent=_estimate_recent_effect(recent_window, effect, experiment.alpha),
            since_change=since_change,
            verdict=verdict,
            problems=list({finding.problem.kind: finding.problem for finding in findings}.values()),
            drift=alarms,
            time=datetime.min.replace(tzinfo=UTC),
            generation=0,
            offsets={},
        )

    def _estimate_since_change(
        self, population: _Population, series: int, effect: Effect, alpha: float
    ) -> tuple[SinceChange, Interval | None]:
        """Return the effect in ``population`` since the change point of ``series``, and its interval."""
        if population.segment is None:
            window = self.response_detector.compute_window_since_change(series, population.snapshots)
        else:
            window = self.response_detector.compute_subset_window_since_change(
                series, population.snapshots, population.first_series + series
            )
        if window is None:
            return SinceChange(n=0, estimate=None), None
        row_variance = _compute_row_variance(effect)
        interval = (
            window.compute_interval_after_alarm(row_variance, effect.n_scored, alpha)
            if row_variance
            else None
        )
        return SinceChange(n=round(window.effective_row_count), estimate=window.mean), interval


def _has_opposite_sign(interval: Interval | None, estimate: float | None) -> bool:
    """Return whether both bounds of ``interval`` have the opposite sign to ``estimate``."""
    return interval is not None and estimate is not None and max(bound * estimate for bound in interval) < 0


def _compute_row_variance(effect: Effect) -> float | None:
    """Return the variance of one row's score, including the variance correction for rare outcomes."""
    return None if effect.corrected_std_error is None else effect.n_scored * effect.corrected_std_error**2


def _estimate_recent_effect(window: WindowStatistics | None, effect: Effect, alpha: float) -> Quantity | None:
    """Return the mean of ``window`` with a fixed-sample interval. ``effect`` gives the minimum variance."""
    row_variance = _compute_row_variance(effect)
    if window is None or row_variance is None:
        return None
    std_error = window.compute_std_error(row_variance)
    interval = create_interval(window.mean, compute_fixed_half_width(std_error, alpha))
    return Quantity(estimate=window.mean, std_error=std_error, interval=interval)
