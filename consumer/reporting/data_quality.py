"""Checks of an experiment's data. Each problem's message states its remedy."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from consumer.config import Experiment
from consumer.decoding import RejectionReason
from consumer.reporting.alarms import describe_covariate_series
from consumer.reporting.findings import (
    COMPARE_ADVICE,
    FALSE_ALARM_PROBABILITY,
    MIN_REJECT_COUNT,
    MIN_ROWS_TO_EXPECT_VALUE,
    Finding,
    format_by_arm,
    format_list,
)
from consumer.reporting.merged_summary import MergedSummary
from consumer.reporting.outcome_quality import OutcomeQualityChecks
from consumer.reporting.schemas import Problem
from estimators.aggregation.sufficient_statistics import Segment
from estimators.arrays import Floats, Integers
from estimators.drift.series import SeriesIndex, pool_weight_sums
from estimators.quality import assignment
from estimators.quality.adjustment_shift import find_adjustment_shift
from estimators.quality.count_tests import compute_sample_ratio_log_e_value
from estimators.quality.diagnosis import Diagnosis
from estimators.quality.duplicate_units import UnitSketch
from estimators.quality.windows import Windows, get_latest_windows

# Ten standard errors above the value of 1 for distinct units.
_MAX_ROWS_PER_UNIT = 2.0
# An upper bound on the true rows per unit over the sketch's estimate, whose relative standard error is 9%.
_UNIT_SKETCH_ERROR_FACTOR = 1.3
# The fractions of the sample ratio test's error rate for all rows, and for a window of the same length.
_OVERALL_ERROR_FRACTION, _WINDOW_ERROR_FRACTION = 0.9, 0.002
# A shorter window sets the size of a mismatch only if it is larger by this many standard errors.
_WINDOW_MISMATCH_Z = 4
_REMEDIES = {
    "assignment": "Key the topic by unit, not by arm, and leave out any time when an arm was not in use. "
    "Pass --shuffle for a file that was sorted afterwards, but not for one in order of time.",
    "sample_ratio": "Check the split, and that a logged propensity is the probability of the arm that the "
    "row received.",
    "row_order": "Set propensity if the split is known, or send every row after the same follow-up time. "
    "Pass --shuffle for a file that was sorted afterwards.",
}


class _AssignmentSample(NamedTuple):
    """Rows to test for a sample ratio mismatch. The arrays are by arm, and a weight is 1 / propensity."""

    description: str
    row_count: float
    arm_counts: Floats | Integers
    weight_sums: Floats
    squared_weight_sums: Floats
    error_fraction: float

    @property
    def has_mismatch(self) -> bool:
        log_e_value = compute_sample_ratio_log_e_value(
            self.row_count, self.weight_sums, self.squared_weight_sums
        )
        return log_e_value >= -math.log(FALSE_ALARM_PROBABILITY * self.error_fraction)

    def estimate_log_size_ratio(self, arm: int) -> tuple[float, float]:
        """Return the logarithm of the weighted size of ``arm`` over control's, and its standard error."""
        sizes = np.maximum(self.weight_sums[[0, arm]], 1)
        return math.log(sizes[1] / sizes[0]), math.sqrt((self.squared_weight_sums[[0, arm]] / sizes**2).sum())


