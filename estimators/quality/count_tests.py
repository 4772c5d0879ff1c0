"""Sequential tests for sample ratio mismatch and differential attrition, valid after every row.

Each returns the logarithm of an e-value: under the null hypothesis, the probability that it ever reaches
log(1/α) is at most α.
"""

import math

import numpy as np

from estimators.arrays import Floats

_BET_SIZES = 0.5 ** np.arange(1, 21)


def compute_sample_ratio_log_e_value(row_count: float, sums: Floats, squares: Floats) -> float:
    """Return the log e-value for some arm having more of ``row_count`` rows than its propensity implies.

    ``sums`` and ``squares`` hold, for each arm, the sums of the inverse propensity and of its square over
    that arm's rows. Let x be the inverse propensity, and 0 on other arms' rows. Its mean is 1, so a bet of λ
    on x − 1 is fair, and its log payoff is at least λ(x − 1) + (λ + log(1 − λ))(x − 1)² (Fan, Grama and Liu's
    inequality). The bets are averaged over arms and sizes. A deficit in one arm is an excess in the others.

    >>> balanced, skewed = np.array([400.0, 400, 400]), np.array([600.0, 600, 0])
    >>> [compute_sample_ratio_log_e_value(1200, 3 * n, 9 * n) > math.log(1000) for n in (balanced, skewed)]
    [False, True]
    """
    log_payoffs = np.outer(sums - row_count, _BET_SIZES) + np.outer(
        squares - 2 * sums + row_count, _BET_SIZES + np.log1p(-_BET_SIZES)
    )
    return float(np.logaddexp.reduce(log_payoffs, axis=None)) - math.log(log_payoffs.size)


def compute_attrition_log_e_value(missing_counts: list[int], observed_counts: list[int]) -> float:
    """Return the log e-value for the arms having different attrition rates, from their row counts.

    It is the likelihood with a rate for each arm, averaged over Jeffreys priors, over the maximum likelihood
    with one common rate.
    """
    log_marginal_likelihood = sum(
        math.lgamma(missing + 0.5)
        + math.lgamma(observed + 0.5)
        - math.lgamma(missing + observed + 1)
        - math.log(math.pi)
        for missing, observed in zip(missing_counts, observed_counts, strict=True)
    )
    row_count = sum(missing_counts) + sum(observed_counts)
    return log_marginal_likelihood - sum(
        count * math.log(count / row_count) for count in (sum(missing_counts), sum(observed_counts)) if count
    )
