"""Checks of treatment assignment: overlap, sample ratio, order of arms and residual confounding.

Every ``sums`` here is one outcome's, of shape (partitions, ``Sum``, arms).
"""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from estimators.aggregation.sums import Sum
from estimators.arrays import Floats
from estimators.inference.intervals import compute_sequence_half_width
from estimators.quality.count_tests import compute_sample_ratio_log_e_value

# Above this fraction of rows without overlap, the estimate would be an extrapolation.
_MAX_UNSUPPORTED_RATIO = 0.05
_FALSE_ALARM_PROBABILITY = 1e-5
_MIN_CLIPPED_ROWS = 30
_MAX_BIAS_IN_STD_ERRORS = 0.5
_MIN_EXPECTED_SWITCHES, _MIN_SWITCH_RATIO = 40, 0.1
# The bound on a bias is this multiple of its rough estimate.
BIAS_ALLOWANCE = 3


@dataclass(frozen=True)
class Problem:
    """A reason not to trust an effect, with what is known of how far it can move the estimate.

    Attributes:
        kind: The class of the problem.
        message: What was found.
        unsupported_ratio: The fraction of rows whose outcome under one of the arms is not known.
        max_bias: A plausible bound on any further bias, in the outcome's units.
        columns: The covariate columns at fault, with segment columns numbered after them.
    """

    kind: Literal["overlap", "assignment", "sample_ratio", "confounding", "row_order"]
    message: str
    unsupported_ratio: float = field(default=0.0, repr=False)
    max_bias: float = field(default=math.inf, repr=False)
    columns: tuple[int, ...] = field(default=(), repr=False)


SAMPLE_RATIO_MISMATCH = Problem("sample_ratio", "The arms received do not match the given propensity.")


@dataclass(frozen=True)
class Overlap:
    """How well one arm and control cover the same units.

    Attributes:
        clipped_share: The fraction of rows whose propensity for the arm, or for control, was near 0.
        effective_sample_size: The sum of Kish's effective sample sizes of the two weighted arms.
    """

    clipped_share: float
    effective_sample_size: float


def compute_overlap(sums: Floats, arm: int) -> Overlap | None:
    """Return the overlap of ``arm`` and control, or ``None`` if neither has a scored or clipped row."""
    total = sums.sum(axis=0)
    row_count, pair_sums = total[[Sum.ROWS, Sum.MISSING]].sum(), total[:, [0, arm]]
    if not (pair_sums[Sum.SCORED].any() or pair_sums[Sum.CLIPPED].any()):
        return None
    effective_sizes = np.square(pair_sums[Sum.W1]) / np.maximum(pair_sums[Sum.W2], 1)
    return Overlap(min(float(pair_sums[Sum.CLIPPED].sum() / row_count), 1.0), float(effective_sizes.sum()))


def check_arm_order(arm_counts: Floats, switch_count: int, partition_count: int) -> Problem | None:
    """Return a problem if consecutive rows differ in arm far less often than independent rows would."""
    row_count = float(arm_counts.sum())
    expected_count = (row_count - partition_count) * (1 - np.square(arm_counts / max(row_count, 1)).sum())
    if expected_count < _MIN_EXPECTED_SWITCHES or switch_count > _MIN_SWITCH_RATIO * expected_count:
        return None
    return Problem(
        "assignment",
        "The order of the rows is the problem: they are sorted or partitioned by arm, so arms cannot be "
        "compared side by side.",
    )


def check_support(sums: Floats, arm: int, is_propensity_learned: bool) -> Problem | None:
    """Return a problem unless the weights of ``arm`` and of control each sum to about the row count.

    They do if every unit could have received either arm.
    """
    overlap, total = compute_overlap(sums, arm), sums.sum(axis=0)
    if overlap is None or not total[Sum.ROWS, [0, arm]].all():
        return None
    if overlap.clipped_share > max(
        _MAX_UNSUPPORTED_RATIO, _MIN_CLIPPED_ROWS / total[[Sum.ROWS, Sum.MISSING]].sum()
    ):
        return _create_overlap_problem(overlap.clipped_share)
    if not total[Sum.SCORED, [0, arm]].all():
        return None
    # Learned weights are never exact. Given ones should be, so any significant difference is a fault.
    row_count, tolerance = total[Sum.SCORED].sum(), _MAX_UNSUPPORTED_RATIO if is_propensity_learned else 0.0
    pooled_excess = _compute_weight_excess(sums.sum(axis=0, keepdims=True))[0] / row_count
    partition_excess = np.minimum(_compute_weight_excess(sums), 0).sum(axis=0) / row_count
    shortfall, partition_shortfall = -pooled_excess[[0, arm]].min(), -partition_excess[[0, arm]].min()
    if (
        not is_propensity_learned
        and np.abs(pooled_excess[[0, arm]]).max() > 0
        and has_sample_ratio_mismatch(sums)
    ):
        return SAMPLE_RATIO_MISMATCH
    if not is_propensity_learned and shortfall > 0:
        return _create_overlap_problem(shortfall)
    if max(shortfall, partition_shortfall) > tolerance:
        return Problem(
            "assignment",
            f"About {max(shortfall, partition_shortfall):.1%} of rows lie in a partition, a period or a "
            "group where an arm is absent or far rarer than it should be.",
            unsupported_ratio=max(shortfall, partition_shortfall),
            max_bias=0.0,
        )
    return None


