"""Online bagging of any learner, and the online random forest."""

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.base_learners import MAX_MEMBERS, clone_learner, require_learner
from estimators.learners.tree import Tree
from estimators.validation import require_count


class Bagging(Learner):
    """The mean of ``size`` copies of ``learner``, each trained on every row a Poisson(1) number of times.

    Oza and Russell, "Online bagging and boosting".

    >>> from estimators import Network
    >>> Bagging(Network(), size=5)
    Bagging(Network(hidden=(32, 32)), size=5)
    """

    def __init__(self, learner: Learner, size: int = 10) -> None:
        require_learner(learner)
        require_count("size", size, max_value=MAX_MEMBERS)
        self.learner, self.size = learner, size

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.learner!r}, size={self.size})"

    def start(self, task: Task) -> None:
        self.seed, self.minibatch_count = task.seed, 0
        self.members = [clone_learner(self.learner, task, index) for index in range(self.size)]

    def predict(self, inputs: Floats) -> Floats:
        return np.asarray(np.mean([member.predict(inputs) for member in self.members], axis=0))

    def learn(self, inputs: Floats, targets: Floats) -> None:
        self.minibatch_count += 1
        rng = np.random.default_rng([self.seed, self.size, self.minibatch_count])
        for member, repeat_counts in zip(
            self.members, rng.poisson(1, (self.size, len(targets))), strict=True
        ):
            if repeat_counts.any():
                member.learn(inputs.repeat(repeat_counts, axis=0), targets.repeat(repeat_counts))


class Forest(Bagging):
    """A bagging ensemble of ``size`` randomised trees, each with at most ``leaves`` leaves.

    Saffari and others, "On-line random forests".

    >>> Forest(size=20)
    Forest(Tree(leaves=256), size=20)
    """

    def __init__(self, size: int = 10, leaves: int = 256) -> None:
        super().__init__(Tree(leaves), size)
