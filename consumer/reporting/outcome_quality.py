"""Checks of each outcome for values that never occur, are missing, stop varying or change their unit."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from consumer.config import Experiment
from consumer.decoding import RejectionReason
from consumer.reporting.findings import (
    COMPARE_ADVICE,
    FALSE_ALARM_PROBABILITY,
    MIN_REJECT_COUNT,
    MIN_ROWS_TO_EXPECT_VALUE,
    Finding,
    format_by_arm,
)
from consumer.reporting.merged_summary import MergedSummary
from consumer.reporting.schemas import Problem
from estimators.arrays import Floats
from estimators.drift.series import SeriesIndex
from estimators.quality.count_tests import compute_attrition_log_e_value
from estimators.quality.diagnosis import Diagnosis
from estimators.quality.windows import Windows

_WEIGHTED_LOSS_Z, _HEAVY_LOSS_Z, _SUDDEN_LOSS_Z = 3.0, 2.5, 6.0
# Fractions of rows. Above these, the estimate depends on whether a blank is unknown or stands for a value.
_MAX_LOSS, _MAX_LOSS_INCREASE, _MAX_SPARSE_RATIO, _MAX_UNSUPPORTED_RATIO = 0.4, 0.1, 0.005, 0.05
_MAX_IGNORED_SPARSE_COUNT = 100
# The reason under which format 1 rejected a record that lacked every outcome.
_FORMAT_1_MISSING_OUTCOME = "missing_outcome"
_BLANK_ADVICE = (
    "Repair the producer, or say what a blank means: `missing = 0` on the outcome if it stands for 0, "
    'or `missing = "unknown"`.'
)


class OutcomeQualityChecks:
    """Runs the checks of each outcome of ``experiment``. An ``index`` is that of an outcome.

    Args:
        experiment: The experiment's settings.
        summary: Its merged partitions.
        diagnosis: The estimator's checks of ``summary``.
        windows: The latest windows of the response series, or ``None`` before the first rows are scored.
    """

    def __init__(
        self, experiment: Experiment, summary: MergedSummary, diagnosis: Diagnosis, windows: Windows | None
    ) -> None:
        self._experiment, self._summary = experiment, summary
        self._diagnosis, self._windows = diagnosis, windows
        self._layout = SeriesIndex(len(experiment.arm_names), len(experiment.outcomes))
        self._assigned_counts = summary.accepted_by_arm + summary.rejected_by_arm
        indices = range(len(experiment.outcomes))
        self._findings = [list(self._check_values(index)) for index in indices]
        self._loss_messages = [
            None if self._findings[index] else self._check_loss(index) for index in indices
        ]

    def find_problems(self, arm: int, index: int) -> list[Finding]:
        """Return the findings for the effect of ``arm`` on the outcome with ``index``."""
        if message := self._loss_messages[index]:
            problem, losses = (
                Problem(kind="missing_outcomes", message=message),
                self._compute_losses(index).tolist(),
            )
            return [
                Finding(problem, max_bias=0, control_loss=losses[0], arm_loss=losses[arm]),
                *self._check_scale(arm, index),
            ]
        return [*self._findings[index], *self._check_scale(arm, index)]

    def _compute_losses(self, index: int) -> Floats:
        """Return the fraction of each arm's assigned rows that were rejected or lack the outcome."""
        lost_counts = self._assigned_counts - self._diagnosis.outcomes[index].observed_counts
        return np.asarray(lost_counts / np.maximum(self._assigned_counts, 1))

    def _check_values(self, index: int) -> Iterator[Finding]:
        """Find a field or a ``success`` value that matches no record, or none of the latest records.

        Otherwise a misspelled name would stay ``warming_up``, and a renamed one would give a rate of 0.
        """
        outcome, statistics = self._experiment.outcomes[index], self._diagnosis.outcomes[index]
        field, observed_count = outcome.field, round(statistics.observed_counts.sum())
        record_count = (
            self._summary.accepted_count + self._summary.rejected_by_reason[_FORMAT_1_MISSING_OUTCOME]
        )
        expects_success = outcome.success is not None and observed_count >= MIN_ROWS_TO_EXPECT_VALUE
        if not observed_count and record_count >= MIN_ROWS_TO_EXPECT_VALUE:
            message = f"None of {record_count:,} records has a value for {field}. {COMPARE_ADVICE}"
            yield Finding(Problem(kind="unmatched", message=message))
        elif expects_success and not round(statistics.totals.sum()):
            yield from self._check_absent_success(index, observed_count)
        elif self._diagnosis.is_outcome_stuck(index):
            message = (
                f"{outcome.label} has had one value for far longer than ever before, as if a default had "
                f"replaced it. {COMPARE_ADVICE} If that is right, set `start` past the change."
            )
            yield Finding(Problem(kind="missing_outcomes", message=message))

    def _check_absent_success(self, index: int, observed_count: int) -> Iterator[Finding]:
        """Decide whether a ``success`` that occurs in none of ``observed_count`` rows is misspelled."""
        outcome = self._experiment.outcomes[index]
        symptom = f"None of {observed_count:,} rows has {outcome.field} = {outcome.success!r}"
        rejected_count = self._summary.rejected_by_reason[RejectionReason.BAD_OUTCOME]
        if outcome.failure is None:
            message = f"{symptom}. {COMPARE_ADVICE} If it is only rare, name `failure` too."
        elif rejected_count >= MIN_REJECT_COUNT:
            # With ``failure`` set, a success with another spelling is rejected.
            message = (
                f"{symptom}, while {rejected_count:,} records were rejected for an outcome. {COMPARE_ADVICE}"
            )
        else:
            return
        yield Finding(Problem(kind="unmatched", message=message))

    def _check_scale(self, arm: int, index: int) -> Iterator[Finding]:
        """Find a continuous outcome whose typical size in ``arm`` or control changed by a large factor."""
        if self._diagnosis.is_outcome_rescaled(arm, index):
            message = (
                f"Values of {self._experiment.outcomes[index].label} have become over 40 times larger or "
                "smaller than at first, as after a change of unit. Repair the producer, or set `start` past "
                "the change."
            )
            yield Finding(Problem(kind="rescaled_outcome", message=message))

    def _check_loss(self, index: int) -> str | None:
        """Return a message if the estimate cannot be adjusted for the outcome's missing values."""
        outcome = self._experiment.outcomes[index]
        heavy_loss = self._describe_heavy_loss(index) if outcome.missing is None else None
        if not heavy_loss and self._has_differential_attrition(index):
            losses = format_by_arm(self._experiment, self._compute_losses(index))
            return (
                f"{outcome.label} is missing or rejected unevenly ({losses}), so the rows that remain are "
                "not comparable. Send an outcome for every unit, or set `missing = 0` on the outcome if a "
                "blank stands for 0."
            )
        if outcome.missing is None:
            symptom = heavy_loss or self._describe_sudden_loss(index, _MAX_LOSS_INCREASE)
            return symptom and f"{outcome.label} {symptom}. {_BLANK_ADVICE}"
        symptom = self._describe_sudden_loss(index, max_increase=None)
        return symptom and f"{outcome.label} {symptom}. {COMPARE_ADVICE}"

    def _has_differential_attrition(self, index: int) -> bool:
        """Return whether the arms lose the outcome at different rates, beyond what the covariates explain."""
        statistics = self._diagnosis.outcomes[index]
        if not self._is_retention_unequal(statistics.observed_counts):
            return False
        # Rejected rows have no weights, so unequal rejection cannot be explained by covariates.
        if self._is_retention_unequal(statistics.observed_counts + statistics.missing_counts):
            return True
        # Inverse-propensity weighting removes the difference in loss that the covariates explain.
        losses, variances = statistics.weighted_loss, statistics.weighted_loss_variance
        return any(
            (losses[first] - losses[second]) ** 2
            > _WEIGHTED_LOSS_Z**2 * (variances[first] + variances[second])
            for first, second in combinations(range(len(losses)), 2)
        )

    def _is_retention_unequal(self, retained_counts: Floats) -> bool:
        """Return whether ``retained_counts`` are significantly different fractions of the arms' rows."""
        lost_counts = self._assigned_counts - retained_counts
        log_e_value = compute_attrition_log_e_value(
            lost_counts.round().astype(int).tolist(), retained_counts.round().astype(int).tolist()
        )
        return log_e_value >= math.log(len(self._experiment.outcomes) / FALSE_ALARM_PROBABILITY)

    def _describe_heavy_loss(self, index: int) -> str | None:
        """Describe a loss that exceeds its limit overall, in a period or in a group, or return ``None``."""
        statistics = self._diagnosis.outcomes[index]
        observed_count, missing_count = statistics.observed_counts.sum(), statistics.missing_counts.sum()
        # Format 1 dropped the rows that lacked the outcome, so the estimate is not adjusted for them.
        dropped_count = self._summary.accepted_count - observed_count - missing_count
        dropped_count += self._summary.rejected_by_reason[_FORMAT_1_MISSING_OUTCOME]
        row_count = float(observed_count + missing_count + dropped_count)
        std_error = math.sqrt(_MAX_LOSS * (1 - _MAX_LOSS) * row_count)
        if missing_count > _MAX_LOSS * row_count + _HEAVY_LOSS_Z * std_error:
            return f"is missing in {missing_count / row_count:.0%} of rows"
        if dropped_count > max(_MAX_UNSUPPORTED_RATIO * row_count, MIN_REJECT_COUNT):
            return (
                f"is missing in {dropped_count:,.0f} rows that an earlier version of olos read and left out. "
                "The estimate is not adjusted for those until `olos state reset`"
            )
        sparse_count = statistics.sparse_counts.sum()
        if sparse_count > max(_MAX_SPARSE_RATIO * row_count, _MAX_IGNORED_SPARSE_COUNT):
            return f"was missing in most of {sparse_count:,.0f} consecutive rows"
        if (ratio := statistics.unsupported_ratios.max()) > _MAX_UNSUPPORTED_RATIO:
            return f"is nearly always missing in a period or a group that holds {ratio:.0%} of rows"
        return None

    def _describe_sudden_loss(self, index: int, max_increase: float | None) -> str | None:
        """Describe the latest window with the most significant rise in missingness, or return ``None``.

        The rate must rise by more than ``max_increase`` or, if that is ``None``, reach 100%.
        """
        if (windows := self._windows) is None:
            return None
        missing_counts = windows.row_counts - windows.value_counts[:, self._layout.get_outcome_series(index)]
        total_row_count, total_missing_count = windows.row_counts[0], missing_counts[0]
        if not total_missing_count:
            return None
        # A two-proportion z-test of each window against all earlier rows.
        recent_row_counts = np.maximum(windows.row_counts, 1)
        earlier_row_counts = np.maximum(total_row_count - windows.row_counts, 1)
        recent_rates = missing_counts / recent_row_counts
        earlier_rates = (total_missing_count - missing_counts) / earlier_row_counts
        pooled_rate, increases = total_missing_count / total_row_count, recent_rates - earlier_rates
        std_errors = np.sqrt(
            pooled_rate * (1 - pooled_rate) * (1 / recent_row_counts + 1 / earlier_row_counts)
        )
        is_sudden = (increases > _SUDDEN_LOSS_Z * std_errors) & (missing_counts >= MIN_REJECT_COUNT)
        is_sudden &= recent_rates == 1 if max_increase is None else increases > max_increase
        if not is_sudden.any():
            return None
        window = np.argmax(is_sudden * increases / std_errors)
        return (
            f"is missing in {recent_rates[window]:.0%} of the latest {windows.row_counts[window]:,} rows, "
            f"against {earlier_rates[window]:.0%} before"
        )