class DataQualityChecks:
    """Runs each check once on the ``summary`` of ``experiment``. ``diagnosis`` has the estimator's."""

    def __init__(self, experiment: Experiment, summary: MergedSummary) -> None:
        self.diagnosis = Diagnosis(summary.estimator_summary)
        self._experiment, self._summary = experiment, summary
        snapshots = summary.response_snapshots.values()
        self._windows = get_latest_windows(snapshots) if snapshots else None
        self._outcome_checks = OutcomeQualityChecks(experiment, summary, self.diagnosis, self._windows)
        self._experiment_findings = [
            *self._check_repeated_units(),
            *self._check_absent_covariates(),
            *self._check_filter(),
            *self._check_gaps(),
        ]
        self._arm_findings = {
            arm: [*self._check_sample_ratio(arm), *self._check_arm_names(arm), *self._check_rejections(arm)]
            for arm in range(1, len(experiment.arm_names))
        }
        self._adjustment_findings = {
            (arm, outcome): list(self._check_adjustment_shift(arm, outcome))
            for arm in self._arm_findings
            for outcome in range(len(experiment.outcomes))
        }

    def find_problems(self, arm: int, outcome: int, segment: Segment | None) -> list[Finding]:
        """Return the findings for the effect of ``arm`` on ``outcome`` in ``segment``. A kind may repeat."""
        findings = [
            *self._arm_findings[arm],
            *self._experiment_findings,
            *self._outcome_checks.find_problems(arm, outcome),
            *self._adjustment_findings[arm, outcome],
        ]
        has_known_mismatch = any(finding.problem.kind == "sample_ratio" for finding in findings)
        problems = [
            problem
            for problem in self.diagnosis.find_problems(arm, outcome, segment)
            # ``_check_sample_ratio`` supersedes it: that test includes rejected rows and bounds the bias.
            if not (has_known_mismatch and problem == assignment.SAMPLE_RATIO_MISMATCH)
        ]
        return [*map(self._convert_problem, problems), *findings]

    def _convert_problem(self, problem: assignment.Problem) -> Finding:
        """Return the estimator's ``problem`` as a finding, with field names and a remedy in its message."""
        if problem.columns:
            names = (*self._experiment.covariate_names, *self._experiment.segments)
            message = _describe_changed_confounders(names[column] for column in problem.columns)
        elif problem.kind == "row_order" and self._experiment.propensity is not None:
            message = (
                f"{problem.message} Only the default learners are independent of row order, and only in a "
                "state that this version of olos created: use those, and run `olos state reset`."
            )
        else:
            message = f"{problem.message} {_REMEDIES.get(problem.kind, '')}".rstrip()
        return Finding(
            Problem(kind=problem.kind, message=message),
            max_bias=problem.max_bias,
            control_loss=problem.unsupported_ratio,
            arm_loss=problem.unsupported_ratio,
        )

    def _check_adjustment_shift(self, arm: int, outcome: int) -> Iterator[Finding]:
        """Find a period in which a covariate changed, and the effect moved by what it used to adjust for."""
        experiment = self._experiment
        partitions = [
            (series.adjustments, series.covariates)
            for series in self._summary.monitored_series.values()
            if series.adjustments and series.covariates
        ]
        effect = SeriesIndex(len(experiment.arm_names), len(experiment.outcomes)).get_effect_series(
            outcome, arm
        )
        if partitions and (shift := find_adjustment_shift(partitions, effect)):
            descriptors = describe_covariate_series(experiment)
            message = _describe_changed_confounders(
                descriptors[index].covariate for index in shift.covariate_series
            )
            yield Finding(
                Problem(kind="confounding", message=message), max_bias=assignment.BIAS_ALLOWANCE * shift.size
            )

    def _check_sample_ratio(self, arm: int) -> Iterator[Finding]:
        """Test the assignment of all rows, and of the latest rows, against a fixed or logged propensity."""
        experiment, summary = self._experiment, self._summary
        # Rejected rows were assigned too. Differential attrition is a separate check.
        arm_counts = summary.accepted_by_arm + summary.rejected_by_arm
        if experiment.allocation_probabilities:
            probabilities = np.array(experiment.allocation_probabilities)
            expectation = f"propensity says {format_by_arm(experiment, probabilities)}"
            samples = list(self._iterate_fixed_propensity_samples(arm_counts, probabilities))
        elif isinstance(experiment.propensity, str) and summary.monitored_series:
            expectation = (
                f"that does not fit {experiment.propensity}, "
                "the probability of the arm that each row received"
            )
            row_count, sums, squares = pool_weight_sums(summary.monitored_series.values())
            samples = [
                _AssignmentSample("The rows", row_count, arm_counts, sums, squares, _OVERALL_ERROR_FRACTION)
            ]
        else:
            return
        if not (mismatched_samples := [sample for sample in samples if sample.has_mismatch]):
            return
        first_sample, *other_samples = mismatched_samples
        log_size_ratio, std_error = first_sample.estimate_log_size_ratio(arm)
        for sample in reversed(other_samples):
            window_ratio, window_error = sample.estimate_log_size_ratio(arm)
            if abs(window_ratio) - _WINDOW_MISMATCH_Z * window_error > abs(log_size_ratio):
                log_size_ratio, std_error = window_ratio, window_error
        split = format_by_arm(experiment, first_sample.arm_counts / first_sample.arm_counts.sum())
        message = (
            f"{first_sample.description} are split {split}, but {expectation}. "
            "Look for rows lost or misassigned upstream, or correct propensity."
        )
        yield Finding(
            Problem(kind="sample_ratio", message=message),
            max_bias=0,
            log_size_ratio=log_size_ratio,
            log_size_ratio_error=std_error,
        )

    def _iterate_fixed_propensity_samples(
        self, arm_counts: Integers, probabilities: Floats
    ) -> Iterator[_AssignmentSample]:
        """Yield all rows, then ever longer windows of the latest accepted rows, up to half of them."""

        def create_sample(
            description: str, counts: Floats | Integers, error_fraction: float
        ) -> _AssignmentSample:
            sums, squares = counts / probabilities, counts / probabilities**2
            return _AssignmentSample(description, float(counts.sum()), counts, sums, squares, error_fraction)

        yield create_sample("The rows", arm_counts, _OVERALL_ERROR_FRACTION)
        # In rows ordered by outcome, the split of a window follows from the effect.
        is_ordered = any(map(self.diagnosis.are_windows_biased, range(1, len(arm_counts))))
        if (windows := self._windows) and not is_ordered:
            series = SeriesIndex(len(self._experiment.arm_names), len(self._experiment.outcomes)).arm_series
            for row_count, index in zip(*np.unique(windows.row_counts, return_index=True), strict=True):
                if 0 < row_count <= windows.row_counts[0] / 2:
                    treated_counts = windows.means[index, series] * row_count
                    counts = np.append(row_count - treated_counts.sum(), treated_counts)
                    error_fraction = _WINDOW_ERROR_FRACTION * float(counts.sum()) / arm_counts.sum()
                    yield create_sample(f"The latest {row_count:,} rows", counts, error_fraction)

    def _check_repeated_units(self) -> Iterator[Finding]:
        unit_field = self._experiment.unit
        if unit_field is None:
            return
        summaries = self._summary.partition_summaries.values()
        sketch = UnitSketch.merge(summary.unit_sketch for summary in summaries if summary.unit_sketch)
        if sketch.duplicate_fraction > self._experiment.monitoring.max_repeated_share:
            symptom = (
                f"About {sketch.duplicate_fraction:.0%} of the values of {unit_field} have more than one row"
            )
        elif sketch.rows_per_unit > _MAX_ROWS_PER_UNIT:
            symptom = f"A few values of {unit_field} have very many rows"
        else:
            return
        message = (
            f"{symptom}, so the intervals are too narrow. Send one row for each unit, with its final outcome."
        )
        # In the worst case, all rows of a unit have the same outcome.
        design_effect = max(_UNIT_SKETCH_ERROR_FACTOR * sketch.rows_per_unit, 1)
        yield Finding(
            Problem(kind="repeated_units", message=message), max_bias=0, design_effect=design_effect
        )

    def _check_absent_covariates(self) -> Iterator[Finding]:
        """Find covariates that the latest rows lack, and whose confounding was never measured.

        With a given propensity the estimate is unbiased without them, and only less precise.
        """
        experiment, snapshots = self._experiment, self._summary.covariate_snapshots.values()
        if experiment.propensity is not None or not snapshots:
            return
        is_measured = self.diagnosis.find_measured_covariates(len(experiment.covariate_names))
        if is_measured.all():
            return
        windows = get_latest_windows(snapshots)
        if (index := _find_shortest_window(windows, MIN_ROWS_TO_EXPECT_VALUE)) is None:
            return
        descriptors = describe_covariate_series(experiment)
        empty_names = {
            descriptors[series].covariate for series in np.flatnonzero(windows.value_counts[index] == 0)
        }
        unmeasured_names = [experiment.covariate_names[column] for column in np.flatnonzero(~is_measured)]
        if names := [name for name in unmeasured_names if name in empty_names]:
            message = (
                f"No record has a value for {format_list(names)}, so the estimate is not adjusted for it. "
                f"{COMPARE_ADVICE}"
            )
            yield Finding(Problem(kind="confounding", message=message))

    def _check_filter(self) -> Iterator[Finding]:
        summary = self._summary
        is_all_filtered = not (summary.accepted_count or summary.rejected_by_reason)
        if is_all_filtered and summary.consumed_count >= MIN_ROWS_TO_EXPECT_VALUE:
            message = (
                f"All {summary.consumed_count:,} records were left out by `where`, or by their kind of "
                f"change event. {COMPARE_ADVICE} If the experiment has not begun, set its `start`."
            )
            yield Finding(Problem(kind="unmatched", message=message))

    def _check_arm_names(self, arm: int) -> Iterator[Finding]:
        """Find an arm without rows while records have an unknown arm, which indicates a misspelled name.

        The arm may be too small for ``_check_rejections`` to detect.
        """
        experiment, summary = self._experiment, self._summary
        unknown_count = summary.rejected_by_reason[RejectionReason.UNKNOWN_ARM]
        empty_arms = np.flatnonzero(summary.accepted_by_arm == 0).tolist()
        if (
            empty_arms
            and unknown_count >= MIN_REJECT_COUNT
            and summary.consumed_count >= MIN_ROWS_TO_EXPECT_VALUE
        ):
            message = (
                f"No row has {experiment.treatment} = {experiment.arm_names[empty_arms[0]]!r}, "
                f"while {unknown_count:,} records have a value that is no arm. {COMPARE_ADVICE}"
            )
            # Those records belong to the empty arm, so they do not bias the other arms.
            max_bias = math.inf if arm in empty_arms else 0
            yield Finding(Problem(kind="unmatched", message=message), max_bias=max_bias)

    def _check_rejections(self, arm: int) -> Iterator[Finding]:
        """Compare the overall and the recent error rate with ``max_rejected_share``."""
        summary, max_ratio = self._summary, self._experiment.monitoring.max_rejected_share
        total_error_count = sum(counts.error_count for counts in summary.record_counts)
        recent_counts = sum(
            (np.array(counts.get_recent_error_counts()) for counts in summary.record_counts), np.zeros(2)
        )
        counts_by_scope = {
            "all": (total_error_count, total_error_count + summary.accepted_count),
            "the latest": recent_counts.tolist(),
        }
        symptoms = [
            f"{error_count / record_count:.1%} of {scope} records were rejected"
            for scope, (error_count, record_count) in counts_by_scope.items()
            if error_count >= MIN_REJECT_COUNT and error_count > max_ratio * record_count
        ]
        if not symptoms:
            return
        reason = max(
            summary.record_counts, key=lambda counts: counts.get_recent_error_counts()[0]
        ).last_error_reason
        message = (
            f"{symptoms[0]}, lately as {reason}. "
            "Run `olos check` to see why. Leave out records of other experiments or arms with `where`."
        )
        # A rejected record whose arm could not be parsed may belong to any arm.
        lost_counts = summary.rejected_by_arm + max(total_error_count - summary.rejected_by_arm.sum(), 0)
        losses = (lost_counts / np.maximum(lost_counts + summary.accepted_by_arm, 1)).tolist()
        yield Finding(
            Problem(kind="rejects", message=message), max_bias=0, control_loss=losses[0], arm_loss=losses[arm]
        )

    def _check_gaps(self) -> Iterator[Finding]:
        summaries = self._summary.partition_summaries
        if gap_sizes := {
            partition: summary.skipped_offset_count
            for partition, summary in summaries.items()
            if summary.skipped_offset_count
        }:
            message = (
                f"Up to {sum(gap_sizes.values()):,} records were deleted before they were read "
                f"(partitions: {format_list(list(gap_sizes))}). "
                "Increase the input topic's retention, then run `olos state reset`."
            )
            # Retention deletes by age, independently of the arm and the outcome.
            yield Finding(Problem(kind="data_gap", message=message), max_bias=0)


