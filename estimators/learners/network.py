"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.link import apply_inverse_link
from estimators.learners.optimizer import Optimizer
from estimators.statistics.weights import ExponentialWeight, WeightLike
from estimators.validation import require_count


class Network(Learner):
    """A ReLU network, trained by AdaGrad with one step for each minibatch.

    Args:
        hidden: The number of units in each hidden layer.
        rate: The learning rate at the t-th step.
        ridge: Adds ridge/2 times the sum of squared connection weights to the mean loss.

    >>> Network(hidden=[16, 8])
    Network(hidden=(16, 8))
    """

    def __init__(
        self,
        hidden: Sequence[int] = (32, 32),
        *,
        rate: WeightLike = ExponentialWeight(0.05),  # noqa: B008 - immutable
        ridge: float = 0.0,
    ) -> None:
        require_count("the number of hidden layers", len(hidden), max_value=16)
        for unit_count in hidden:
            require_count("the size of a hidden layer", unit_count, max_value=1024)
        self.hidden = tuple(hidden)
        self.optimizer = Optimizer(rate, "adagrad", averaged=False, ridge=ridge, lasso=0)

    def __repr__(self) -> str:
        return f"Network(hidden={self.hidden})"

    def start(self, task: Task) -> None:
        self.binary = task.binary
        self.layer_sizes = (task.width, *self.hidden, 1)
        parameters = np.zeros(sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.layer_sizes)))
        rng = np.random.default_rng(task.seed)
        # The output layer is initialised to 0, so that an untrained network predicts a constant.
        for layer in self._split_layers(parameters)[:-1]:
            layer[:] = rng.normal(0, np.sqrt(2 / len(layer)), layer.shape)
        penalty_mask = np.ones_like(parameters)
        for layer in self._split_layers(penalty_mask):
            layer[0] = 0
        self.optimizer.reset_state(parameters, penalty_mask > 0)

    def predict(self, inputs: Floats) -> Floats:
        return self._run_forward_pass(inputs)[1]

    def learn(self, inputs: Floats, targets: Floats) -> None:
        activations, predictions = self._run_forward_pass(inputs)
        errors = (predictions - targets)[:, None] / len(targets)
        gradient = np.empty_like(self.optimizer.parameters)
        layers, layer_gradients = self._split_layers(self.optimizer.parameters), self._split_layers(gradient)
        for depth in reversed(range(len(layers))):
            layer_gradients[depth][0] = errors.sum(axis=0)
            layer_gradients[depth][1:] = activations[depth].T @ errors
            if depth:
                errors = (errors @ layers[depth][1:].T) * (activations[depth] > 0)
        self.optimizer.apply_step(gradient, self.optimizer.compute_step_sizes(gradient))

    def _run_forward_pass(self, inputs: Floats) -> tuple[list[Floats], Floats]:
        """Return the input activations of each layer, and the predictions."""
        *hidden_layers, output_layer = self._split_layers(self.optimizer.parameters)
        activations = [inputs]
        for layer in hidden_layers:
            activations.append(np.maximum(layer[0] + activations[-1] @ layer[1:], 0))
        return activations, apply_inverse_link(
            output_layer[0] + activations[-1] @ output_layer[1:, 0], self.binary
        )

    def _split_layers(self, vector: Floats) -> list[Floats]:
        """Return a view of ``vector`` for each layer: one row of biases, then one row per input."""
        layers = []
        for fan_in, fan_out in pairwise(self.layer_sizes):
            parameter_count = (fan_in + 1) * fan_out
            layers.append(vector[:parameter_count].reshape(-1, fan_out))
            vector = vector[parameter_count:]
        return layers
