"""Adapts a ``Learner`` to one target: adds the arm indicators and splits batches into minibatches."""

from copy import deepcopy

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.learners.base import Learner, Task
from estimators.serialization.storable import Storable

_FOLD_COUNT = 3


class LearnerAdapter(Storable):
    """A started copy of ``learner``. ``inputs`` have shape (features, rows) and no arm indicators."""

    def __init__(self, learner: Learner, task: Task, minibatch_size: int) -> None:
        self.learner, self.task, self.minibatch_size = deepcopy(learner), task, minibatch_size
        self.learner.start(task)

    def predict(self, inputs: Floats) -> Floats:
        """Return the expected target, by arm and row. Raise ``ValueError`` if any is not finite."""
        arms = np.arange(self.task.arm_columns + 1)
        matrix = self._build_input_matrix(inputs, arms[:1])
        predictions = np.empty((len(arms), len(matrix)))
        for arm in arms:
            self._get_arm_columns(matrix)[:] = arms[1:] == arm
            predictions[arm] = self.learner.predict(matrix)
        if not np.isfinite(predictions).all():
            raise ValueError(f"{type(self.learner).__name__} predicted a value that is not finite")
        return predictions

    def learn(self, inputs: Floats, arms: Integers, targets: Floats, sample_weights: Floats) -> None:
        """Train on the rows whose ``sample_weights`` are positive, in minibatches."""
        matrix = self._build_input_matrix(inputs, arms)
        if not sample_weights.all():
            matrix, targets = matrix[sample_weights > 0], targets[sample_weights > 0]
        for start in range(0, len(matrix), self.minibatch_size):
            minibatch = slice(start, start + self.minibatch_size)
            self.learner.learn(matrix[minibatch], targets[minibatch].astype(np.float64))

    def cross_fit(self, inputs: Floats, arms: Integers, targets: Floats, sample_weights: Floats) -> Floats:
        """Train on all rows, and return out-of-fold predictions by arm and row."""
        folds = np.random.default_rng(self.task.seed).permutation(len(arms)) % _FOLD_COUNT
        predictions = np.empty((self.task.arm_columns + 1, len(arms)))
        for fold in range(_FOLD_COUNT):
            fold_learner = deepcopy(self)
            fold_learner.learn(inputs, arms, targets, sample_weights * (folds != fold))
            predictions[:, folds == fold] = fold_learner.predict(inputs[:, folds == fold])
        self.learn(inputs, arms, targets, sample_weights)
        return predictions

    def _build_input_matrix(self, inputs: Floats, arms: Integers) -> Floats:
        """Return the input matrix that ``Task`` describes. Features added after ``start`` are dropped."""
        task = self.task
        matrix = np.empty((inputs.shape[1], task.width))
        matrix[:, : task.covariates] = inputs[: task.covariates].T
        self._get_arm_columns(matrix)[:] = arms[:, None] == np.arange(1, task.arm_columns + 1)
        matrix[:, task.covariates + task.arm_columns :] = inputs[
            task.covariates : task.width - task.arm_columns
        ].T
        return matrix

    def _get_arm_columns(self, matrix: Floats) -> Floats:
        return matrix[:, self.task.covariates : self.task.covariates + self.task.arm_columns]
