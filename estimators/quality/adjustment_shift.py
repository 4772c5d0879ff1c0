"""Detects a period in which a confounder has lost its information, whatever became of its values.

The adjustment is the raw difference less the adjusted effect. A real change of effect leaves it unchanged.
A change of population moves it and leaves the effect unchanged. If a confounder is defaulted or rescaled,
the raw difference is unchanged, so the effect moves against the adjustment.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.scored import Scored

# Fractions of each partition's rows at which a period may begin or end.
_BOUNDARIES = np.concatenate([np.arange(14) / 16, 1 - 0.5 ** np.arange(3, 20), [1]])
_MIN_PERIOD_ROWS = 100
_ADJUSTMENT_Z, _COVARIATE_Z = 4.0, 6.0
# Twice the log likelihood ratio of an unchanged raw difference against an unchanged effect.
_MIN_DEVIANCE = 9.0
# In standard deviations of the covariate.
_MIN_COVARIATE_SHIFT = 0.1


class AdjustmentShift(NamedTuple):
    """The ``size`` of the shift in the outcome's units, and the ``covariate_series`` that changed with it."""

    size: float
    covariate_series: list[int]


def compute_adjustments(block: Scored, effects: Floats) -> Floats:
    """Return each row's score for the raw difference less its ``effects``, both of shape (effects, rows)."""
    is_received = block.treatment == np.arange(block.scores.shape[1])[:, None]
    raw_scores = []
    for outcome in block.outcomes.T:
        is_observed = ~np.isnan(outcome)
        members = is_received & is_observed
        weights = members * (len(outcome) / np.maximum(np.count_nonzero(members, axis=1), 1))[:, None]
        mean = outcome.sum(where=is_observed) / max(np.count_nonzero(is_observed), 1)
        raw_scores.append((weights[1:] - weights[0]) * np.where(is_observed, outcome - mean, 0))
    return np.asarray(np.concatenate(raw_scores) - effects)


def find_adjustment_shift(
    partitions: Collection[tuple[PyramidalSnapshots, PyramidalSnapshots]], effect: int
) -> AdjustmentShift | None:
    """Return the clearest period whose effect moves against its adjustment while a covariate changes.

    Args:
        partitions: Each partition's snapshots of all effects followed by their adjustments, and those of
            its covariates, which end at the same row but may begin earlier.
        effect: The index of the effect.
    """
    cumulative = np.sum(
        [
            snapshots.totals[snapshots.find_nearest_snapshots(snapshots.row_count * _BOUNDARIES)][
                ..., effect :: len(snapshots.origin) // 2
            ]
            for snapshots, _ in partitions
        ],
        axis=0,
    )
    starts, ends = np.triu_indices(len(_BOUNDARIES), 1)
    inside = cumulative[ends] - cumulative[starts]
    counts, means, variances = _compute_moments(np.array([inside, cumulative[-1] - inside]))
    shifts = means[0] - means[1]
    squared_z = shifts**2 * _get_effective_count(counts) / np.maximum(variances.max(axis=0), 1e-300)
    effect_shift, adjustment_shift = shifts.T
    raw_shift_ratio = (effect_shift + adjustment_shift) / np.where(effect_shift, effect_shift, 1)
    is_suspect = (squared_z[:, 1] > _ADJUSTMENT_Z**2) & (
        squared_z[:, 0] * (1 - raw_shift_ratio**2) > _MIN_DEVIANCE
    )
    # An effect that moves by far more than the adjustment has another cause.
    is_suspect &= (np.abs(raw_shift_ratio) < 0.5) & (counts.min(axis=(0, 2)) >= _MIN_PERIOD_ROWS)
    if not is_suspect.any():
        return None
    period = np.argmax(is_suspect * squared_z[:, 1])
    changed = _find_changed_covariates(partitions, _BOUNDARIES[[starts[period], ends[period]]])
    return AdjustmentShift(float(abs(adjustment_shift[period])), changed.tolist()) if len(changed) else None


def _find_changed_covariates(
    partitions: Collection[tuple[PyramidalSnapshots, PyramidalSnapshots]], boundaries: Floats
) -> Integers:
    """Return the series whose mean, spread or missingness differs most between a period and the rest."""
    origin = next(iter(partitions))[1].origin
    totals, row_counts = np.zeros((2, 3, len(origin))), np.zeros((2, 1))
    for adjustments, covariates in partitions:
        period_rows = adjustments.snapshot_rows[
            adjustments.find_nearest_snapshots(adjustments.row_count * boundaries)
        ]
        first_row, last_row = period_rows + covariates.row_count - adjustments.row_count
        # The covariates have fewer snapshots, so take those that enclose the period.
        start = np.searchsorted(covariates.snapshot_rows, first_row, side="right") - 1
        end = np.searchsorted(covariates.snapshot_rows, last_row)
        inside = covariates.totals[end] - covariates.totals[start]
        counts, sums, squares = np.array([inside, covariates.totals[-1] - inside]).transpose(1, 0, 2)
        offset = covariates.origin - origin
        totals += np.stack(
            [counts, sums + counts * offset, squares + offset * (2 * sums + counts * offset)], 1
        )
        inside_rows = covariates.snapshot_rows[end] - covariates.snapshot_rows[start]
        row_counts += [[inside_rows], [covariates.row_count - inside_rows]]
    counts, means, variances = _compute_moments(totals)
    deviations, present_ratios = np.sqrt(variances), counts / np.maximum(row_counts, 1)
    differences = np.abs([means[0] - means[1], deviations[0] - deviations[1]]).max(axis=0)
    sizes = np.maximum(
        differences / np.maximum(deviations.max(axis=0), 1e-150) * counts.all(axis=0),
        2 * np.abs(present_ratios[0] - present_ratios[1]),
    )
    min_size = max(_MIN_COVARIATE_SHIFT, sizes.max() / 2)
    return np.flatnonzero(
        (sizes > min_size) & (sizes**2 * _get_effective_count(row_counts) > _COVARIATE_Z**2)
    )


def _compute_moments(totals: Floats) -> tuple[Floats, Floats, Floats]:
    """Return counts, means and variances from ``totals``, whose last axes are sum and series."""
    counts, sums, squares = np.moveaxis(totals, -2, 0)
    means = sums / np.maximum(counts, 1)
    return counts, means, np.maximum(squares / np.maximum(counts, 1) - means**2, 0)


def _get_effective_count(counts: Floats) -> Floats:
    """Return the size of one sample whose mean is as precise as the difference between two of ``counts``."""
    return np.asarray(counts.prod(axis=0) / np.maximum(counts.sum(axis=0), 1))
