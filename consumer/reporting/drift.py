"""Drift monitoring of one experiment: the stored detectors, and the policy that raises and clears alarms."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from consumer.config import Experiment
from consumer.reporting.alarms import (
    SeriesDescriptor,
    StreamPosition,
    create_alarm,
    describe_covariate_series,
    describe_response_series,
)
from consumer.reporting.merged_summary import MergedSummary
from consumer.reporting.schemas import Alarm
from estimators.drift.detector import ChangePoint, DriftDetector
from estimators.drift.partition_progress import SplitPoints
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.serialization.storable import Storable

# Bounds the size of the stored state when thousands of covariates drift.
_MAX_STORED_COVARIATE_CHANGES = 32
_MAX_LISTED_COVARIATE_ALARMS = 10


class DriftState(Storable):
    """An experiment's alarms and baselines, which the publisher stores for its successor.

    Attributes:
        revision: Increases whenever the state must be stored again.
        first_generations: For each partition, the ``first_generation`` of the task that the baselines
            were computed from.
        response_detector: Monitors the effect, outcome and treatment series.
        covariate_detector, missingness_detector: Monitor the covariates' values and missingness rates.
        later_windows: The states of an event join's windows after the first.
    """

    def __init__(self, revision: int = 0) -> None:
        self.revision = revision
        self.first_generations: dict[int, int] = {}
        self.response_detector = DriftDetector()
        self.covariate_detector = DriftDetector(_MAX_STORED_COVARIATE_CHANGES)
        self.missingness_detector = DriftDetector(_MAX_STORED_COVARIATE_CHANGES)
        self.later_windows: list[DriftState] = []

    @property
    def changes(self) -> list[ChangePoint]:
        """The change points of all detectors."""
        detectors = (self.response_detector, self.covariate_detector, self.missingness_detector)
        return [change for detector in detectors for change in detector.changes.values()]

    def get_window_state(self, index: int) -> DriftState:
        """Return the state of the window with ``index``, which is this one for the first window."""
        self.later_windows += [DriftState() for _ in range(index - len(self.later_windows))]
        state = self.later_windows[index - 1] if index else self
        state.first_generations = self.first_generations
        return state

    def reconcile_generations(self, first_generations: dict[int, int]) -> DriftState:
        """Record ``first_generations`` and return this state, or return an empty one if a task was reset.

        A change that is still in the partitions' snapshots is then detected again.
        """
        was_reset = any(
            generation > self.first_generations.get(partition, generation)
            for partition, generation in first_generations.items()
        )
        state = DriftState(self.revision + 1) if was_reset else self
        state.first_generations = first_generations | state.first_generations
        return state


class _SeriesChange(NamedTuple):
    descriptor: SeriesDescriptor
    change: ChangePoint
    current_mean: float


class DriftMonitor:
    """One interim analysis of the series in ``summary``, which reads and updates ``state``.

    The outcomes of ``experiment`` have ``error_fraction`` of the false-alarm rates. Only the first window of
    an event join ``monitors_units``, that is, their arms and covariates: later ones see the same units.
    """

    def __init__(
        self,
        experiment: Experiment,
        summary: MergedSummary,
        state: DriftState,
        *,
        error_fraction: float = 1.0,
        monitors_units: bool = True,
    ) -> None:
        self._experiment, self._summary, self._state = experiment, summary, state
        self._error_fraction, self._monitors_units = error_fraction, monitors_units

    def detect_changes(self, splits: SplitPoints) -> None:
        """Raise or extend alarms for changes at ``splits``.

        Each of the four kinds of alarm divides the configured false-alarm rate among its series.
        """
        summary, state = self._summary, self._state
        rate_per_kind = self._experiment.monitoring.false_alarms_per_million / 1e6
        kinds = [descriptor.kind for descriptor in describe_response_series(self._experiment)]
        fractions = np.array([1.0 if kind == "treatment" else self._error_fraction for kind in kinds])
        response_rates = rate_per_kind * fractions / np.array([kinds.count(kind) for kind in kinds])
        is_modified = state.response_detector.detect_changes(
            summary.response_snapshots, splits, response_rates
        )
        if summary.covariate_snapshots and self._monitors_units:
            has_missing_values = np.any(
                [snapshots.find_incomplete_series() for snapshots in summary.covariate_snapshots.values()],
                axis=0,
            )
            covariate_rate = rate_per_kind / (len(has_missing_values) + has_missing_values.sum())
            is_modified |= state.covariate_detector.detect_changes(
                summary.covariate_snapshots, splits, covariate_rate
            )
            if has_missing_values.any():
                is_modified |= state.missingness_detector.detect_changes(
                    self._missingness_snapshots, splits, covariate_rate
                )
        if is_modified:
            state.revision += 1

    def clear_alarms(self, position: StreamPosition, hold_seconds: float) -> None:
        """Clear the alarms that, at ``position``, have lasted ``settle_rows`` rows and ``hold_seconds``."""
        settled_changes = [
            change
            for change in self._state.changes
            if change.is_active and self._is_settled(change, position, hold_seconds)
        ]
        for change in settled_changes:
            change.is_active = False
        if settled_changes:
            self._state.revision += 1

    def list_alarms(self) -> tuple[list[Alarm], list[Alarm]]:
        """Return the active alarms and the cleared alarms. Only the largest covariate alarms are listed."""
        # A categorical covariate has several series, which one alarm represents.
        representative_changes: dict[SeriesDescriptor, _SeriesChange] = {}
        for series_change in sorted(self._iterate_changes(), key=_get_representative_rank):
            representative_changes.setdefault(series_change.descriptor, series_change)
        active_alarms: list[Alarm] = []
        cleared_alarms: list[Alarm] = []
        generation = max(self._state.first_generations.values(), default=0)
        for descriptor, change, mean in sorted(representative_changes.values(), key=_get_display_rank):
            alarms = active_alarms if change.is_active else cleared_alarms
            covariate_alarm_count = sum(alarm.kind == "covariate" for alarm in alarms)
            if descriptor.kind != "covariate" or covariate_alarm_count < _MAX_LISTED_COVARIATE_ALARMS:
                alarms.append(create_alarm(self._experiment.name, generation, descriptor, change, mean))
        return active_alarms, cleared_alarms

    @cached_property
    def _missingness_snapshots(self) -> dict[int, PyramidalSnapshots]:
        snapshots_by_partition = self._summary.covariate_snapshots
        return {
            partition: snapshots.compute_missingness()
            for partition, snapshots in snapshots_by_partition.items()
        }

    def _is_settled(self, change: ChangePoint, position: StreamPosition, hold_seconds: float) -> bool:
        confirmed = StreamPosition(*change.confirmed_position)
        min_row_count = min(
            self._experiment.monitoring.settle_rows, StreamPosition(*change.change_position).row_count
        )
        return (
            position.row_count - confirmed.row_count >= min_row_count
            and position.time - confirmed.time >= hold_seconds
        )

    def _iterate_changes(self) -> Iterator[_SeriesChange]:
        summary, state = self._summary, self._state
        if not state.changes:
            return
        covariate_descriptors = describe_covariate_series(self._experiment)
        missingness_descriptors = [
            descriptor._replace(measure="missing") for descriptor in covariate_descriptors
        ]
        for detector, snapshots, descriptors in (
            (state.response_detector, summary.response_snapshots, describe_response_series(self._experiment)),
            (state.covariate_detector, summary.covariate_snapshots, covariate_descriptors),
            (state.missingness_detector, self._missingness_snapshots, missingness_descriptors),
        ):
            for series, change in detector.changes.items():
                if self._monitors_units or descriptors[series].outcome is not None:
                    mean = detector.compute_mean_since_change(series, snapshots)
                    yield _SeriesChange(descriptors[series], change, mean)


def _get_representative_rank(series_change: _SeriesChange) -> tuple[bool, float, float]:
    """Return a sort key: active changes first, then the earliest detected, then the largest."""
    change = series_change.change
    return not change.is_active, StreamPosition(*change.raised_position).row_count, -change.standardized_shift


def _get_display_rank(series_change: _SeriesChange) -> tuple[bool, bool, float]:
    """Return a sort key: effects first and covariates last, each by decreasing size."""
    kind = series_change.descriptor.kind
    return kind != "effect", kind == "covariate", -series_change.change.standardized_shift
