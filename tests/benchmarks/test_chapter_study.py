import numpy as np
import pytest

from benchmarks.chapter.curves import compute_curves
from benchmarks.chapter.data_set import (
    DEFAULT_NAME,
    ORACLE_NAME,
    SPECIFICATIONS,
    StudySize,
    draw_chunks,
    get_discard_name,
    run_data_set,
)
from estimators import SGD, Columns, OneStep
from estimators.simulation import compute_handbook_effect, compute_handbook_efficiency_bound

SIZE = StudySize(row_count=15_000, covariate_count=7, discard=10)


@pytest.fixture(scope="module")
def estimates():
    return run_data_set(SIZE, seed=3)


def compute_final_estimate(estimator):
    for chunk in draw_chunks(SIZE, seed=3):
        estimator.update(*chunk)
    return estimator.summary().effect().estimate


@pytest.mark.parametrize("discard", [0, SIZE.discard])
@pytest.mark.parametrize("name", SPECIFICATIONS)
def test_study_models_equal_the_chapter_estimator(estimates, name, discard):
    g, q = (
        SGD.chapter(alpha) if uses_covariates else Columns([], SGD.chapter(alpha))
        for uses_covariates, alpha in zip(SPECIFICATIONS[name], (0.1, 0.01), strict=True)
    )
    expected = compute_final_estimate(
        OneStep.chapter(propensity_learner=g, outcome_learner=q, discard=discard)
    )
    assert estimates[get_discard_name(name) if discard else name][-1] == pytest.approx(expected, rel=1e-10)


def test_default_curve_equals_the_default_estimator(estimates):
    assert estimates[DEFAULT_NAME][-1] == compute_final_estimate(OneStep("binary"))


def test_covariates_are_uniform_and_independent():
    covariates = np.vstack([chunk.copy() for chunk, _, _ in draw_chunks(SIZE, seed=0)])
    assert covariates.shape == (15_000, 7)
    np.testing.assert_allclose(covariates.T @ covariates / 15_000, np.eye(7) / 3, atol=0.012)
    assert (covariates.min(), covariates.max()) == pytest.approx((-1, 1), abs=0.001)


def test_curves_recover_a_known_bias_and_variance():
    rng, size = np.random.default_rng(0), StudySize(row_count=100, covariate_count=4, discard=0)
    results = []
    for noise, excess_noise in rng.normal(size=(4000, 2)):
        oracle = compute_handbook_effect() + np.sqrt(compute_handbook_efficiency_bound()) * noise / 10
        names = [*SPECIFICATIONS, DEFAULT_NAME]
        result = {ORACLE_NAME: [oracle]} | {name: [oracle + (0.5 * excess_noise - 2) / 10] for name in names}
        results.append(result | {get_discard_name(name): value for name, value in result.items()})
    bias, variance = (curves[DEFAULT_NAME] for curves in compute_curves(size, results))
    assert bias.mean == pytest.approx(-2, abs=0.03)
    assert variance.mean == pytest.approx(compute_handbook_efficiency_bound() + 0.25, abs=0.06)
