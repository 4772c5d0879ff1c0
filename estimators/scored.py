"""Rows with their doubly robust scores, for drift monitoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from estimators.arrays import Floats, Integers


@dataclass(frozen=True)
class Scored:
    """Consecutive rows, each scored by models that had not trained on it.

    Attributes:
        covariates, treatment, outcomes, segments: The input rows.
        scores: Shape (outcomes, arms, rows). A score's expectation is the mean outcome under its arm. It is
            NaN for a row with a propensity of 1, or that lacks an outcome which no model can predict yet.
        weights: The inverse propensity of the arm that each row received.
    """

    covariates: Floats
    treatment: Integers
    outcomes: Floats
    segments: Floats
    scores: Floats
    weights: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        arrays = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        return cls(
            *(np.concatenate(values, axis=-1 if name == "scores" else 0) for name, values in arrays.items())
        )
