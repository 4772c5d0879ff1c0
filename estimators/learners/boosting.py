"""Online gradient boosting of any learner."""

from dataclasses import replace

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.base_learners import MAX_MEMBERS, clone_learner, require_learner
from estimators.learners.link import apply_inverse_link
from estimators.learners.tree import Tree
from estimators.validation import require_count, require_positive

# Members are added gradually: copies that start together would all fit the same residuals.
_ROWS_PER_NEW_MEMBER = 500
# The second derivative of the log loss is at most 1/4, so a step of 4 times the gradient cannot overshoot.
_LOGIT_STEP_SIZE = 4.0


class Boosting(Learner):
    """A sum of ``size`` copies of ``learner``, each fitted to the residuals of the preceding copies.

    Each copy is multiplied by ``shrinkage``. For a binary target the sum is on the logit scale.
    Beygelzimer, Hazan, Kale and Luo, "Online gradient boosting".

    >>> Boosting()
    Boosting(Tree(leaves=32), size=10)
    """

    def __init__(self, learner: Learner | None = None, size: int = 10, shrinkage: float = 0.4) -> None:
        self.learner = Tree(leaves=32) if learner is None else learner
        require_learner(self.learner)
        require_count("size", size, max_value=MAX_MEMBERS)
        require_positive("shrinkage", shrinkage, max_value=1)
        self.size, self.shrinkage = size, shrinkage

    def __repr__(self) -> str:
        return f"Boosting({self.learner!r}, size={self.size})"

    def start(self, task: Task) -> None:
        self.task, self.row_count = task, 0
        self.members: list[Learner] = []

    def predict(self, inputs: Floats) -> Floats:
        total = sum((member.predict(inputs) for member in self.members), np.zeros(len(inputs)))
        return apply_inverse_link(self.shrinkage * total, self.task.binary)

    def learn(self, inputs: Floats, targets: Floats) -> None:
        member_count, binary = len(self.members), self.task.binary
        if member_count < self.size and self.row_count >= member_count * _ROWS_PER_NEW_MEMBER:
            self.members.append(clone_learner(self.learner, replace(self.task, binary=False), member_count))
        self.row_count += len(targets)
        linear_predictor = np.zeros(len(targets))
        for member in self.members:
            residuals = (targets - apply_inverse_link(linear_predictor, binary)) * (
                _LOGIT_STEP_SIZE if binary else 1
            )
            linear_predictor += self.shrinkage * member.predict(inputs)
            member.learn(inputs, residuals)
