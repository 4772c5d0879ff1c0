"""The training data of one model for one batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.learners.link import apply_inverse_link


def take_by_arm(values_by_arm: Floats, arms: Integers) -> Floats:
    """Return ``values_by_arm[arms[i], i]`` for each row ``i``."""
    return values_by_arm.take(arms * len(arms) + np.arange(len(arms)))


@dataclass(frozen=True)
class TrainingBatch:
    """A batch of rows for one target. The last axis of every array is the row.

    ``sample_weights`` is 0 where the target is missing, else 1 or the row's weight in a subsample.
    ``offset`` is a fixed part of the linear predictor. For a propensity model, ``arms`` is all 0.
    """

    inputs: Floats
    terms: Floats
    arms: Integers
    targets: Floats
    sample_weights: Floats
    offset: Floats

    def __getitem__(self, row_slice: slice) -> Self:
        return type(self)(*(array[..., row_slice] for array in vars(self).values()))

    def select_received_arm(self, values_by_arm: Floats) -> Floats:
        """Return each row's entry of ``values_by_arm`` for the arm that the row received."""
        return values_by_arm[0] if len(values_by_arm) == 1 else take_by_arm(values_by_arm, self.arms)

    def compute_residuals(self, linear_predictor: Floats, binary: bool) -> Floats:
        """Return the weighted residuals of ``linear_predictor`` plus the offset."""
        return (
            self.targets - apply_inverse_link(linear_predictor + self.offset, binary)
        ) * self.sample_weights
