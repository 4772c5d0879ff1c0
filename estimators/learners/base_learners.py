"""Validation and cloning of the base learners of wrappers and ensembles."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from estimators.learners.base import Learner, Task
from estimators.learners.newton import Newton

MAX_MEMBERS = 200


def require_learner(learner: object) -> None:
    """Raise ``ValueError`` unless ``learner`` is a ``Learner``."""
    if not isinstance(learner, Learner):
        raise ValueError(f"learner must be a single Learner, such as SGD() or Tree(), not {learner!r}")


def get_base_learner(learner: Learner | None) -> Learner:
    """Return ``learner`` after validating it, or ``Newton("main")`` if it is ``None``."""
    if learner is None:
        return Newton("main")
    require_learner(learner)
    return learner


def clone_learner(learner: Learner, task: Task, member_index: int = 0) -> Learner:
    """Return a started copy of ``learner``, seeded from ``task.seed`` and ``member_index``."""
    member = deepcopy(learner)
    member.start(replace(task, seed=int(np.random.default_rng([task.seed, member_index]).integers(2**32))))
    return member
