"""The checks of a merged summary, each computed once for all of its arms, outcomes and segments."""

from typing import TYPE_CHECKING

import numpy as np

from estimators.aggregation.sufficient_statistics import Segment
from estimators.aggregation.sums import Sum
from estimators.arrays import Booleans
from estimators.quality.assignment import (
    BIAS_ALLOWANCE,
    Problem,
    check_arm_order,
    check_local_confounding,
    check_residual_confounding,
    check_support,
    has_sample_ratio_mismatch,
)
from estimators.quality.covariate_integrity import estimate_covariate_bias
from estimators.quality.outcome_statistics import OutcomeStatistics
from estimators.quality.row_order import OrderTest

if TYPE_CHECKING:
    from estimators.aggregation.summary import Summary

_FALSE_ALARM_PROBABILITY = 1e-4
_MAX_COVARIATE_BIAS_IN_STD_ERRORS = 0.75
# The estimate counts as using the same rows as the raw difference if at most this fraction of rows differs.
_MAX_UNSCORED_RATIO = 0.001
# Of the values of an outcome in one arm.
_MAX_RESCALED_RATIO = 0.005


class Diagnosis:
    """Finds the problems of ``summary``. ``outcomes`` has the statistics of each outcome."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._statistics = [partition.statistics for partition in summary.partitions]
        self._is_propensity_learned = any(partition.is_propensity_learned for partition in summary.partitions)
        self._is_order_free = all(partition.is_order_free for partition in summary.partitions)
        self._integrity = [
            statistics.covariate_integrity
            for statistics in self._statistics
            if statistics.covariate_integrity
        ]
        outcomes, arms = range(len(summary.binary)), range(1, summary.arms)
        sums, centers = (
            summary.get_sums(None),
            np.array([statistics.centers for statistics in self._statistics]),
        )
        centers = centers.reshape(len(sums), len(outcomes)).T.copy()
        self.outcomes = [
            OutcomeStatistics.from_sums(sums[:, outcome], centers[outcome]) for outcome in outcomes
        ]
        by_outcome = [
            [statistics.order_statistics[outcome] for statistics in self._statistics] for outcome in outcomes
        ]
        self._order_tests = {arm: [OrderTest(partitions, arm) for partitions in by_outcome] for arm in arms}
        self._shared_problems: dict[tuple[int, int], list[Problem]] = {}
        self._support_problems: dict[tuple[int, Segment | None], Problem | None] = {}

    def find_problems(self, arm: int, outcome: int, segment: Segment | None) -> list[Problem]:
        """Return the reasons why the effect of ``arm`` on ``outcome`` in ``segment`` must not be trusted."""
        if (arm, outcome) not in self._shared_problems:
            checks = (
                self._check_row_order(arm, outcome) or self._check_adjustment(arm, outcome),
                self._check_covariates(arm, outcome),
            )
            self._shared_problems[arm, outcome] = [problem for problem in checks if problem]
        if (arm, segment) not in self._support_problems:
            self._support_problems[arm, segment] = self._check_support(arm, segment)
        problem = self._support_problems[arm, segment] or self._check_unmodelled_inputs(arm, outcome, segment)
        return [*([problem] if problem else []), *self._shared_problems[arm, outcome]]

    def are_windows_biased(self, arm: int) -> bool:
        """Return whether the row order biases the effect of ``arm`` within a window of consecutive rows."""
        return not self._is_propensity_learned and any(
            test.distorts_windows for test in self._order_tests[arm]
        )

    def is_outcome_stuck(self, outcome: int) -> bool:
        """Return whether ``outcome`` has varied, but a partition ends in an improbable run of one value."""
        # Buyers sorted before the rest look the same, but then the split differs between the two parts.
        is_sorted = any(tests[outcome].is_position_informative for tests in self._order_tests.values())
        all_runs = (statistics.order_statistics[outcome].runs for statistics in self._statistics)
        return any(runs.is_stuck and not (is_sorted and runs.max_finished_length == 1) for runs in all_runs)

    def is_outcome_rescaled(self, arm: int, outcome: int) -> bool:
        """Return whether, in ``arm`` or control, ``outcome`` is or often was off its initial scale."""
        for index in (0, arm):
            scales = [statistics.outcome_scales[outcome][index] for statistics in self._statistics]
            shifted_count = sum(scale.shifted_count for scale in scales)
            if shifted_count > _MAX_RESCALED_RATIO * sum(scale.chunk_count for scale in scales):
                return True
            if any(scale.is_shifted_now for scale in scales):
                return True
        return False

    def find_measured_covariates(self, covariate_count: int) -> Booleans:
        """Return which covariates have had values while their confounding was being measured."""
        intact_rows = sum(
            (integrity.intact_counts[0, :covariate_count] for integrity in self._integrity),
            np.zeros(covariate_count),
        )
        return intact_rows > 0

    def _check_support(self, arm: int, segment: Segment | None) -> Problem | None:
        """Return a problem if the rows of ``arm`` and of control are not comparable in ``segment``."""
        summary = self._summary
        counts = summary.get_most_complete_sums(None)[:, [Sum.ROWS, Sum.MISSING]].sum(axis=(0, 1))
        switch_count = sum(statistics.arm_switch_count for statistics in self._statistics)
        if problem := check_arm_order(counts, switch_count, len(self._statistics)):
            return problem
        if (
            segment is None
            and not self._is_propensity_learned
            and (problem := self._check_segment_splits(arm))
        ):
            return problem
        return check_support(summary.get_most_complete_sums(segment), arm, self._is_propensity_learned)

    def _check_segment_splits(self, arm: int) -> Problem | None:
        """Return a problem if a segment's split contradicts the given propensity, but not the overall one."""
        summary = self._summary
        by_segment = {segment: summary.get_most_complete_sums(segment) for segment in summary.segments()}
        columns = {column for (column, _), sums in by_segment.items() if has_sample_ratio_mismatch(sums)}
        if not columns or has_sample_ratio_mismatch(overall := summary.get_most_complete_sums(None)):
            return None
        # The rows that would have to move between the segments of one column to balance the two arms.
        imbalances = dict.fromkeys(columns, 0.0)
        for (column, _), sums in by_segment.items():
            if column in columns:
                imbalances[column] += abs(float((sums[:, Sum.W1, arm] - sums[:, Sum.W1, 0]).sum())) / 2
        return Problem(
            "sample_ratio",
            "The split between arms differs by segment, unlike the given propensity.",
            unsupported_ratio=min(max(imbalances.values()) / float(overall[:, Sum.SCORED].sum()), 1),
            max_bias=0.0,
        )

    def _check_row_order(self, arm: int, outcome: int) -> Problem | None:
        """Return a problem if row position depends on any outcome, which biases every related outcome too."""
        tests = self._order_tests[arm]
        if (
            not self._is_propensity_learned
            and tests[outcome].is_position_informative
            and all(test.contradicts_constant_split for test in tests if test.is_position_informative)
        ):
            return Problem(
                "sample_ratio",
                "The split between arms changes over time, together with the outcome, unlike the given "
                "propensity.",
                max_bias=BIAS_ALLOWANCE * abs(tests[outcome].covariance),
            )
        if not self._is_order_free and any(
            test.is_ordered_by_outcome(statistics.compute_mean() if is_binary else None)
            for test, statistics, is_binary in zip(tests, self.outcomes, self._summary.binary, strict=True)
        ):
            return Problem(
                "row_order",
                "The order of the rows depends on their outcome, so comparing rows with their neighbours "
                "would hide or distort the effect.",
            )
        return None

    def _check_adjustment(self, arm: int, outcome: int) -> Problem | None:
        """Return a problem if, under a constant allocation, adjustment moves the estimate significantly."""
        sums = self._summary.get_sums(None)[:, outcome].sum(axis=0)
        scored_counts, observed_counts = sums[Sum.SCORED], sums[Sum.ROWS]
        is_constant_split = np.allclose(sums[Sum.W2] * scored_counts, np.square(sums[Sum.W1]), rtol=1e-6)
        if (
            self._is_propensity_learned
            or not is_constant_split
            or (abs(scored_counts - observed_counts) > _MAX_UNSCORED_RATIO * scored_counts).any()
        ):
            return None
        effect = self._summary.effect(arm, outcome, alpha=_FALSE_ALARM_PROBABILITY)
        if effect.unadjusted is None or effect.interval is None:
            return None
        (low, high), (raw_low, raw_high) = effect.interval, effect.unadjusted.interval
        if abs(low + high - raw_low - raw_high) <= max(high - low, raw_high - raw_low):
            return None
        finding = "The adjusted effect differs from the raw difference by more than a constant split allows"
        if self._is_order_free:
            return Problem(
                "sample_ratio",
                f"{finding}: the split depends on a covariate, or one is measured after treatment.",
            )
        return Problem(
            "row_order", f"{finding}: the order of the rows, or a covariate, depends on their outcome or arm."
        )

    def _check_covariates(self, arm: int, outcome: int) -> Problem | None:
        """Return a problem if an emptied confounder materially biases the effect."""
        if not self._integrity:
            return None
        bias = estimate_covariate_bias(self._integrity, arm, outcome, self._summary.arms)
        if not (bias.total.any() or bias.current.any()):
            return None
        effect = self._summary.effect(arm, outcome)
        if effect.std_error is None:
            return None
        # A verdict may use only the latest rows, so an ongoing fault counts however few rows it has affected.
        column_biases = np.maximum(bias.total / effect.n_scored, bias.current)
        max_bias = _MAX_COVARIATE_BIAS_IN_STD_ERRORS * effect.std_error
        columns = tuple(np.flatnonzero(column_biases > max_bias).tolist())
        if not columns:
            return None
        return Problem(
            "confounding",
            f"Columns {list(columns)} confound the effect, and in some rows they are empty.",
            max_bias=BIAS_ALLOWANCE * float(column_biases.sum()),
            columns=columns,
        )

    def _check_unmodelled_inputs(self, arm: int, outcome: int, segment: Segment | None) -> Problem | None:
        """Return a problem if covariates without a term confound the effect in ``segment``."""
        if not self._is_propensity_learned:
            return None
        sums = self._summary.get_sums(segment)[:, outcome]
        if not sums[:, Sum.SCORED].any():
            return None
        # Most checks find nothing even at a standard error of 0, which spares computing it.
        for check in (check_residual_confounding, check_local_confounding):
            if check(sums, arm, 0) and (std_error := self._summary.effect(arm, outcome, segment).std_error):
                return check(sums, arm, std_error)
        return None
