"""The verdict, from the decision interval and the problems in the data."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from consumer.config import Outcome
from consumer.reporting.findings import Finding
from consumer.reporting.schemas import Verdict
from estimators.inference.effect import Effect
from estimators.inference.intervals import Interval
from estimators.quality.diagnosis import Diagnosis

# A one-sided 99% bound on the size of a sample ratio mismatch.
_SIZE_RATIO_Z = 2.33
# These problems delay rows, and say nothing against the data.
_DELAY_KINDS = ("incomplete", "stalled_source")


class OutcomeLevels(NamedTuple):
    """The mean outcome of control and of an arm, and the larger of their standard deviations."""

    control_mean: float
    arm_mean: float
    standard_deviation: float

    @classmethod
    def from_effect(cls, effect: Effect, diagnosis: Diagnosis, arm: int, outcome: int) -> Self | None:
        """Return the levels of ``outcome`` in ``arm`` and control, or ``None`` if a mean is not estimated."""
        if effect.control_mean is None or effect.arm_mean is None:
            return None
        standard_deviation = float(diagnosis.outcomes[outcome].standard_deviations[[0, arm]].max())
        return cls(effect.control_mean.estimate, effect.arm_mean.estimate, standard_deviation)


def compute_verdict(
    interval: Interval | None,
    outcome: Outcome,
    findings: Sequence[Finding],
    levels: OutcomeLevels | None,
    *,
    is_drifting: bool,
) -> Verdict:
    """Return the verdict on the decision ``interval``.

    ``benefit`` and ``within_margin`` require no ``findings`` and not ``is_drifting``. ``harm`` requires only
    that the interval shows harm after it is widened by the findings' bias bounds, computed from ``levels``.
    """
    verdict = classify_interval(interval, outcome)
    if not findings:
        return "inconclusive" if is_drifting and verdict in ("benefit", "within_margin") else verdict
    if verdict == "warming_up" and all(finding.problem.kind in _DELAY_KINDS for finding in findings):
        return verdict
    if verdict == "harm" and interval and levels:
        worst_case = _widen_interval(interval, outcome, findings, levels)
        return "harm" if classify_interval(worst_case, outcome) == "harm" else "unhealthy"
    return "unhealthy"


def classify_interval(interval: Interval | None, outcome: Outcome) -> Verdict:
    """Return the verdict that ``interval`` alone gives, from the ``better`` and ``margin`` of ``outcome``."""
    if interval is None:
        return "warming_up"
    low, high = interval
    worst, best = (low, high) if outcome.better == "higher" else (-high, -low)
    margin = outcome.margin or 0.0
    if worst > margin:
        return "benefit"
    if best < -margin:
        return "harm"
    return "within_margin" if -margin < worst and best < margin else "inconclusive"


def _widen_interval(
    interval: Interval, outcome: Outcome, findings: Sequence[Finding], levels: OutcomeLevels
) -> Interval:
    """Return ``interval`` widened by the largest bias towards harm that ``findings`` could cause."""
    bounds = _BiasBounds(outcome, levels)
    center = sum(interval) / 2
    half_width = (interval[1] - center) * math.sqrt(math.prod(finding.design_effect for finding in findings))
    # Findings of one kind have the same cause, so their biases do not add.
    bias_by_kind: dict[str, float] = defaultdict(float)
    for finding in findings:
        size_bias = bounds.compute_mismatch_bound(finding.log_size_ratio)
        ratio_margin = math.copysign(_SIZE_RATIO_Z * finding.log_size_ratio_error, finding.log_size_ratio)
        max_size_bias = bounds.compute_mismatch_bound(finding.log_size_ratio + ratio_margin)
        half_width = max(half_width, max_size_bias - size_bias)
        bias = finding.max_bias + size_bias + bounds.compute_loss_bound(finding.control_loss, is_control=True)
        bias += bounds.compute_loss_bound(finding.arm_loss, is_control=False)
        bias_by_kind[finding.problem.kind] = max(bias_by_kind[finding.problem.kind], bias)
    half_width += sum(bias_by_kind.values())
    return center - half_width, center + half_width


class _BiasBounds:
    """Upper bounds on the bias towards harm that lost or extra rows cause.

    For a binary outcome these are the worst cases (Manski; Lee). For a continuous one, a fraction q of rows
    shifts the mean by at most the standard deviation times √(q / (1 − q)), assuming that the variance is the
    same with and without them.
    """

    def __init__(self, outcome: Outcome, levels: OutcomeLevels) -> None:
        self._is_binary, self._levels = outcome.type == "binary", levels
        rates = [min(max(mean, 0), 1) for mean in (levels.control_mean, levels.arm_mean)]
        # The rates of the adverse value of a binary outcome.
        self._control_failure_rate, self._arm_failure_rate = (
            rates if outcome.better == "lower" else [1 - rate for rate in rates]
        )

    def compute_loss_bound(self, ratio: float, *, is_control: bool) -> float:
        """Return the bound if ``ratio`` of the rows of control, or of the arm, are unknown."""
        if self._is_binary:
            return ratio * (1 - self._control_failure_rate if is_control else self._arm_failure_rate)
        # A row is often lost because its outcome is zero.
        mean = self._levels.control_mean if is_control else self._levels.arm_mean
        return max(self._compute_continuous_bound(ratio), ratio * abs(mean))

    def compute_mismatch_bound(self, log_size_ratio: float) -> float:
        """Return the bound if the larger arm has extra rows, or the smaller has lost the same fraction."""
        ratio, is_arm_larger = -math.expm1(-abs(log_size_ratio)), log_size_ratio > 0
        lost_bound = self.compute_loss_bound(ratio, is_control=is_arm_larger)
        if not self._is_binary:
            return lost_bound
        odds = ratio / max(1 - ratio, 1e-12)
        rate = self._arm_failure_rate if is_arm_larger else 1 - self._control_failure_rate
        return max(lost_bound, min(odds * (1 - rate), rate))

    def _compute_continuous_bound(self, ratio: float) -> float:
        return self._levels.standard_deviation * math.sqrt(ratio / max(1 - ratio, 1e-12))
