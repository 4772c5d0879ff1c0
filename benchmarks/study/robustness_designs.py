"""Record streams with a known effect and a realistic data fault, and healthy streams for comparison.

Each ``simulate_*`` function takes a random generator and returns the records as columns. NaN is a null field.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from estimators.arrays import Floats

type Columns = dict[str, np.ndarray]

COVARIATES = ("risk_score", "tenure", "activity")
# A stream is divided into equal periods, and an interim analysis follows each period.
PERIOD_COUNT = 4
CANARY_PROBABILITY = 0.1
CONVERSION_EFFECT = -0.04
CONTINUOUS_EFFECT = 0.3
REVENUE_EFFECT = 0.15 * 50 - 0.12 * 60
CONTROL_ERROR_RATE, CANARY_ERROR_RATE = 0.02, 0.35


def draw_bernoulli(rng: Generator, probability: Floats | float, row_count: int) -> np.ndarray:
    return (rng.random(row_count) < probability).astype(np.int64)


def draw_covariates(rng: Generator, row_count: int) -> Columns:
    return dict(zip(COVARIATES, rng.normal(size=(len(COVARIATES), row_count)), strict=True))


def get_periods(row_count: int) -> np.ndarray:
    """Return the period index of each row."""
    return np.arange(row_count) * PERIOD_COUNT // row_count


def select_rows(columns: Columns, indices: np.ndarray | slice) -> Columns:
    return {name: values[indices] for name, values in columns.items()}


def add_arm_and_outcome(
    rng: Generator,
    covariates: Columns,
    *,
    confounded: bool,
    effect: Floats | float = 0.0,
    baseline: Floats | float = 0.0,
    probability: Floats | float = 0.5,
) -> Columns:
    """Return ``covariates`` with the arm ``a``, its probability ``p`` and a normal outcome ``y``.

    ``risk_score`` and ``tenure`` predict the outcome. If ``confounded``, ``risk_score`` also determines the
    treatment probability, which is otherwise ``probability``.
    """
    risk_score = covariates["risk_score"]
    treatment_probability = expit(0.8 * risk_score - 0.2) if confounded else probability
    arm = draw_bernoulli(rng, treatment_probability, len(risk_score))
    outcome = rng.normal(3 + baseline + 0.8 * risk_score + 0.5 * covariates["tenure"] + effect * arm)
    propensity = np.where(arm, treatment_probability, 1 - treatment_probability)
    return covariates | {"a": arm, "p": propensity, "y": outcome}


def simulate_conversions_first(rng: Generator, *, confounded: bool) -> Columns:
    """Within each period, every converted row precedes every other row."""
    row_count = 12_000
    columns = add_arm_and_outcome(rng, draw_covariates(rng, row_count), confounded=confounded)
    conversion_rate = 0.08 + 0.2 * expit(1.5 * columns["risk_score"]) + CONVERSION_EFFECT * columns["a"]
    columns["y"] = draw_bernoulli(rng, conversion_rate, row_count)
    return select_rows(columns, np.lexsort((-columns["y"], get_periods(row_count))))


def simulate_ascending_outcomes(rng: Generator, *, confounded: bool) -> Columns:
    """Within each period, rows ascend by a continuous outcome, like durations sent on completion."""
    row_count = 8_000
    covariates = draw_covariates(rng, row_count)
    columns = add_arm_and_outcome(rng, covariates, confounded=confounded, effect=CONTINUOUS_EFFECT)
    return select_rows(columns, np.lexsort((columns["y"], get_periods(row_count))))


def simulate_covariate_dependent_loss(rng: Generator, *, confounded: bool) -> Columns:
    """About 30% of outcomes are missing, mostly where the effect is positive. The average effect is 0."""
    row_count = 16_000
    covariates = draw_covariates(rng, row_count)
    tenure = covariates["tenure"]
    columns = add_arm_and_outcome(rng, covariates, confounded=confounded, effect=0.5 * tenure)
    columns["y"][rng.random(row_count) < expit(1.2 * tenure - 1.1)] = np.nan
    return columns


def simulate_null_for_non_buyers(rng: Generator) -> Columns:
    """Revenue is null without a purchase. The treatment gives more but smaller purchases."""
    row_count = 8_000
    arm = draw_bernoulli(rng, 0.5, row_count)
    has_purchase = draw_bernoulli(rng, np.where(arm, 0.15, 0.12), row_count)
    revenue = rng.gamma(10, np.where(arm, 50, 60) / 10)
    return {"a": arm, "y": np.where(has_purchase, revenue, np.nan)}


def simulate_emptied_field(rng: Generator, field: str, *, confounded: bool, effect: float = 0.0) -> Columns:
    """``field`` is null in the second half of the stream."""
    row_count = 16_000
    columns = add_arm_and_outcome(rng, draw_covariates(rng, row_count), confounded=confounded, effect=effect)
    columns[field][row_count // 2 :] = np.nan
    return columns


def simulate_rescaled_confounder(rng: Generator, factor: float) -> Columns:
    """The confounder's unit changes by ``factor`` in the second half of the stream. The effect is 0."""
    row_count = 16_000
    columns = add_arm_and_outcome(rng, draw_covariates(rng, row_count), confounded=True)
    columns["risk_score"] = 20 + 4 * columns["risk_score"]
    columns["risk_score"][row_count // 2 :] *= factor
    return columns


def simulate_split_by_segment(rng: Generator) -> Columns:
    """50% are treated overall, but 35, 50 and 65% in regions with different baselines. The effect is 0."""
    row_count = 12_000
    region = rng.integers(3, size=row_count)
    arm = draw_bernoulli(rng, 0.35 + 0.15 * region, row_count)
    return {"a": arm, "y": rng.normal(0.6 * region), "region": np.array(["north", "east", "west"])[region]}


def simulate_stopped_arm(rng: Generator) -> Columns:
    """Arm 2 has only 24 rows, all among the first 100. No arm has an effect."""
    row_count = 6_000
    arm = draw_bernoulli(rng, 0.5, row_count)
    arm[rng.choice(100, 24, replace=False)] = 2
    return {"a": arm, "y": draw_bernoulli(rng, 0.06, row_count)}


def simulate_retried_failures(rng: Generator) -> Columns:
    """The canary raises the error rate. Each failed request is retried once in the same arm."""
    request_count = 32_000
    request_arm = draw_bernoulli(rng, CANARY_PROBABILITY, request_count)
    error_rate = np.where(request_arm, CANARY_ERROR_RATE, CONTROL_ERROR_RATE)
    failures = np.column_stack([draw_bernoulli(rng, error_rate, request_count) for _ in range(2)])
    is_sent = np.column_stack([np.ones(request_count, bool), failures[:, 0] == 1])
    return {"a": np.repeat(request_arm, is_sent.sum(axis=1)), "y": failures[is_sent]}


def simulate_duplicated_failures(rng: Generator) -> Columns:
    """Both arms have the same error rate, but the canary sends each failure twice."""
    request_count = 32_000
    arm = draw_bernoulli(rng, CANARY_PROBABILITY, request_count)
    failed = draw_bernoulli(rng, CANARY_ERROR_RATE, request_count)
    return select_rows({"a": arm, "y": failed}, np.repeat(np.arange(request_count), 1 + arm * failed))


def simulate_steady(rng: Generator, missing_fraction: float = 0.0) -> Columns:
    """A stationary confounded stream, with ``missing_fraction`` of outcomes missing completely at random."""
    row_count = 12_000
    columns = add_arm_and_outcome(rng, draw_covariates(rng, row_count), confounded=True)
    columns["y"][rng.random(row_count) < missing_fraction] = np.nan
    return columns


def simulate_moving_baseline(rng: Generator) -> Columns:
    """A confounded stream whose baseline has a trend and a cycle. The effect is 0."""
    row_count = 12_000
    time = np.arange(row_count) / row_count
    baseline = time + 0.7 * np.sin(6 * np.pi * time)
    return add_arm_and_outcome(rng, draw_covariates(rng, row_count), confounded=True, baseline=baseline)


def simulate_ramp(rng: Generator) -> Columns:
    """The treated fraction steps from 5 to 50% while the baseline rises. The effect is 0."""
    row_count = 16_000
    return add_arm_and_outcome(
        rng,
        draw_covariates(rng, row_count),
        confounded=False,
        baseline=np.arange(row_count) / row_count,
        probability=np.array([0.05, 0.1, 0.25, 0.5])[get_periods(row_count)],
    )


def simulate_covariate_shift(rng: Generator) -> Columns:
    """The confounder's mean and variance change midway, but both regressions stay. The effect is 0."""
    row_count = 16_000
    covariates = draw_covariates(rng, row_count)
    second_half = covariates["risk_score"][row_count // 2 :]
    second_half[:] = 0.8 + 1.2 * second_half
    return add_arm_and_outcome(rng, covariates, confounded=True)
