"""A learner of your own: the mean of the target in each cell of a grid. Run this file to try it.

In a configuration, with this directory on PYTHONPATH:

    [experiments.learners]
    outcome = { kind = "own_learner:CellMeans", bins = 16 }
"""

import numpy as np

from estimators import Learner, OneStep, Task
from estimators.arrays import Floats, Integers


class CellMeans(Learner):
    """Cells are ``bins`` ranges of the first covariate, for each arm. Attributes are checkpointed."""

    def __init__(self, bins: int = 16) -> None:
        self.edges = np.linspace(-2, 2, bins + 1)[1:-1]  # inputs are standardised

    def start(self, task: Task) -> None:
        self.arm_columns = task.covariates + np.arange(task.arm_columns)
        cells = (len(self.edges) + 1) * (task.arm_columns + 1)
        self.counts = np.ones(cells)
        self.totals = np.full(cells, 0.5 if task.binary else 0.0)

    def predict(self, inputs: Floats) -> Floats:
        return np.take(self.totals / self.counts, self._cells(inputs))

    def learn(self, inputs: Floats, targets: Floats) -> None:
        cells = self._cells(inputs)
        np.add.at(self.counts, cells, 1)
        np.add.at(self.totals, cells, targets)

    def _cells(self, inputs: Floats) -> Integers:
        arms = inputs[:, self.arm_columns].astype(int) @ np.arange(1, len(self.arm_columns) + 1)
        return np.asarray(arms * (len(self.edges) + 1) + np.digitize(inputs[:, 0], self.edges))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    age = random.uniform(20, 80, 50_000)
    risk = ((age - 50) / 30) ** 2
    treated = random.random(len(age)) < 0.2 + 0.6 * risk
    cost = 100 * risk - 10 * treated + random.normal(0, 30, len(age))

    estimator = OneStep("continuous", outcome_learner=CellMeans(), propensity_learner=CellMeans())
    effect = estimator.update(age, treated, cost).summary().effect()
    assert effect.unadjusted
    print(f"raw difference {effect.unadjusted.estimate:.0f}, adjusted {effect.estimate:.0f}, truth -10")
