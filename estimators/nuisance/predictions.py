"""The nuisance models' predictions for a block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from estimators.arrays import Booleans, Floats, multiply_matrices
from estimators.nuisance.strata import Strata
from estimators.quality.covariate_integrity import CovariateBlock

# Only benchmarks/chapter/data_set.py still imports this name from here.


@dataclass(frozen=True)
class Linearization:
    """The first-order dependence of the predicted outcomes on the Newton coefficients, for re-scoring.

    Attributes:
        terms: Shape (terms, rows).
        slopes: For each outcome, the derivative of the prediction by the linear predictor; shape (arms,
            rows).
        linear_predictors: For each outcome, the Newton candidates' linear predictor; shape (arms, rows).
        strata: The stratifications whose offsets were added to the predictions, in that order.
    """

    terms: Floats
    slopes: list[Floats]
    linear_predictors: list[Floats]
    strata: list[Strata]

    def compute_score_gradient(
        self, outcome: int, score_derivatives: Floats, group_indicators: Floats, is_observed: Booleans
    ) -> tuple[Floats, Floats]:
        """Return the gradient of the sum of scores of ``outcome`` with respect to the coefficients.

        Args:
            outcome: The outcome's index.
            score_derivatives: The derivative of each score by its predicted outcome; shape (arms, rows).
            group_indicators: 1 for the scored rows of each group; shape (groups, rows).
            is_observed: Which rows have the outcome.

        Returns:
            The gradient, of shape (groups, arms, terms), and its product with the coefficients that made the
                predictions, of shape (groups, arms).
        """
        group_indicators = group_indicators.astype(np.float32)
        derivatives = group_indicators[:, None] * score_derivatives
        # The stratum offsets have already removed each stratum's mean, whatever the coefficients are.
        observed_indicators = group_indicators[0] * is_observed
        for strata in reversed(self.strata):
            derivatives -= (
                strata.compute_leave_one_out_means(derivatives, observed_indicators) * observed_indicators
            )
        derivatives *= self.slopes[outcome]
        gradient = multiply_matrices(derivatives.reshape(-1, derivatives.shape[2]), self.terms.T).reshape(
            *derivatives.shape[:2], -1
        )
        return gradient, np.einsum("gar,ar->ga", derivatives, self.linear_predictors[outcome])


@dataclass(frozen=True)
class NuisancePredictions:
    """All that an estimand needs to score a block.

    Attributes:
        predicted_outcomes: Shape (outcomes, arms, rows).
        weights: The inverse propensity of the arm that each row received.
        baseline_shifts: For each outcome, the shift of its baseline in each row, or ``None`` if not
            significant.
        clipped: 1 where a learned propensity was clipped; shape (arms, rows).
        linearization: Set if the rows will be re-scored.
        unmodelled: The part of each residual that covariates without a term predict; shape (outcomes, rows).
        observation_weights: By outcome, the inverse probability of observing it, if that has a model.
        imputed_outcomes: The outcomes for which a row is scored even if it lacks the value.
        covariates: Set if the propensity is learned.
    """

    predicted_outcomes: Floats
    weights: Floats
    baseline_shifts: Sequence[Floats | None] = ()
    clipped: Floats | None = None
    linearization: Linearization | None = None
    unmodelled: Floats | None = None
    observation_weights: Mapping[int, Floats] = field(default_factory=dict)
    imputed_outcomes: Sequence[int] = ()
    covariates: CovariateBlock | None = None

    def compute_weights(self, outcome: int, is_observed: Booleans) -> Floats:
        """Return the inverse probability of each row's arm and of observing ``outcome``; 0 if missing."""
        return self.weights * self.observation_weights.get(outcome, 1.0) * is_observed
