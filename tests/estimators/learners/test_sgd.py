import numpy as np
import pytest
from scipy.special import expit

from estimators import SGD, ExponentialWeight, HarmonicWeight, Task


def simulate_minibatches(minibatch_count, width=3, coefficients=(1.0, 0.0, -0.5)):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(minibatch_count, 50, width))
    return inputs, 0.3 + inputs[..., :3] @ coefficients + rng.normal(size=(minibatch_count, 50))


def fit_coefficients(learner, inputs, targets, binary=False, arm_columns=0):
    width = inputs.shape[2]
    learner.start(Task(width, binary, width - arm_columns, arm_columns))
    for minibatch in zip(inputs, targets, strict=True):
        learner.learn(*minibatch)
    return learner.coefficients


def compute_iterates(inputs, targets, compute_update):
    """Return every iterate of a logistic regression whose update is ``compute_update(t, gradient)``."""
    iterates = [np.zeros(4)]
    for t, (rows, labels) in enumerate(zip(inputs, targets, strict=True), 1):
        design = np.c_[np.ones(len(rows)), rows]
        gradient = design.T @ (expit(design @ iterates[-1]) - labels) / len(rows)
        iterates.append(iterates[-1] - compute_update(t, gradient))
    return np.array(iterates[1:])


@pytest.fixture
def binary_minibatches():
    inputs, targets = simulate_minibatches(30)
    return inputs, (targets > 0) * 1.0


def test_rate_accepts_a_callable(binary_minibatches):
    expected = compute_iterates(*binary_minibatches, lambda t, gradient: gradient / (t + 1))[-1]
    np.testing.assert_allclose(
        fit_coefficients(SGD(lambda t: 1 / (t + 1)), *binary_minibatches, binary=True), expected
    )


def test_averaging_gives_the_mean_of_the_iterates(binary_minibatches):
    expected = compute_iterates(*binary_minibatches, lambda t, gradient: t**-0.6 * gradient).mean(axis=0)
    np.testing.assert_allclose(
        fit_coefficients(SGD(averaged=True), *binary_minibatches, binary=True), expected
    )


def test_adagrad_divides_by_the_root_of_past_squared_gradients(binary_minibatches):
    past_gradients = []

    def compute_update(t, gradient):
        past_gradients.append(gradient)
        return 0.2 * gradient / np.sqrt(np.square(past_gradients).sum(axis=0) + 1e-4)

    np.testing.assert_allclose(
        fit_coefficients(SGD(method="adagrad"), *binary_minibatches, binary=True),
        compute_iterates(*binary_minibatches, compute_update)[-1],
    )


def test_adadelta_follows_zeilers_algorithm(binary_minibatches):
    squared_gradients, squared_updates = np.zeros(4), np.zeros(4)

    def compute_update(t, gradient):
        squared_gradients[:] = 0.95 * squared_gradients + 0.05 * gradient**2
        step = np.sqrt(squared_updates + 1e-6) / np.sqrt(squared_gradients + 1e-6) * gradient
        squared_updates[:] = 0.95 * squared_updates + 0.05 * step**2
        return step

    np.testing.assert_allclose(
        fit_coefficients(SGD(method="adadelta"), *binary_minibatches, binary=True),
        compute_iterates(*binary_minibatches, compute_update)[-1],
    )


@pytest.mark.parametrize("method", ["plain", "adagrad"])
def test_ridge_shrinks_covariates_but_not_the_intercept_or_the_arm(method):
    coefficients = fit_coefficients(SGD(method=method, ridge=1), *simulate_minibatches(1500), arm_columns=1)
    assert coefficients == pytest.approx([0.3, 0.5, 0, -0.5], abs=0.05)


def test_lasso_soft_thresholds_and_gives_exact_zeros():
    coefficients = fit_coefficients(SGD(HarmonicWeight(2), lasso=0.4), *simulate_minibatches(1500))
    assert coefficients == pytest.approx([0.3, 0.6, 0, -0.1], abs=0.03)
    assert coefficients[2] == 0


def test_a_linear_fit_does_not_diverge_under_too_large_a_rate():
    inputs, targets = simulate_minibatches(300)
    duplicated_inputs = np.tile(inputs, 40)
    coefficients = fit_coefficients(SGD(ExponentialWeight(1)), duplicated_inputs, targets)
    assert coefficients[1:].reshape(40, 3).sum(axis=0) == pytest.approx([1, 0, -0.5], abs=0.5)
