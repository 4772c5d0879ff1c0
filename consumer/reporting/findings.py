"""The result of a data quality check, and the thresholds and message formatting that the checks share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from consumer.config import Experiment
from consumer.reporting.schemas import Problem

FALSE_ALARM_PROBABILITY = 0.001
MIN_REJECT_COUNT = 20
MIN_ROWS_TO_EXPECT_VALUE = 1000
COMPARE_ADVICE = "Run `olos check` to compare the configuration with the records."
_MAX_LISTED_ITEMS = 10


@dataclass(frozen=True)
class Finding:
    """A problem, with bounds on the bias that it can cause in the effect of one arm.

    Attributes:
        problem: The problem as it is published.
        max_bias: A bound in the outcome's units, in addition to the bias from the attributes below.
        control_loss, arm_loss: The fraction of that arm's rows whose outcome is unknown.
        log_size_ratio, log_size_ratio_error: The logarithm of the arm's row count over control's, each
            relative to its expected count, and the standard error. Either the larger arm has extra rows or
            the smaller has lost rows.
        design_effect: The factor by which the variance may be underestimated.
    """

    problem: Problem
    max_bias: float = math.inf
    control_loss: float = 0.0
    arm_loss: float = 0.0
    log_size_ratio: float = 0.0
    log_size_ratio_error: float = 0.0
    design_effect: float = 1.0


def format_by_arm(experiment: Experiment, ratios: Iterable[float]) -> str:
    """Return each arm's name with its entry of ``ratios`` as a percentage."""
    return ", ".join(f"{arm} {ratio:.2%}" for arm, ratio in zip(experiment.arm_names, ratios, strict=True))


def format_list(items: Sequence[object]) -> str:
    """Return the first ``_MAX_LISTED_ITEMS`` of ``items``, and the number of omitted items."""
    text, omitted_count = ", ".join(map(str, items[:_MAX_LISTED_ITEMS])), len(items) - _MAX_LISTED_ITEMS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
