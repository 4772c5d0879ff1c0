"""The interface between the one-step estimator and the quantity that it estimates."""

from typing import NamedTuple, Protocol

from estimators.arrays import Booleans, Floats
from estimators.batch import Block
from estimators.inference.effect import Effect
from estimators.nuisance.predictions import NuisancePredictions


class OutcomeRows(NamedTuple):
    """One outcome of a block, prepared for summation.

    Attributes:
        outcome_index: The outcome's column.
        center: The value that has been subtracted from the outcome.
        values: The centered outcome, and 0 where it is missing; shape (rows,).
        is_observed: Which rows have the outcome; shape (rows,).
        weights: The inverse probability of receiving the arm and having the outcome; shape (arms, rows).
            It is 0 for the other arms, and where the outcome is missing.
        group_indicators: 1 for the rows that are scored in each group; shape (groups, rows).
    """

    outcome_index: int
    center: float
    values: Floats
    is_observed: Booleans
    weights: Floats
    group_indicators: Floats


class Estimand(Protocol):
    """A target parameter: its score, the mergeable sums of that score, and the inference from those sums."""

    def compute_scores(self, block: Block, predictions: NuisancePredictions) -> Floats:
        """Return the scores of ``block``, shape (outcomes, arms, rows), with NaN for an unscored row."""

    def add_score_sums(
        self, sums: Floats, score_gradient: Floats, rows: OutcomeRows, predictions: NuisancePredictions
    ) -> None:
        """Add the scores of ``rows`` to one outcome's statistics, in place.

        Args:
            sums: Shape (groups, ``Sum``, arms). The sums of outcomes and weights are the caller's to add.
            score_gradient: Shape (groups, arms, terms); see ``SufficientStatistics``.
            rows: The outcome's values and weights.
            predictions: The nuisance models' predictions for the same block.
        """

    def estimate_effect(
        self, sums: Floats, centers: Floats, arm: int, *, is_binary: bool, alpha: float
    ) -> Effect:
        """Return the effect of ``arm`` against control on one outcome, in one group.

        Args:
            sums: Shape (partitions, ``Sum``, arms).
            centers: The value from which each partition measures the outcome.
            arm: The treatment arm's index.
            is_binary: Whether the outcome is 0 or 1.
            alpha: The error rate of the intervals.
        """
