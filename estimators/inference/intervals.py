"""Confidence intervals and confidence sequences for an asymptotically normal estimate."""

import math
from statistics import NormalDist

Interval = tuple[float, float]

# Makes the 95% sequence tightest at 5,000 rows. It widens only slowly on either side.
_RHO_SQUARED = 7.94 / 5000


def create_interval(center: float, half_width: float) -> Interval:
    return center - half_width, center + half_width


def compute_fixed_half_width(std_error: float, alpha: float = 0.05) -> float:
    """Return the half-width of the normal interval, valid for one analysis at a planned sample size.

    >>> round(compute_fixed_half_width(1.0), 2)
    1.96
    """
    return -std_error * NormalDist().inv_cdf(alpha / 2)


def compute_sequence_half_width(std_error: float, n: float, alpha: float = 0.05) -> float:
    """Return the half-width after ``n`` rows of an interval that holds at every ``n`` at once.

    This is the asymptotic confidence sequence, at error rate ``alpha``, of Waudby-Smith et al., "Time-uniform
    central limit theory and asymptotic confidence sequences".

    >>> round(compute_sequence_half_width(1.0, 5000), 2)
    3.04
    """
    mixture = n * _RHO_SQUARED
    return std_error * math.sqrt(2 * (mixture + 1) / mixture * math.log(math.sqrt(mixture + 1) / alpha))