def has_sample_ratio_mismatch(sums: Floats) -> bool:
    """Return whether some arm has more of the scored rows than a given propensity allows."""
    total = sums.sum(axis=0)
    log_e_value = compute_sample_ratio_log_e_value(total[Sum.SCORED].sum(), total[Sum.W1], total[Sum.W2])
    return log_e_value > -math.log(_FALSE_ALARM_PROBABILITY)


def check_residual_confounding(sums: Floats, arm: int, std_error: float) -> Problem | None:
    """Return a problem if covariates without a term bias the effect by a material part of ``std_error``."""
    if (bias := _estimate_significant_bias(sums, Sum.UNMODELLED, arm, std_error)) is None:
        return None
    return Problem(
        "confounding",
        "Many weak covariates, or the many rare levels of a category, together predict both the arm and the "
        "outcome, and there are too many to adjust for. Log the propensity, group the levels, or replace "
        "those covariates with a few scores.",
        max_bias=BIAS_ALLOWANCE * bias,
    )


def check_local_confounding(sums: Floats, arm: int, std_error: float) -> Problem | None:
    """Return a problem if a row's weight is correlated with the residuals of the preceding rows."""
    if (bias := _estimate_significant_bias(sums, Sum.LOCAL_BIAS, arm, std_error)) is None:
        return None
    return Problem(
        "confounding",
        "The split and the outcome oscillate together within a few dozen rows of a partition, which is too "
        "fast to adjust for. Log the propensity, or add a covariate for the cycle, such as the hour.",
        max_bias=BIAS_ALLOWANCE * bias,
    )


def _estimate_significant_bias(sums: Floats, index: int, arm: int, std_error: float) -> float | None:
    """Return the absolute mean at ``index``, whose squares follow it, if it is material and significant."""
    total, row_count = sums.sum(axis=0), float(sums[:, Sum.SCORED].sum())
    bias, variance = abs(float(total[index, arm])), total[index + 1, arm]
    noise = compute_sequence_half_width(variance**0.5, row_count, _FALSE_ALARM_PROBABILITY)
    return bias / row_count if bias > max(_MAX_BIAS_IN_STD_ERRORS * std_error * row_count, noise) else None


def _create_overlap_problem(unsupported_ratio: float) -> Problem:
    return Problem(
        "overlap",
        f"About {unsupported_ratio:.1%} of rows had almost no chance of getting one of the two arms, so the "
        "effect on them cannot be measured. Keep to the units that could get either arm, drop any covariate "
        "that is measured after treatment, or randomise some traffic.",
        unsupported_ratio=unsupported_ratio,
        max_bias=0.0,
    )


def _compute_weight_excess(sums: Floats) -> Floats:
    """Return the sum of weights less the row count, or 0 if not significant; shape (partitions, arms)."""
    arm_counts = sums[:, Sum.SCORED]
    row_counts = arm_counts.sum(axis=1, keepdims=True)
    excess = sums[:, Sum.W1] - row_counts
    # An arm that is short of rows also underestimates its variance, so its overall fraction sets a floor.
    variance = np.maximum(
        sums[:, Sum.W2] - row_counts,
        row_counts * (row_counts.sum() / np.maximum(arm_counts.sum(axis=0), 1) - 1),
    )
    critical_z = np.array(
        [
            compute_sequence_half_width(1, max(count, 1), _FALSE_ALARM_PROBABILITY)
            for count in row_counts[:, 0].tolist()
        ]
    )
    return np.asarray(excess * (np.abs(excess) > critical_z[:, None] * np.sqrt(variance)))
