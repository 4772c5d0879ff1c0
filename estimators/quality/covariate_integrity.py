"""Detects a confounder that has been emptied, and estimates the bias that this leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from estimators.arrays import Booleans, Floats, Integers
from estimators.serialization.storable import Storable

_SPAN_ROWS, _MIN_SPAN_ROWS = 100, 20
# Wide blocks are sampled, with an odd stride that does not alias with two alternating arms.
_UNSAMPLED_VALUES, _STRIDE = 100_000, 7
# After this many sampled rows, confounding is measured on every seventh row however narrow the block.
_UNSAMPLED_ROWS = 6400
_CONFOUNDING_Z = 3.0


class CovariateBlock(NamedTuple):
    """A block as the nuisance models saw it.

    Attributes:
        values: The raw covariates and then the segments, shape (rows, columns).
        inputs: The encoded covariates, shape (inputs, rows).
        input_columns: The column behind each input, or −1 for a missing-value indicator.
    """

    values: Floats
    inputs: Floats
    input_columns: Integers


@dataclass(frozen=True)
class CovariateIntegrity(Storable):
    """One partition's sums over spans of consecutive rows. Targets are the arms and then the outcomes.

    An emptied covariate no longer shows its confounding, so that is measured on the intact spans.

    Attributes:
        intact_counts: By column, the sampled rows of intact spans, and their missing values.
        lost_rows: By column, the rows that lack a value which the column otherwise has.
        is_lost_now: By column, whether the latest span is among those.
        input_columns: The column behind each input.
        input_products: Sums of each input times each centered target, and last its sum of squares.
        target_sums: By target, the sampled rows of each arm and the sum of squares of each outcome.
    """

    intact_counts: Floats
    lost_rows: Floats
    is_lost_now: Booleans
    input_columns: Integers
    input_products: Floats
    target_sums: Floats

    @classmethod
    def create_empty(cls, column_count: int, arm_count: int, outcome_count: int) -> Self:
        target_count = arm_count + outcome_count
        return cls(
            np.zeros((2, column_count)),
            np.zeros(column_count),
            np.zeros(column_count, bool),
            np.zeros(0, np.int64),
            np.zeros((0, target_count + 1)),
            np.zeros(target_count),
        )

    def add_block(self, block: CovariateBlock, arm_indicators: Floats, outcomes: Floats) -> Self:
        """Return the sums with ``block`` added.

        Args:
            block: The covariates.
            arm_indicators: Shape (arms, rows).
            outcomes: Shape (outcomes, rows), NaN where missing.
        """
        row_count = len(block.values)
        is_initial = self.target_sums[: len(arm_indicators)].sum() < _UNSAMPLED_ROWS
        is_unsampled = row_count < _STRIDE * _SPAN_ROWS or is_initial
        stride = 1 if is_unsampled and block.values.size <= _UNSAMPLED_VALUES else _STRIDE
        span_rows = min(_SPAN_ROWS, row_count // stride)
        if span_rows < _MIN_SPAN_ROWS:
            return self
        # The last rows are kept in preference to the first, as they show the current state.
        sample_size = row_count // stride // span_rows * span_rows
        sample = slice(row_count - 1 - (sample_size - 1) * stride, None, stride)
        is_missing = np.isnan(block.values[sample]).reshape(-1, span_rows, block.values.shape[1])
        with_losses = self._add_losses(
            np.count_nonzero(is_missing, axis=1).T, span_rows, row_count / sample_size
        )
        return with_losses._add_confounding(
            block, sample, arm_indicators[:, sample], outcomes[:, sample], span_rows
        )

    def _add_losses(self, missing_counts: Integers, span_rows: int, row_weight: float) -> Self:
        """Add spans with ``missing_counts`` by column and span, whose rows each stand for ``row_weight``."""
        counts = np.array([np.full_like(missing_counts, span_rows), missing_counts])
        # A column without an intact span yet is compared with its first span that has a value.
        has_value, has_reference = missing_counts < span_rows, self.intact_counts[0] > 0
        first_span = counts[:, np.arange(len(has_value)), has_value.argmax(axis=1)]
        reference = np.where(has_reference, self.intact_counts, first_span)[..., None]
        expected = span_rows * (reference[1] + 2) / (reference[0] + 4)
        # Beyond chance, either the missing values have doubled or the present ones have halved.
        is_lost = missing_counts > 2 * expected + 4 * np.sqrt(expected) + 4
        is_lost |= missing_counts > (span_rows + expected) / 2 + 2 * np.sqrt(span_rows - expected)
        is_lost |= ~has_reference[:, None] & (has_value.cumsum(axis=1) == 0)
        lost_rows = is_lost * span_rows * (missing_counts - expected) / (span_rows - expected)
        return replace(
            self,
            intact_counts=self.intact_counts + (counts * ~is_lost).sum(axis=2),
            lost_rows=self.lost_rows + row_weight * lost_rows.sum(axis=1),
            is_lost_now=is_lost[:, -1],
        )

    def _add_confounding(
        self, block: CovariateBlock, sample: slice, arm_indicators: Floats, outcomes: Floats, span_rows: int
    ) -> Self:
        is_observed = ~np.isnan(outcomes)
        filled = np.where(is_observed, outcomes, 0)
        arm_means = filled @ arm_indicators.T / np.maximum(is_observed @ arm_indicators.T, 1)
        deviations = (filled - arm_means @ arm_indicators) * is_observed
        targets = _center_spans(np.vstack([arm_indicators, deviations]), span_rows)
        inputs = _center_spans(block.inputs[:, sample].astype(np.float64), span_rows)
        products = np.column_stack([inputs @ targets.T, np.vecdot(inputs, inputs)])
        products[: len(self.input_products)] += self.input_products
        target_sums = np.append(arm_indicators.sum(axis=1), np.vecdot(deviations, deviations))
        return replace(
            self,
            input_columns=block.input_columns,
            input_products=products,
            target_sums=self.target_sums + target_sums,
        )

    def _estimate_confounding(self, arm: int, target: int, arm_count: int) -> Floats:
        """Return by column the bias of omitting it, times its intact rows; its variance; and those rows."""
        sample_size, intact_rows = self.target_sums[:arm_count].sum(), self.intact_counts[0]
        if not (self.target_sums[0] and self.target_sums[arm]):
            return np.zeros((3, len(intact_rows)))
        control_fraction, arm_fraction = self.target_sums[[0, arm]] / sample_size
        products, squares = self.input_products, self.input_products[:, -1] + 1
        imbalance = products[:, arm] / arm_fraction - products[:, 0] / control_fraction
        slope = products[:, target] / squares
        variance = np.square(slope) * squares * (1 / arm_fraction + 1 / control_fraction)
        variance += np.square(imbalance) * self.target_sums[target] / sample_size / squares
        by_column = [
            np.bincount(self.input_columns + 1, values, len(intact_rows) + 1)[1:]
            for values in (slope * imbalance, variance)
        ]
        return np.array([*by_column, intact_rows])


class CovariateBias(NamedTuple):
    """By column, the size of the bias that it leaves in the effect: summed over rows, and in a new row."""

    total: Floats
    current: Floats


def estimate_covariate_bias(
    partitions: Sequence[CovariateIntegrity], arm: int, outcome: int, arm_count: int
) -> CovariateBias:
    """Return the bias in the effect of ``arm`` on ``outcome``, pooled over ``partitions``."""
    target = arm_count + outcome
    lost_rows = np.sum([partition.lost_rows for partition in partitions], axis=0)
    is_lost_now = np.any([partition.is_lost_now for partition in partitions], axis=0)
    confounding = np.zeros_like(lost_rows)
    if lost_rows.any():
        estimates = [partition._estimate_confounding(arm, target, arm_count) for partition in partitions]
        bias_sum, variance, intact_rows = np.sum(estimates, axis=0)
        is_confounder = np.square(bias_sum) > _CONFOUNDING_Z**2 * variance
        confounding = is_confounder * np.abs(bias_sum) / np.maximum(intact_rows, 1)
    return CovariateBias(confounding * lost_rows, confounding * is_lost_now)


def _center_spans(values: Floats, span_rows: int) -> Floats:
    """Return ``values``, of shape (variables, rows), less the mean of each span of rows."""
    spans = values.reshape(len(values), -1, span_rows)
    return np.asarray(spans - spans.mean(axis=2, keepdims=True)).reshape(values.shape)