def check_completeness(missing_partitions: Sequence[int], stale_partitions: Sequence[int]) -> list[Problem]:
    """Return the ``incomplete`` problem if any partition is missing or stale, or else an empty list."""
    details = [
        f"{status}: {format_list(partitions)}"
        for status, partitions in (("missing", missing_partitions), ("stale", stale_partitions))
        if partitions
    ]
    if not details:
        return []
    message = (
        f"Not every partition is reporting ({'; '.join(details)}). "
        "Check that the workers are running and can write to the state topic."
    )
    return [Problem(kind="incomplete", message=message)]


def _find_shortest_window(windows: Windows, min_row_count: int) -> int | None:
    """Return the index of the shortest window with at least ``min_row_count`` rows, or ``None``."""
    indices = np.flatnonzero(windows.row_counts >= min_row_count)
    return int(indices[-1]) if len(indices) else None


def _describe_changed_confounders(fields: Iterable[str | None]) -> str:
    """Return the message for confounders whose values were damaged. ``fields`` may repeat."""
    return (
        f"{format_list(list(dict.fromkeys(fields)))} confounds the effect, and has been empty, a default or "
        "on another scale in some of the rows, which are not adjusted for it. Repair the producer; then the "
        "problem lasts until those rows no longer matter, or until you set `start` past them."
    )
