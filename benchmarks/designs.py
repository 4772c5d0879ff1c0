"""Simulated studies whose propensity, outcome model and effect are known exactly."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from estimators.arrays import Floats, Integers
from estimators.simulation import (
    compute_handbook_effect,
    compute_handbook_outcome_probability,
    compute_handbook_propensity,
)


@dataclass(frozen=True)
class Sample:
    """Simulated rows. ``true_means`` is indexed by arm and row. Keyed designs set ``partition_keys``."""

    covariates: Floats
    treatment: Integers
    outcome: Floats
    treatment_probability: Floats
    true_means: Floats
    partition_keys: Integers | None = None

    @property
    def propensity(self) -> Floats:
        """The probability of the arm that each row received."""
        return np.where(self.treatment == 1, self.treatment_probability, 1 - self.treatment_probability)

    def compute_oracle_scores(self) -> Floats:
        """Return the AIPW scores under the true models. Their mean is unbiased and efficient."""
        residual = self.outcome - np.where(self.treatment == 1, *self.true_means[::-1])
        return self.true_means[1] - self.true_means[0] + (2 * self.treatment - 1) * residual / self.propensity


@dataclass(frozen=True)
class Design:
    """``draw(rng, row_count)`` returns a sample. A logged propensity is given to the estimator."""

    draw: Callable[[np.random.Generator, int], Sample]
    effect: float
    outcome: str = "binary"
    is_propensity_logged: bool = False
    categorical: tuple[int, ...] = ()


def draw_sample(
    rng, covariates, treatment_probability, control_mean, treated_mean, *, noise=None, partition_keys=None
) -> Sample:
    """Draw arms and outcomes: Bernoulli outcomes, or normal ones with standard deviation ``noise``."""
    row_count = len(covariates)
    treatment_probability, *arm_means = np.broadcast_arrays(
        treatment_probability, control_mean, treated_mean, np.empty(row_count)
    )[:3]
    treatment = (rng.random(row_count) < treatment_probability).astype(np.int64)
    mean = np.where(treatment == 1, arm_means[1], arm_means[0])
    outcome = (rng.random(row_count) < mean) * 1.0 if noise is None else rng.normal(mean, noise)
    return Sample(covariates, treatment, outcome, treatment_probability, np.array(arm_means), partition_keys)


def build_handbook_design(covariate_count: int) -> Design:
    """The design of the Handbook of Big Data, with ``covariate_count`` uniform covariates."""

    def draw(rng, row_count):
        covariates = rng.uniform(-1, 1, (row_count, covariate_count))
        return draw_sample(
            rng,
            covariates,
            compute_handbook_propensity(covariates),
            compute_handbook_outcome_probability(covariates, 0),
            compute_handbook_outcome_probability(covariates, 1),
        )

    return Design(draw, compute_handbook_effect())


def build_nonlinear_design() -> Design:
    """Confounding through an absolute value, a sine and a product of covariates."""

    def draw(rng, row_count):
        covariates = rng.normal(size=(row_count, 10))
        nonlinear_term = (
            (np.abs(covariates[:, 0]) - 0.8)
            + np.sin(2 * covariates[:, 1])
            + 0.7 * covariates[:, 2] * covariates[:, 3]
        )
        mean = nonlinear_term + 0.5 * covariates[:, 4]
        return draw_sample(
            rng, covariates, expit(0.6 * nonlinear_term + 0.3 * covariates[:, 4]), mean, mean + 0.3, noise=1
        )

    return Design(draw, 0.3, "continuous")


def build_correlated_design(covariate_count: int, confounder_count: int) -> Design:
    """Covariates with pairwise correlation 0.8, of which the first ``confounder_count`` confound."""

    def draw(rng, row_count):
        covariates = 0.8**0.5 * rng.normal(size=(row_count, 1)) + 0.2**0.5 * rng.normal(
            size=(row_count, covariate_count)
        )
        signal = covariates[:, :confounder_count].mean(axis=1) + 0.6 * (covariates[:, 0] - covariates[:, 1])
        return draw_sample(rng, covariates, expit(0.8 * signal), signal, signal + 0.3, noise=1)

    return Design(draw, 0.3, "continuous")


def build_canary_design(control_rate: float, treated_rate: float) -> Design:
    """1% of rows are treated. ``control_rate`` and ``treated_rate`` are the arms' event rates."""

    def draw(rng, row_count):
        covariates = rng.uniform(-1, 1, (row_count, 3))
        risk = 1 + 0.5 * covariates[:, 0]
        return draw_sample(rng, covariates, 0.01, control_rate * risk, treated_rate * risk)

    return Design(draw, treated_rate - control_rate, is_propensity_logged=True)


