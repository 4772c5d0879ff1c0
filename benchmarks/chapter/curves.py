"""Bias and variance over the data sets, scaled as in the chapter."""

from dataclasses import dataclass

import numpy as np

from benchmarks.chapter.data_set import (
    DEFAULT_NAME,
    MINIBATCH_SIZE,
    ORACLE_NAME,
    SPECIFICATIONS,
    StudySize,
    get_discard_name,
)
from estimators.arrays import Floats
from estimators.simulation import compute_handbook_effect, compute_handbook_efficiency_bound


@dataclass(frozen=True)
class Curve:
    """A mean over data sets at each analysis, with its Monte Carlo standard error."""

    mean: Floats
    std_error: Floats

    @classmethod
    def from_samples(cls, samples: Floats) -> Curve:
        return cls(samples.mean(axis=0), samples.std(axis=0, ddof=1) / np.sqrt(len(samples)))


def compute_curves(
    size: StudySize, results: list[dict[str, list[float]]]
) -> tuple[dict[str, Curve], dict[str, Curve]]:
    """Return the curves of √n × bias and of n × variance, by estimator name.

    The oracle on the same rows, whose bias and variance are known, is a control variate. Without the oracle
    the same precision would need many times as many data sets.
    """
    row_counts, true_effect = np.array(size.get_analysis_row_counts(), float), compute_handbook_effect()
    post_discard_counts = np.where(
        row_counts > size.discard * MINIBATCH_SIZE, row_counts - size.discard * MINIBATCH_SIZE, np.nan
    )
    comparisons = [(name, ORACLE_NAME, row_counts) for name in [*SPECIFICATIONS, DEFAULT_NAME]]
    comparisons += [
        (get_discard_name(name), get_discard_name(ORACLE_NAME), post_discard_counts)
        for name in SPECIFICATIONS
    ]

    def compute_scaled_errors(name: str) -> Floats:
        return np.sqrt(row_counts) * (np.array([result[name] for result in results]) - true_effect)

    bias, variance = {}, {}
    for name, oracle_name, scored_counts in comparisons:
        errors, oracle_errors = compute_scaled_errors(name), compute_scaled_errors(oracle_name)
        bias[name] = Curve.from_samples(errors - oracle_errors)
        errors, oracle_errors = errors - errors.mean(axis=0), oracle_errors - oracle_errors.mean(axis=0)
        excess_variance = (errors**2 - oracle_errors**2) * len(results) / (len(results) - 1)
        variance[name] = Curve.from_samples(
            compute_handbook_efficiency_bound() * row_counts / scored_counts + excess_variance
        )
    return bias, variance
