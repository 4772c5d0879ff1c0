"""Selects basis terms and spline knots from the initial batch, with a bounded number of terms.

A term is included either untested, within a fixed capacity, or because it passes a significance test.
Including the best of many non-significant terms would add selection bias to every later test.
"""

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.features.basis import INTERACTION_FACTOR_BOUND, TAIL_START, Basis

# Up to this many inputs, each gets a main-effect term. More inputs are screened.
MAX_UNSCREENED_INPUTS = 560
_SCREENING_ROUNDS, _MAX_INPUTS_PER_ROUND = 6, 16
_MAX_FACTORS = 8
# The most predictive inputs get splines and interactions untested, in proportion to the row count.
_MAX_UNTESTED_SPLINES, _ROWS_PER_SPLINE = 48, 64
_MAX_UNTESTED_PAIR_INPUTS, _ROWS_PER_PAIR_INPUT = 10, 150
_MAX_TESTED_SPLINES, _MAX_TESTED_PAIRS, _MAX_PAIR_CANDIDATE_INPUTS = 16, 32, 128
_MAX_TAIL_TERMS, _HEAVY_TAIL_THRESHOLD = 24, 4.5
_EPSILON = np.float32(1e-20)

_BIN_COUNT = 8
_COARSE_QUANTILES = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
_FINE_QUANTILES = np.array([0.005, 0.03, 0.09, 0.18, 0.28, 0.39, 0.5, 0.61, 0.72, 0.82, 0.91, 0.97, 0.995])
_MAX_DISCONTINUITIES, _DISCONTINUITY_THRESHOLD, _WINDOW_COUNT = 3, 18.0, 25


