"""The results of inference: estimates with their intervals."""

import math
from dataclasses import dataclass, field

from estimators.inference.intervals import Interval, compute_sequence_half_width, create_interval
from estimators.validation import require_alpha


@dataclass(frozen=True)
class Estimate:
    """A point estimate. ``interval`` is a confidence sequence, valid under any number of interim analyses."""

    estimate: float
    std_error: float
    interval: Interval


@dataclass(frozen=True)
class Effect:
    """The average effect of one arm against control. A value without enough data is ``None``.

    Attributes:
        n: The rows of all arms that have the outcome.
        n_scored: The rows that the estimate averages over, with or without the outcome.
        estimate, std_error: The adjusted difference in means, and its standard error.
        interval: A confidence sequence, valid under any number of interim analyses.
        fixed_interval: The interval for one analysis at a planned sample size.
        unadjusted: The raw difference in means.
        lift: The effect over the absolute control mean, once that mean is clearly not zero.
        control_mean, arm_mean: The adjusted mean of each arm.
        corrected_std_error: The standard error of ``interval``, which includes the rare-outcome correction.
        n_arm, n_control: The rows of each of the two arms that have the outcome.
    """

    n: int = 0
    n_scored: int = 0
    estimate: float | None = None
    std_error: float | None = None
    interval: Interval | None = None
    fixed_interval: Interval | None = None
    unadjusted: Estimate | None = None
    lift: Estimate | None = None
    control_mean: Estimate | None = None
    arm_mean: Estimate | None = None
    corrected_std_error: float | None = field(default=None, repr=False)
    n_arm: int = 0
    n_control: int = 0

    def interval_at(self, alpha: float) -> Interval | None:
        """Return ``interval`` at the error rate ``alpha``."""
        require_alpha(alpha)
        if self.estimate is None or self.corrected_std_error is None:
            return None
        return create_interval(
            self.estimate, compute_sequence_half_width(self.corrected_std_error, self.n_scored, alpha)
        )


def compute_lift(
    effect: Estimate, control: Estimate, covariance: float, critical_z: float
) -> Estimate | None:
    """Return ``effect`` over the absolute ``control`` mean, with Fieller's interval.

    ``covariance`` is that of the two estimates, and ``critical_z`` the half-width of their intervals in
    standard errors. The result is ``None`` if the interval of ``control`` includes zero, where Fieller's is
    unbounded.
    """
    if control.interval[0] <= 0 <= control.interval[1]:
        return None
    baseline = abs(control.estimate)
    ratio, covariance = effect.estimate / baseline, covariance / (baseline * control.estimate)
    effect_half_width, control_half_width = (
        (mean.interval[1] - mean.estimate) / baseline for mean in (effect, control)
    )
    # The bounds are the roots of a r² − 2 b r + c.
    a, b, c = 1 - control_half_width**2, ratio - critical_z**2 * covariance, ratio**2 - effect_half_width**2
    half_width = math.sqrt(max(b**2 - a * c, 0))
    variance = (effect.std_error**2 + (ratio * control.std_error) ** 2) / baseline**2 - 2 * ratio * covariance
    return Estimate(ratio, math.sqrt(max(variance, 0)), ((b - half_width) / a, (b + half_width) / a))
