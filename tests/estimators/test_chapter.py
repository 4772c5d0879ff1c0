"""The chapter's estimator against its formulas, written out directly."""

import numpy as np
import pytest
from scipy.special import expit

from consumer.config.learners import LearnersSettings
from estimators import OneStep
from estimators.simulation import handbook


def compute_reference_estimate(w, a, y, k0):
    """Return the scored row count, the estimate and its variance, in the chapter's notation."""
    n, p = w.shape
    theta_g, theta_q, scores = np.zeros(1 + p), np.zeros(2 + p), []
    for j in range(1, n // 100 + 1):
        gradient_g, gradient_q = np.zeros(1 + p), np.zeros(2 + p)
        for i in range(100 * (j - 1), 100 * j):
            g = expit(theta_g @ [1, *w[i]])
            q0, q1 = (expit(theta_q @ [1, *w[i], arm]) for arm in (0, 1))
            if j > k0:
                scores.append(q1 - q0 + a[i] / g * (y[i] - q1) - (1 - a[i]) / (1 - g) * (y[i] - q0))
            gradient_g += (g - a[i]) * np.array([1, *w[i]]) / 100
            gradient_q += ((q1 if a[i] else q0) - y[i]) * np.array([1, *w[i], a[i]]) / 100
        theta_g -= 0.05 / (1 + 0.05 * 0.1 * j) * gradient_g
        theta_q -= 0.05 / (1 + 0.05 * 0.01 * j) * gradient_q
    return len(scores), np.mean(scores), np.var(scores) / len(scores)


def create_from_library(k0):
    return OneStep.chapter(discard=k0)


def create_from_configuration(k0):
    return LearnersSettings(chapter=True, discard=k0).build_estimator([f"w{i}" for i in range(6)])


@pytest.mark.parametrize("k0", [0, 7])
@pytest.mark.parametrize("create_estimator", [create_from_library, create_from_configuration])
def test_chapter_estimator_matches_the_published_formulas(create_estimator, k0):
    rows = handbook(np.random.default_rng(0), 4000, width=6)
    estimator = create_estimator(k0)
    for row_indices in np.array_split(np.arange(4000), 13):
        estimator.update(*(column[row_indices] for column in rows))
    effect = estimator.summary().effect()
    n, estimate, variance = compute_reference_estimate(*rows, k0)
    assert (effect.n_scored, effect.estimate) == pytest.approx((n, estimate), rel=1e-12, abs=1e-14)
    # Every standard error of a 0/1 outcome includes the rare-event correction, a term of order 1/n².
    assert 0 <= effect.std_error**2 - variance < 50 / n**2
