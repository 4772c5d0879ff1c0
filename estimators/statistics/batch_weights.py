"""The closed form of a batch of updates, so that an array is processed in a few NumPy calls.

After θ ← (1 − γ)θ + γx for each value of a batch, θ equals ``decay`` times the previous θ plus a weighted sum
of the values. A value's weight is its step γ times the product of 1 − γ over all later values.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.statistics.weights import CallableWeight, EqualWeight, ExponentialWeight, Weight

# A batch and its temporary arrays fit in the CPU cache.
MAX_BATCH_SIZE = 2**15

_SEGMENT_SIZE = 256
_NODE_COUNT = 8
# Up to this step, a segment's weights are within 1e-13 of their interpolating polynomial.
_MAX_INTERPOLATED_STEP = 1e-3
# Smaller weights do not affect any result, and their products are subnormal numbers, which are slow.
_MIN_WEIGHT = 1e-250


class BatchWeights(NamedTuple):
    """``weights`` sum to ``weight_sum``, which is 1 − ``decay``. ``None`` means equal weights."""

    decay: float
    weight_sum: float
    weights: Floats | None


def compute_batch_weights(weight: Weight, previous_count: int, batch_size: int) -> BatchWeights:
    """Return the weights of the ``batch_size`` values that follow the first ``previous_count``."""
    if isinstance(weight, EqualWeight):
        return BatchWeights(
            previous_count / (previous_count + batch_size), batch_size / (previous_count + batch_size), None
        )
    if isinstance(weight, ExponentialWeight):
        return _compute_constant_step_weights(weight.smoothing, batch_size)
    is_later_full_batch = batch_size == MAX_BATCH_SIZE and previous_count >= MAX_BATCH_SIZE
    if (
        is_later_full_batch
        and not isinstance(weight, CallableWeight)
        and weight(previous_count) <= _MAX_INTERPOLATED_STEP
    ):
        return _create_batch_weights(*_interpolate_weights(weight, previous_count))
    return _create_batch_weights(
        *compound_steps(weight(np.arange(previous_count + 1.0, previous_count + batch_size + 1)))
    )


def compound_steps(steps: Floats) -> tuple[float, Floats]:
    """Return the decay factor of the previous state after ``steps``, and each value's final weight."""
    decays = np.ones(len(steps) + 1)
    np.cumprod(1 - steps[::-1], out=decays[1:])
    decays[decays < _MIN_WEIGHT] = 0
    return float(decays[-1]), steps * decays[:-1][::-1]


def _create_batch_weights(decay: float, weights: Floats) -> BatchWeights:
    # decay and weight_sum must sum to exactly 1. The smaller is more precise, so derive the larger from it.
    if decay < 0.5:
        return BatchWeights(decay, 1 - decay, weights)
    weight_sum = float(weights.sum())
    return BatchWeights(1 - weight_sum, weight_sum, weights)


@lru_cache(maxsize=32)
def _compute_constant_step_weights(step: float, batch_size: int) -> BatchWeights:
    return _create_batch_weights(*compound_steps(np.full(batch_size, step)))


def _interpolate_weights(weight: Weight, previous_count: int) -> tuple[float, Floats]:
    """Approximate ``compound_steps`` for a full batch from a few nodes of each segment.

    This avoids most of the powers and cumulative products, which dominate the cost.
    """
    nodes, basis, suffix_sums, segment_sums = _build_interpolation_tables()
    steps = weight(
        np.arange(previous_count + 1.0, previous_count + MAX_BATCH_SIZE, _SEGMENT_SIZE)[:, None] + nodes
    )
    log_decays = np.log1p(-steps)
    segment_log_decays = log_decays @ segment_sums
    cumulative_log_decays = np.cumsum(segment_log_decays[::-1])[::-1]
    node_weights = steps * np.exp(
        log_decays @ suffix_sums + (cumulative_log_decays - segment_log_decays)[:, None]
    )
    return float(np.exp(cumulative_log_decays[0])), (node_weights @ basis).ravel()


@lru_cache
def _build_interpolation_tables() -> tuple[Floats, Floats, Floats, Floats]:
    """Return the nodes, their Lagrange basis on a segment, and its sums after each node and in total."""
    chebyshev = np.polynomial.chebyshev
    nodes = np.rint((chebyshev.chebpts1(_NODE_COUNT) + 1) / 2 * (_SEGMENT_SIZE - 1)).astype(int)
    vandermonde = chebyshev.chebvander(np.linspace(-1, 1, _SEGMENT_SIZE), _NODE_COUNT - 1)
    basis = np.linalg.solve(vandermonde[nodes].T, vandermonde.T)
    is_after_node = np.arange(_SEGMENT_SIZE)[:, None] > nodes
    return nodes.astype(float), basis, basis @ is_after_node, basis.sum(axis=1)
