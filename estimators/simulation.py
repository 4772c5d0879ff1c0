"""The simulation design of the Handbook of Big Data, chapter 23, whose true effect is known."""

import numpy as np
from scipy.special import expit

from estimators.arrays import Floats, Integers

CONFOUNDER_COUNT = 4


def handbook(
    rng: np.random.Generator, n: int, width: int = 10, effect: float = 0.3
) -> tuple[Floats, Integers, Floats]:
    """Return covariates, treatment and a binary outcome for ``n`` rows of ``width`` covariates.

    ``effect`` is the treatment's log odds ratio. The first four covariates raise the propensity and lower the
    outcome, so the unadjusted difference in means has the wrong sign. The other covariates are noise.
    """
    covariates = rng.uniform(-1, 1, (n, width))
    treatment = (rng.random(n) < compute_handbook_propensity(covariates)).astype(np.int64)
    outcome = rng.random(n) < compute_handbook_outcome_probability(covariates, treatment, effect)
    return covariates, treatment, outcome.astype(np.float64)


def compute_handbook_propensity(covariates: Floats) -> Floats:
    """Return the true treatment probability for each row of ``covariates``."""
    return np.asarray(expit(0.75 * covariates[:, :CONFOUNDER_COUNT].sum(axis=1)))


def compute_handbook_outcome_probability(
    covariates: Floats, treatment: Integers | int, effect: float = 0.3
) -> Floats:
    """Return the true outcome probability for each row of ``covariates`` under ``treatment``."""
    return np.asarray(expit(-1 - 0.5 * covariates[:, :CONFOUNDER_COUNT].sum(axis=1) + effect * treatment))


def compute_handbook_effect(effect: float = 0.3) -> float:
    """Return the true average treatment effect for the log odds ratio ``effect``.

    >>> round(compute_handbook_effect(), 4)
    0.0602
    """
    covariates, weights = _build_quadrature_grid()
    conditional_effect = compute_handbook_outcome_probability(
        covariates, 1, effect
    ) - compute_handbook_outcome_probability(covariates, 0, effect)
    return float(np.average(conditional_effect, weights=weights))


def compute_handbook_efficiency_bound() -> float:
    """Return the variance of the score under the true models: the lower bound of n × variance.

    >>> round(compute_handbook_efficiency_bound(), 3)
    0.954
    """
    covariates, weights = _build_quadrature_grid()
    propensity, control_mean, treated_mean = (
        compute_handbook_propensity(covariates),
        *(compute_handbook_outcome_probability(covariates, arm) for arm in (0, 1)),
    )
    residual_variance = treated_mean * (1 - treated_mean) / propensity + control_mean * (1 - control_mean) / (
        1 - propensity
    )
    return float(
        np.average(
            residual_variance + (treated_mean - control_mean - compute_handbook_effect()) ** 2,
            weights=weights,
        )
    )


def _build_quadrature_grid() -> tuple[Floats, Floats]:
    """Return Gauss-Legendre nodes over the confounders, as rows, and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    grid = np.indices([len(nodes)] * CONFOUNDER_COUNT).reshape(CONFOUNDER_COUNT, -1).T
    return nodes[grid], weights[grid].prod(axis=1)
