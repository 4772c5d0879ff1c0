"""Link functions and losses: logit for a binary target, and identity for a continuous one."""

import numpy as np

from estimators.arrays import Floats

# Bounds probabilities at about 1e-6 from 0 and 1, so that every row has a positive second derivative.
LOGIT_BOUND = 14.0


def apply_inverse_link(linear_predictor: Floats, binary: bool) -> Floats:
    """Return the mean for ``linear_predictor``."""
    # Several times faster than scipy's expit on float32.
    return 1 / (1 + np.exp(-linear_predictor.clip(-LOGIT_BOUND, LOGIT_BOUND))) if binary else linear_predictor


def apply_link(mean: Floats, binary: bool) -> Floats:
    """Return the linear predictor for ``mean``."""
    if not binary:
        return mean
    clipped_mean = mean.clip(1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped_mean / (1 - clipped_mean)))


def compute_variance_function(mean: Floats, binary: bool) -> Floats:
    """Return the GLM variance function at ``mean``, which is the derivative of the inverse link."""
    return mean * (1 - mean) if binary else np.ones_like(mean)


def compute_loss(linear_predictor: Floats, targets: Floats, binary: bool) -> Floats:
    """Return each row's log loss if ``binary``, else its squared error."""
    if not binary:
        return np.square(targets - linear_predictor, dtype=np.float64)
    return np.asarray(
        np.log1p(np.exp((linear_predictor * (1 - 2 * targets)).clip(-LOGIT_BOUND, LOGIT_BOUND)))
    )