def choose_basis(
    inputs: Floats,
    varying_indices: Integers,
    targets: Floats,
    *,
    ignore_row_count: bool = False,
    capacity: int = MAX_UNSCREENED_INPUTS,
) -> Basis:
    """Return a basis over the ``varying_indices`` of ``inputs`` that predicts the centred ``targets``.

    More than ``capacity`` such inputs are screened. With ``ignore_row_count``, the number of untested terms
    is not limited by the size of this batch, for a basis that is never selected again.
    """
    targets = targets.astype(np.float32)
    factors: Floats = np.empty((0, len(inputs)), np.float32)
    centered_inputs = inputs - inputs.mean(axis=1, keepdims=True)
    main_effects = varying_indices
    if len(varying_indices) > capacity:
        factors = _find_common_factors(centered_inputs)
        main_effects = _screen_inputs(centered_inputs, factors @ centered_inputs, targets)
    residuals = compute_ridge_residuals(
        np.vstack([factors @ centered_inputs, centered_inputs[main_effects]]), targets
    )
    nonlinearity_statistics = _compute_nonlinearity_statistics(inputs, np.sort(inputs), residuals)
    nonlinear_inputs = _select_significant(
        nonlinearity_statistics, 2 * (np.log(len(varying_indices) + 1) + _BIN_COUNT), _MAX_TESTED_SPLINES
    )
    main_effects = np.union1d(main_effects, nonlinear_inputs)
    main_effects = main_effects[
        _rank_descending(
            np.maximum(
                _compute_score_statistics(centered_inputs[main_effects], targets),
                nonlinearity_statistics[main_effects] - 2 * _BIN_COUNT,
            )
        )
    ]

    main_values, row_count = inputs[main_effects], 10**9 if ignore_row_count else inputs.shape[1]
    heavy_tailed = np.flatnonzero(np.abs(main_values).max(axis=1) > _HEAVY_TAIL_THRESHOLD)[:_MAX_TAIL_TERMS]
    main_values[heavy_tailed] = main_values[heavy_tailed].clip(-TAIL_START, TAIL_START)
    nonlinear_mask = np.isin(main_effects, nonlinear_inputs).tolist()
    knots = _choose_knots(
        main_values, residuals, nonlinear_mask, min(_MAX_UNTESTED_SPLINES, row_count // _ROWS_PER_SPLINE)
    )
    pair_input_count = min(_MAX_UNTESTED_PAIR_INPUTS, row_count // _ROWS_PER_PAIR_INPUT)
    return Basis(
        main_effects,
        factors,
        heavy_tailed,
        knots,
        _choose_pairs(main_values[:_MAX_PAIR_CANDIDATE_INPUTS], residuals, pair_input_count),
    )


def _rank_descending(statistics: Floats) -> Integers:
    """Return the indices of ``statistics`` in descending order."""
    # Rounding makes the order of duplicate columns independent of floating-point error.
    return np.argsort(-statistics.round(2), kind="stable")


def _select_significant(statistics: Floats, threshold: float, max_count: int) -> Integers:
    """Return the indices of at most ``max_count`` ``statistics`` above ``threshold``, the largest first."""
    top_indices = _rank_descending(statistics)[:max_count]
    return top_indices[statistics[top_indices] > threshold]


def _compute_score_statistics(columns: Floats, residuals: Floats) -> Floats:
    """Return each column's largest squared score statistic, with a heteroscedasticity-robust variance."""
    variance = np.square(columns) @ np.square(residuals).T
    return np.asarray((np.square(columns @ residuals.T) / (variance + _EPSILON)).max(axis=1))


def compute_ridge_residuals(columns: Floats, targets: Floats) -> Floats:
    """Return the residuals of a ridge regression of each of ``targets`` on ``columns``."""
    if not len(columns):
        return targets
    gram = (columns @ columns.T).astype(np.float64)
    gram[np.diag_indices_from(gram)] += 1 + 1e-5 * gram.diagonal()
    coefficients = np.linalg.solve(gram, columns @ targets.T)
    return np.asarray(targets - coefficients.T.astype(np.float32) @ columns)


def _find_common_factors(centered_inputs: Floats) -> Floats:
    """Return the loadings of the principal components whose singular values exceed the noise level.

    They capture a signal that is spread over many correlated inputs, which a sparse selection cannot.
    """
    input_count, row_count = centered_inputs.shape
    loadings = centered_inputs[:, : _MAX_FACTORS + 4]
    for _ in range(3):
        loadings = np.linalg.qr(centered_inputs @ (centered_inputs.T @ loadings)).Q
    rotation, singular_values, _ = np.linalg.svd(loadings.T @ centered_inputs, full_matrices=False)
    noise_threshold = (np.sqrt(input_count) + np.sqrt(row_count)) * centered_inputs.std()
    retained_indices = np.flatnonzero(singular_values[:_MAX_FACTORS] > 1.25 * noise_threshold)
    return np.ascontiguousarray(
        ((loadings @ rotation)[:, retained_indices] * row_count**0.5 / singular_values[retained_indices]).T,
        np.float32,
    )


def _screen_inputs(centered_inputs: Floats, factors: Floats, targets: Floats) -> Integers:
    """Return the indices chosen by forward selection, given ``factors`` and the earlier rounds' inputs."""
    selected_indices: Integers = np.empty(0, np.int64)
    for _ in range(_SCREENING_ROUNDS):
        regressors = np.vstack([factors, centered_inputs[selected_indices]])
        statistics = _compute_score_statistics(
            compute_ridge_residuals(regressors, centered_inputs), compute_ridge_residuals(regressors, targets)
        )
        statistics[selected_indices] = 0
        significant_indices = _select_significant(
            statistics, 2 * np.log(len(centered_inputs)), _MAX_INPUTS_PER_ROUND
        )
        if not len(significant_indices):
            break
        selected_indices = np.concatenate([selected_indices, significant_indices])
    return selected_indices


def _choose_pairs(main_effects: Floats, residuals: Floats, untested_count: int) -> Integers:
    """Return the significant interactions, and all those among the first ``untested_count`` inputs."""
    bounded_values = main_effects.clip(-INTERACTION_FACTOR_BOUND, INTERACTION_FACTOR_BOUND)
    squared_values = np.square(bounded_values)
    first_indices, second_indices = np.triu_indices(len(main_effects), 1)
    statistics = np.zeros(len(first_indices))
    for residual in residuals:
        sums = (bounded_values * residual) @ bounded_values.T
        variance = (squared_values * np.square(residual)) @ squared_values.T
        statistics = np.maximum(
            statistics, (np.square(sums) / (variance + _EPSILON))[first_indices, second_indices]
        )
    significant_indices = _select_significant(
        statistics, 2 * np.log(len(first_indices) + 1) + 4, _MAX_TESTED_PAIRS
    )
    # Two indicators of one category have a zero product, and so a zero statistic: exclude those pairs.
    untested_indices = np.setdiff1d(
        np.flatnonzero((second_indices < untested_count) & (statistics > 0)), significant_indices
    )
    selected_indices = np.concatenate([significant_indices, untested_indices])
    return np.array([first_indices[selected_indices], second_indices[selected_indices]])


def _compute_nonlinearity_statistics(inputs: Floats, sorted_values: Floats, residuals: Floats) -> Floats:
    """Return, for each input, a chi-square statistic of the residual means across its quantile bins."""
    moments = np.vstack([residuals, np.square(residuals)]).T
    edges = _get_quantiles(sorted_values, np.arange(1, _BIN_COUNT + 1) / _BIN_COUNT)
    bin_moments = np.array([(inputs <= edge[:, None]).astype(np.float32) @ moments for edge in edges.T])
    bin_moments[1:] -= bin_moments[:-1].copy()
    sums, sums_of_squares = bin_moments[..., : len(residuals)], bin_moments[..., len(residuals) :]
    variance_floor = 1e-4 * np.square(residuals).sum(axis=1) + _EPSILON
    return np.asarray((np.square(sums) / (sums_of_squares + variance_floor)).sum(axis=0).max(axis=1))


def _choose_knots(
    main_effects: Floats, residuals: Floats, nonlinear_mask: list[bool], untested_count: int
) -> dict[int, Floats]:
    """Return fine knots for each nonlinear input, and coarse ones for the first ``untested_count`` others."""
    knots, sorted_values = {}, np.sort(main_effects)
    coarse_knots = _get_quantiles(sorted_values, _COARSE_QUANTILES)
    for index, is_nonlinear in enumerate(nonlinear_mask):
        if is_nonlinear or untested_count:
            points = coarse_knots[index]
            if is_nonlinear:
                points = np.sort(
                    [
                        *_get_quantiles(sorted_values[index], _FINE_QUANTILES),
                        *_find_discontinuities(main_effects[index], residuals),
                    ]
                )
            points = points[np.append(True, points[1:] - points[:-1] > 1e-12)]
            if len(points) > 2:
                knots[index] = points
                untested_count -= not is_nonlinear
    return knots


def _get_quantiles(sorted_values: Floats, probabilities: Floats) -> Floats:
    return sorted_values[..., np.rint(probabilities * (sorted_values.shape[-1] - 1)).astype(int)]


def _find_discontinuities(values: Floats, residuals: Floats) -> list[float]:
    """Return the ``values`` on both sides of each discontinuity in ``residuals``, such as an age cutoff."""
    order, window_size = np.argsort(values, kind="stable"), len(values) // _WINDOW_COUNT + 1
    sorted_values, sums = values[order], residuals[:, order].cumsum(axis=1)
    indices = np.arange(window_size, len(values) - window_size)
    jumps = sums[:, indices + window_size] - 2 * sums[:, indices] + sums[:, indices - window_size]
    statistics = (np.square(jumps) / (2 * window_size * residuals.var(axis=1, keepdims=True) + _EPSILON)).max(
        axis=0
    )
    statistics *= sorted_values[indices + 1] > sorted_values[indices]
    edges: list[float] = []
    while len(edges) < 2 * _MAX_DISCONTINUITIES and statistics.max(initial=0) > _DISCONTINUITY_THRESHOLD:
        index = indices[statistics.argmax()]
        edges += sorted_values[index : index + 2].tolist()
        statistics[np.abs(indices - index) < window_size] = 0
    return edges
