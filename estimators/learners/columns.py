"""A wrapper that restricts a learner to a subset of the covariates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.base_learners import clone_learner, get_base_learner
from estimators.learners.formula import get_column_index, require_covariates


class Columns(Learner):
    """Passes ``learner`` the selected covariates, their level and missing-value indicators, and the arm.

    Args:
        columns: Covariate indices, or entries of ``names``. If empty, the arm is the only input.
        learner: Defaults to ``Newton("main")``.
        names: The names of all covariates, in order.

    >>> Columns(["age"], names=["income", "age"])
    Columns([1], Newton('main'))
    """

    def __init__(
        self, columns: Sequence[int | str], learner: Learner | None = None, *, names: Sequence[str] = ()
    ) -> None:
        self.columns = [
            get_column_index(column, names) if isinstance(column, str) else column for column in columns
        ]
        self.name_count = len(names)
        self.learner = get_base_learner(learner)

    def __repr__(self) -> str:
        return f"Columns({self.columns}, {self.learner!r})"

    def start(self, task: Task) -> None:
        require_covariates(task, self.columns, self.name_count)
        arm_indices = range(task.covariates, task.covariates + task.arm_columns)
        indicator_sources = {
            index: self.columns.index(source)
            for index, source in enumerate(task.sources, arm_indices.stop)
            if source in self.columns
        }
        self.input_indices = np.array([*self.columns, *arm_indices, *indicator_sources], np.int64)
        restricted_task = replace(
            task,
            width=len(self.input_indices),
            covariates=len(self.columns),
            sources=tuple(indicator_sources.values()),
            centers=None if task.centers is None else task.centers[self.columns],
            gains=None if task.gains is None else task.gains[self.columns],
        )
        self.learner = clone_learner(self.learner, restricted_task)

    def predict(self, inputs: Floats) -> Floats:
        return self.learner.predict(inputs[:, self.input_indices])

    def learn(self, inputs: Floats, targets: Floats) -> None:
        self.learner.learn(inputs[:, self.input_indices], targets)
