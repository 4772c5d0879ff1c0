"""Main-effects regression by stochastic gradient descent."""

from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.link import apply_inverse_link
from estimators.learners.optimizer import Optimizer, OptimizerMethod
from estimators.statistics.weights import ChapterRate, WeightLike


class SGD(Learner):
    """Logistic or linear regression, initialised to zero, with one gradient step for each minibatch.

    Args:
        rate: The step size at the t-th minibatch. Defaults to t^−0.6, or a constant for adaptive methods.
        method: ``"plain"``, ``"adagrad"`` or ``"adadelta"``.
        averaged: Predict with the mean of all past coefficients.
        ridge, lasso: Add ridge/2 · Σβ² + lasso · Σ|β| to the mean loss, excluding the intercept and arms.

    >>> learner = SGD(rate=lambda t: 0.5)
    >>> learner.start(Task(width=1, binary=False, covariates=1))
    >>> learner.learn(np.array([[-1.0], [1.0]]), np.array([0.0, 4.0]))
    >>> learner.coefficients
    array([1., 1.])
    """

    def __init__(
        self,
        rate: WeightLike | None = None,
        *,
        method: OptimizerMethod = "plain",
        averaged: bool = False,
        ridge: float = 0.0,
        lasso: float = 0.0,
    ) -> None:
        self.optimizer = Optimizer(rate, method, averaged, ridge, lasso)

    @classmethod
    def chapter(cls, alpha: float) -> Self:
        """Return the chapter's learner. Its ``alpha`` is 0.01 for the outcome and 0.1 for the propensity."""
        return cls(ChapterRate(alpha))

    def __repr__(self) -> str:
        return f"SGD({self.optimizer.rate!r}, method={self.optimizer.method!r})"

    @property
    def coefficients(self) -> Floats:
        """The intercept, followed by one coefficient for each input."""
        return self.optimizer.prediction_parameters

    def start(self, task: Task) -> None:
        self.binary = task.binary
        penalty_mask = np.arange(1 + task.width) > 0
        penalty_mask[1 + task.covariates :][: task.arm_columns] = False
        self.optimizer.reset_state(np.zeros(1 + task.width), penalty_mask)

    def predict(self, inputs: Floats) -> Floats:
        return apply_inverse_link(_compute_linear_predictor(inputs, self.coefficients), self.binary)

    def learn(self, inputs: Floats, targets: Floats) -> None:
        errors = (
            apply_inverse_link(_compute_linear_predictor(inputs, self.optimizer.parameters), self.binary)
            - targets
        ) / len(targets)
        gradient = np.concatenate([[errors.sum()], errors @ inputs])
        step_sizes = self.optimizer.compute_step_sizes(gradient)
        if not self.binary:
            # Cap the step at the exact line-search minimum; overshooting a squared error diverges.
            update = step_sizes * gradient
            directional_derivative = gradient @ update
            curvature = np.square(_compute_linear_predictor(inputs, update)).mean()
            if curvature > directional_derivative:
                step_sizes = step_sizes * (directional_derivative / curvature)
        self.optimizer.apply_step(gradient, step_sizes)


def _compute_linear_predictor(inputs: Floats, coefficients: Floats) -> Floats:
    linear_predictor: Floats = coefficients[0] + inputs @ coefficients[1:]
    return linear_predictor
