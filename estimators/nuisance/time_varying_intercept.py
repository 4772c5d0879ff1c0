"""A piecewise-constant intercept that tracks the treated fraction, so that a ramp-up does not confound."""

import numpy as np

from estimators.arrays import Floats
from estimators.learners.link import apply_inverse_link

_CELL_ROWS = 10
# Likelihood-ratio statistics above this are a change, not noise.
_CHANGE_THRESHOLD = 18.0
# Prior precisions of the next shift around the last one.
_STEADY_PRECISION, _CHANGED_PRECISION = 20.0, 0.25


def fit_time_varying_intercept(
    log_odds: Floats, targets: Floats, sample_weights: Floats, shift: float
) -> Floats:
    """Return each row's shift of ``log_odds``, constant between the change points in the rate of ``targets``.

    ``shift`` is the value before the block, and ``sample_weights`` are 0 or 1. Fitting these few parameters
    on the block itself is like stratifying it by time: unlike a filter, it has no lag after a change.
    """
    shifts = np.empty_like(log_odds)
    pending_ranges = [slice(0, len(log_odds))]
    while pending_ranges:
        rows = pending_ranges.pop()
        fitted_shift, probabilities = _fit_shift(log_odds[rows], targets[rows], sample_weights[rows], shift)
        if change_row := _find_change_point(probabilities, targets[rows], sample_weights[rows]):
            pending_ranges += [
                slice(rows.start + change_row, rows.stop),
                slice(rows.start, rows.start + change_row),
            ]
        else:
            shifts[rows] = shift = fitted_shift
    return shifts


def _fit_shift(
    log_odds: Floats, targets: Floats, sample_weights: Floats, prior: float
) -> tuple[float, Floats]:
    """Return one fitted shift, shrunk towards ``prior``, and the last step's probabilities."""
    shift, precision, positive_count = prior, _STEADY_PRECISION, float(targets.sum())
    for _ in range(12):
        probabilities = apply_inverse_link(log_odds + shift, binary=True) * sample_weights
        excess, variance = (
            positive_count - float(probabilities.sum()),
            float(probabilities @ (1 - probabilities)),
        )
        if excess**2 > _CHANGE_THRESHOLD * variance:
            precision = _CHANGED_PRECISION
        step = (excess - precision * (shift - prior)) / (variance + precision)
        shift += min(max(step, -2), 2)
        if abs(step) < 0.2:
            break
    return shift, probabilities


def _find_change_point(probabilities: Floats, targets: Floats, sample_weights: Floats) -> int:
    """Return the row at which the rate of ``targets`` most significantly changes, or 0 if it does not."""
    counts = np.array([targets, sample_weights - targets, probabilities, sample_weights - probabilities])
    total, cell_count = counts.sum(axis=1, keepdims=True), (len(probabilities) - 1) // _CELL_ROWS
    if not cell_count or not total.all():
        return 0
    cumulative_counts = (
        counts[:, : cell_count * _CELL_ROWS].reshape(4, cell_count, -1) @ np.ones(_CELL_ROWS, np.float32)
    ).cumsum(axis=1)
    sides = np.maximum([cumulative_counts, total - cumulative_counts], 1e-9)
    observed, expected = sides[:, :2], sides[:, 2:] * (total[:2] / total[2:])
    deviance = 2 * (observed * np.log(observed / expected)).sum(axis=(0, 1))
    # Covariates explain some of the variance that a plain binomial count would have.
    variance_ratio = (
        total[2, 0] * total[3, 0] / (total[2:].sum() * (float(probabilities @ (1 - probabilities)) + 1))
    )
    best_cell = int(deviance.argmax())
    return (
        (best_cell + 1) * _CELL_ROWS
        if deviance[best_cell] * max(variance_ratio, 1) > _CHANGE_THRESHOLD
        else 0
    )
