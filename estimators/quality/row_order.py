"""Statistics that show whether the position of a row in its partition depends on its outcome.

An estimator that adjusts for time treats position as a pre-treatment variable. If converters are sent before
the other units, it conditions on the outcome instead, and shrinks the effect towards zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.batch import Block
from estimators.inference.intervals import compute_sequence_half_width
from estimators.serialization.storable import Storable

_GROUP_SIZE = 10
_MIN_GROUP_COUNT = 8
_FALSE_ALARM_PROBABILITY = 1e-3
# Fractions of the outcome's variance that its position explains. A moving baseline seldom passes the second.
_SORTED_VARIANCE_RATIO, _CLUSTERED_VARIANCE_RATIO, _NEGLIGIBLE_VARIANCE_RATIO = 0.9, 0.6, 0.1
# Ordering by outcome predicts a covariance only up to noise, and up to this relative error of a linear fit.
_MAX_PREDICTION_Z, _MAX_PREDICTION_ERROR = 2.5, 0.2
_MIN_RUN_COUNT, _MIN_STUCK_ROWS, _STUCK_RUN_RATIO = 30, 200, 5


@dataclass(frozen=True)
class ValueRuns(Storable):
    """The runs of equal consecutive values in a partition: the first, current and longest finished."""

    run_count: int = 0
    first_value: float = 0.0
    first_length: int = 0
    current_value: float = 0.0
    current_length: int = 0
    max_finished_length: int = 0

    def add_values(self, values: Floats) -> Self:
        """Return the runs after ``values``, none of which is NaN."""
        if not len(values):
            return self
        starts = np.flatnonzero(values[1:] != values[:-1]) + 1
        lengths = np.diff(starts, prepend=0, append=len(values))
        continues_run = self.run_count > 0 and bool(values[0] == self.current_value)
        lengths[0] += self.current_length * continues_run
        has_first_run = self.run_count - continues_run == 0
        return type(self)(
            self.run_count + len(lengths) - continues_run,
            float(values[0]) if has_first_run else self.first_value,
            int(lengths[0]) if has_first_run else self.first_length,
            float(values[-1]),
            int(lengths[-1]),
            max(
                self.max_finished_length,
                0 if continues_run else self.current_length,
                int(lengths[:-1].max(initial=0)),
            ),
        )

    @property
    def is_stuck(self) -> bool:
        """Whether the current run is far longer than any of many earlier runs."""
        min_length = max(_STUCK_RUN_RATIO * self.max_finished_length, _MIN_STUCK_ROWS)
        return self.run_count > _MIN_RUN_COUNT and self.current_length > min_length


@dataclass(frozen=True)
class OrderStatistics(Storable):
    """An analysis of variance of one outcome and of the arm contrasts, by groups of consecutive rows.

    Variable 0 is the centered outcome. Variable ``a`` is the contrast of arm ``a`` with control: +1 or −1,
    divided by the propensity if that is given.

    Attributes:
        group_count: The number of complete groups.
        sums: The sum of each variable.
        products: Shape (2, 2, variables). The first axis is over rows, then over group totals. The second
            holds the sums of squares, then the sums of products with the outcome.
        runs: The runs of equal outcomes.
    """

    group_count: int
    sums: Floats
    products: Floats
    runs: ValueRuns

    @classmethod
    def create_empty(cls, arm_count: int) -> Self:
        return cls(0, np.zeros(arm_count), np.zeros((2, 2, arm_count)), ValueRuns())

    def add_block(self, block: Block, outcome: Floats, center: float, arm_indicators: Floats) -> Self:
        """Return the statistics with ``block`` added. ``arm_indicators`` has shape (arms, rows)."""
        variables = arm_indicators - arm_indicators[0]
        if block.propensity.size:
            variables *= ~block.find_deterministic_assignments() / block.propensity[:, 0]
        variables[0] = outcome - center
        if (is_missing := np.isnan(outcome)).any():
            variables, outcome = variables[:, ~is_missing], outcome[~is_missing]
        group_count = len(outcome) // _GROUP_SIZE
        variables = variables[:, : group_count * _GROUP_SIZE]
        totals = variables.reshape(len(variables), group_count, _GROUP_SIZE) @ np.ones(_GROUP_SIZE)
        products = [[np.vecdot(values, values), values @ values[0]] for values in (variables, totals)]
        return replace(
            self,
            group_count=self.group_count + group_count,
            sums=self.sums + totals.sum(axis=1),
            products=self.products + products,
            runs=self.runs.add_values(outcome),
        )


class OrderTest:
    """How one outcome and the contrast of ``arm`` vary with position, pooled over the given ``partitions``.

    Attributes:
        variance_ratio: The fraction of the outcome's variance that position explains.
        covariance: The covariance of the outcome and the contrast by position. With a given propensity, it
            is the part of the effect that position accounts for.
        is_position_informative: The arm's fraction moves with the outcome's level, so that adjusting for
            position changes the estimate significantly.
        is_allocation_unexplained: The arm's fraction varies with position far more than the outcome explains.
        fits_outcome_order: Arm and position are independent given the outcome, as far as the data show.
    """

    def __init__(self, partitions: Sequence[OrderStatistics], arm: int) -> None:
        self._runs = [partition.runs for partition in partitions if partition.runs.run_count]
        self.variance_ratio = self.covariance = 0.0
        self.is_position_informative = self.is_allocation_unexplained = self.fits_outcome_order = False
        partitions = [partition for partition in partitions if partition.group_count > 1]
        group_count = sum(partition.group_count for partition in partitions)
        if (degrees_of_freedom := group_count - len(partitions)) < _MIN_GROUP_COUNT:
            return
        sums = np.array([partition.sums for partition in partitions])
        means = sums / [[_GROUP_SIZE * partition.group_count] for partition in partitions]
        centering = np.array([(sums * means).sum(axis=0), means[:, 0] @ sums])
        by_row, by_group = np.sum([partition.products for partition in partitions], axis=0)
        # Each holds the outcome's variance, its covariance with the contrast, and the contrast's variance.
        entries = [0, 1, 0], [0, arm, arm]
        between = (by_group / _GROUP_SIZE - centering)[entries] / degrees_of_freedom
        within = (by_row - by_group / _GROUP_SIZE)[entries] / (group_count * (_GROUP_SIZE - 1))
        if between[0] <= 1e-12 * by_row[0, 0] / group_count or min(between[2], within[2]) <= 0:
            return
        outcome_variance, covariance, allocation_variance = by_position = (between - within) / _GROUP_SIZE
        total = by_position + within
        self.variance_ratio, self.covariance = float(outcome_variance / total[0]), float(covariance)
        critical_z = compute_sequence_half_width(1, _GROUP_SIZE * group_count, _FALSE_ALARM_PROBABILITY)
        std_error = math.sqrt(between[0] * between[2] / degrees_of_freedom) / _GROUP_SIZE
        self.is_position_informative = bool(abs(covariance) > critical_z * std_error)
        explained_variance = (total[1] / total[0]) ** 2 * max(outcome_variance, 0)
        allocation_error = within[2] * math.sqrt(2 / degrees_of_freedom) / _GROUP_SIZE
        self.is_allocation_unexplained = bool(
            allocation_variance > 2 * explained_variance + critical_z * allocation_error
        )
        predicted = self.variance_ratio * total[1]
        residual_error = std_error * math.sqrt(max(1 - self.variance_ratio, 0))
        tolerance = max(_MAX_PREDICTION_Z * residual_error, _MAX_PREDICTION_ERROR * abs(predicted))
        self.fits_outcome_order = (
            bool(abs(covariance - predicted) <= tolerance) and not self.is_allocation_unexplained
        )

    @property
    def distorts_windows(self) -> bool:
        """Whether the effect in a window of rows depends materially on the window's level of the outcome."""
        return self.is_position_informative and self.variance_ratio > _NEGLIGIBLE_VARIANCE_RATIO

    @property
    def contradicts_constant_split(self) -> bool:
        """Whether the allocation varies with the outcome's level in a way that no row order explains."""
        return self.is_allocation_unexplained or not (
            self.fits_outcome_order or self.variance_ratio > _CLUSTERED_VARIANCE_RATIO
        )

    def is_ordered_by_outcome(self, event_rate: float | None) -> bool:
        """Return whether adjusting for position would bias the effect.

        ``event_rate`` is the mean of a binary outcome, and ``None`` for a continuous one.
        """
        if (
            event_rate
            and event_rate < 1
            and self._starts_with_run(min(event_rate, 1 - event_rate), event_rate < 0.5)
        ):
            return True
        return self.fits_outcome_order and (
            self.distorts_windows or self.variance_ratio > _SORTED_VARIANCE_RATIO
        )

    def _starts_with_run(self, rate: float, value: float) -> bool:
        """Return whether the partitions begin with runs of ``value`` that are improbable at its ``rate``."""
        length = sum(runs.first_length for runs in self._runs if runs.first_value == value)
        # By chance, each partition's term is about exponential with mean 1.
        return -length * math.log(rate) > 30 + 3 * len(self._runs)
