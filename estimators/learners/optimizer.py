"""Stochastic gradient descent on a parameter vector, for any model that supplies a gradient."""

import math
from typing import Literal

import numpy as np

from estimators.arrays import Booleans, Floats
from estimators.serialization.storable import Storable
from estimators.statistics.weights import ExponentialWeight, LearningRate, Weight, WeightLike, to_weight

OptimizerMethod = Literal["plain", "adagrad", "adadelta"]

# The adaptive methods decay their step sizes internally, so their default rates are constant.
_DEFAULT_RATES: dict[OptimizerMethod, Weight] = {
    "plain": LearningRate(),
    "adagrad": ExponentialWeight(0.2),
    "adadelta": ExponentialWeight(1),
}
# Large enough to bound the step size, and so the proximal penalty, of a parameter with near-zero gradients.
_ADAGRAD_EPSILON = 1e-4
_ADADELTA_DECAY, _ADADELTA_EPSILON = 0.95, 1e-6


class Optimizer(Storable):
    """Steps by −γₜ times the gradient, where γₜ is ``rate``. Adaptive methods rescale γₜ for each parameter.

    ``ridge`` and ``lasso`` are applied as proximal steps, so the lasso gives exact zeros and any ridge is
    stable. If ``averaged``, predictions use the mean of all iterates.

    Duchi, Hazan and Singer, "Adaptive subgradient methods" (AdaGrad); Zeiler, "Adadelta"; Polyak and
    Juditsky, "Acceleration of stochastic approximation by averaging".
    """

    def __init__(
        self, rate: WeightLike | None, method: OptimizerMethod, averaged: bool, ridge: float, lasso: float
    ) -> None:
        if method not in _DEFAULT_RATES:
            raise ValueError(f"method must be one of {', '.join(_DEFAULT_RATES)}, not {method!r}")
        for name, penalty in ("ridge", ridge), ("lasso", lasso):
            if not 0 <= penalty < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {penalty!r}")
        self.rate = _DEFAULT_RATES[method] if rate is None else to_weight(rate)
        self.method, self.averaged, self.ridge, self.lasso = method, averaged, ridge, lasso

    def reset_state(self, parameters: Floats, penalty_mask: Booleans) -> None:
        """Start from ``parameters``. Penalties apply where ``penalty_mask`` is true."""
        self.step_count = 0
        self.parameters = parameters
        self.prediction_parameters = parameters  # The current iterate, or the mean of all iterates.
        self.penalty_mask = penalty_mask
        self.squared_gradients: Floats | float = 0.0
        self.squared_updates: Floats | float = 0.0

    def compute_step_sizes(self, gradient: Floats) -> Floats | float:
        """Advance the step count and the accumulators, and return each parameter's step size."""
        rate = self.rate(self.step_count + 1)
        self.step_count += 1
        if self.method == "adagrad":
            self.squared_gradients = self.squared_gradients + gradient**2
            return rate / np.sqrt(self.squared_gradients + _ADAGRAD_EPSILON)
        if self.method == "adadelta":
            self.squared_gradients = _update_moving_average(self.squared_gradients, gradient**2)
            ratio = (self.squared_updates + _ADADELTA_EPSILON) / (self.squared_gradients + _ADADELTA_EPSILON)
            self.squared_updates = _update_moving_average(self.squared_updates, ratio * gradient**2)
            return rate * np.sqrt(ratio)
        return rate

    def apply_step(self, gradient: Floats, step_sizes: Floats | float) -> None:
        """Update the parameters by ``gradient`` and ``step_sizes``, then apply the penalties."""
        new_parameters = self.parameters - step_sizes * gradient
        if self.ridge or self.lasso:
            step_sizes = step_sizes * self.penalty_mask
            magnitudes = np.maximum(np.abs(new_parameters) - step_sizes * self.lasso, 0)
            new_parameters = np.sign(new_parameters) * magnitudes
            new_parameters /= 1 + step_sizes * self.ridge
        self.parameters = new_parameters
        self.prediction_parameters = (
            self.prediction_parameters + (new_parameters - self.prediction_parameters) / self.step_count
            if self.averaged
            else new_parameters
        )


def _update_moving_average(average: Floats | float, new_value: Floats) -> Floats:
    return _ADADELTA_DECAY * average + (1 - _ADADELTA_DECAY) * new_value
