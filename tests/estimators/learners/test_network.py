import numpy as np
import pytest
from scipy.optimize import approx_fprime

from estimators import Network, Task
from estimators.learners.optimizer import Optimizer


@pytest.mark.parametrize("binary", [True, False])
def test_backpropagation_equals_the_numerical_gradient(binary, monkeypatch):
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(20, 3)), rng.integers(2, size=20) * 1.0
    network = Network((5, 4))
    network.start(Task(3, binary, 3))
    parameters = rng.normal(0, 0.5, len(network.optimizer.parameters))

    def compute_mean_loss(parameters):
        network.optimizer.parameters = parameters
        mean = network.predict(inputs)
        return np.mean(-np.log(np.where(targets, mean, 1 - mean)) if binary else (mean - targets) ** 2 / 2)

    expected, gradients = approx_fprime(parameters, compute_mean_loss), []
    network.optimizer.parameters = parameters
    monkeypatch.setattr(
        Optimizer, "apply_step", lambda self, gradient, step_sizes: gradients.append(gradient)
    )
    network.learn(inputs, targets)
    np.testing.assert_allclose(gradients[0], expected, atol=1e-6)