def build_revenue_design() -> Design:
    """3% of rows have a log-normal outcome and the rest 0. 10% are treated, with no effect."""

    def draw(rng, row_count):
        covariates = rng.uniform(-1, 1, (row_count, 3))
        purchases = draw_sample(rng, covariates, 0.1, *[0.03 * (1 + 0.5 * covariates[:, 0])] * 2)
        spend = purchases.outcome * rng.lognormal(3, 1, row_count)
        return replace(purchases, outcome=spend, true_means=purchases.true_means * np.exp(3.5))

    return Design(draw, 0.0, "continuous", is_propensity_logged=True)


def build_ramp_design(*, logged: bool) -> Design:
    """The treated fraction increases in steps while the baseline rises. The effect is 0."""

    def draw(rng, row_count):
        covariates, time = rng.uniform(-1, 1, (row_count, 3)), np.arange(row_count) / row_count
        mean = expit(-2 + 1.5 * time + 0.5 * covariates[:, 0])
        return draw_sample(rng, covariates, np.array([0.05, 0.2, 0.5])[(3 * time).astype(int)], mean, mean)

    return Design(draw, 0.0, is_propensity_logged=logged)


def build_clinics_design() -> Design:
    """Twelve clinics with geometrically decreasing sizes, and different baselines and treated fractions."""

    def draw(rng, row_count):
        sizes = 0.65 ** np.arange(12)
        clinic = rng.choice(12, row_count, p=sizes / sizes.sum())
        level = np.sin(2.0 * clinic)
        covariates = rng.normal(size=(row_count, 5)) + 0.5 * level[:, None]
        mean = 2 * level + covariates[:, 0] + 0.5 * covariates[:, 1]
        treatment_probability = expit(1.5 * level + 0.5 * covariates[:, 0])
        return draw_sample(
            rng,
            np.c_[clinic, covariates],
            treatment_probability,
            mean,
            mean + 0.3,
            noise=1,
            partition_keys=clinic,
        )

    return Design(draw, 0.3, "continuous", categorical=(0,))


def build_campaigns_design(level_count: int, active_level_count: int) -> Design:
    """A confounding category of ``level_count`` levels, ``active_level_count`` of them present at a time.

    With one active level, the rows are sorted by level.
    """

    def draw(rng, row_count):
        covariates, time = rng.normal(size=(row_count, 3)), np.arange(row_count) / row_count
        level = (level_count * time).astype(int) + rng.integers(active_level_count, size=row_count)
        level_effect = 0.7 * rng.normal(size=level_count + active_level_count)[level]
        mean = level_effect + 0.5 * covariates[:, 0]
        return draw_sample(
            rng, np.c_[level, covariates], expit(level_effect + 0.4 * covariates[:, 0]), mean, mean, noise=1
        )

    return Design(draw, 0.0, "continuous", categorical=(0,))


def build_staggered_design() -> Design:
    """Four regions switch from 20 to 80% treated in sequence, while the baseline rises."""

    def draw(rng, row_count):
        covariates, time, region = (
            rng.normal(size=(row_count, 3)),
            np.arange(row_count) / row_count,
            rng.integers(4, size=row_count),
        )
        mean = 2 * time + 0.5 * covariates[:, 0] + 0.3 * region
        return draw_sample(
            rng, np.c_[region, covariates], np.where(5 * time > region + 1, 0.8, 0.2), mean, mean, noise=1
        )

    return Design(draw, 0.0, "continuous", categorical=(0,))


def build_keyed_by_arm_design(*, logged: bool) -> Design:
    """A 50/50 split in which the arm determines the partition."""

    def draw(rng, row_count):
        covariates = rng.normal(size=(row_count, 5))
        rows = draw_sample(rng, covariates, 0.5, 5 + covariates[:, 0], 5.3 + covariates[:, 0], noise=1)
        return replace(rows, partition_keys=7 * rows.treatment)

    return Design(draw, 0.3, "continuous", logged)


def build_deterministic_assignment_design() -> Design:
    """The sign of one covariate determines the arm, so there is no overlap."""

    def draw(rng, row_count):
        covariates = rng.normal(size=(row_count, 5))
        mean = np.tanh(3 * covariates[:, 0])
        return draw_sample(rng, covariates, (covariates[:, 0] > 0) * 1.0, mean, mean + 0.3, noise=1)

    return Design(draw, 0.3, "continuous")


def build_randomized_design() -> Design:
    """A 50/50 split in which covariates explain half the outcome's variance."""

    def draw(rng, row_count):
        covariates = rng.normal(size=(row_count, 10))
        mean = covariates[:, :4].sum(axis=1) / 2
        return draw_sample(rng, covariates, 0.5, mean, mean + 0.05, noise=1)

    return Design(draw, 0.05, "continuous", is_propensity_logged=True)
