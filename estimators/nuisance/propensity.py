"""The models of the probability of each arm, and of observing an outcome."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.batch import Block
from estimators.learners.ensemble import Ensemble, EnsemblePrediction
from estimators.learners.link import LOGIT_BOUND, apply_inverse_link
from estimators.learners.training_batch import TrainingBatch
from estimators.nuisance.time_varying_intercept import fit_time_varying_intercept
from estimators.serialization.storable import Storable

# A propensity is clipped at a twentieth of its arm's local mean propensity, within these bounds.
_MIN_CLIP, _MAX_CLIP, _CLIP_RATIO = 1e-4, 0.01, 20
_LOCAL_ROWS = 100
_MIN_OBSERVATION_PROBABILITY = 0.02


def get_control_contrast_targets(treatment: Integers, arm: int) -> tuple[Floats, Floats]:
    """Return the indicator of ``arm``, and sample weights of 1 for the rows of ``arm`` and of control."""
    is_treated = treatment == arm
    return is_treated.astype(np.float32), (is_treated | (treatment == 0)).astype(np.float32)


def compute_propensity_scores(log_odds: Floats) -> Floats:
    """Return the probability of every arm, control first, from the arms' ``log_odds`` against control."""
    odds = np.ones((len(log_odds) + 1, log_odds.shape[1]), log_odds.dtype)
    np.exp(log_odds.clip(-LOGIT_BOUND, LOGIT_BOUND), out=odds[1:])
    return np.asarray(odds / odds.sum(axis=0))


def clip_propensity_scores(probabilities: Floats) -> tuple[Floats, Floats | None]:
    """Return ``probabilities``, shape (arms, rows), clipped from below, and any clipping's indicators."""
    if probabilities.min() >= _MAX_CLIP:
        return probabilities, None
    starts = np.arange(0, probabilities.shape[1], _LOCAL_ROWS)
    lengths = np.diff(starts, append=probabilities.shape[1])
    local_means = np.add.reduceat(probabilities, starts, axis=1) / lengths
    lower_bounds = (local_means / _CLIP_RATIO).clip(_MIN_CLIP, _MAX_CLIP).repeat(lengths, axis=1)
    return np.maximum(probabilities, lower_bounds), (probabilities < lower_bounds).astype(np.float32)


class SelectionModel(Storable, ABC):
    """The log odds of a binary target: an ensemble on the covariates, plus a time-varying intercept."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.shift = 0.0

    def fit_initial_batch(self, inputs: Floats, terms: Floats, block: Block) -> Floats:
        """Fit the model on ``block``, and return the leave-one-out log odds of its rows."""
        batch = self._create_training_batch(inputs, terms, block, np.zeros((1, len(block)), np.float32))
        # The mean offset belongs in the intercept, where every candidate can learn it.
        log_odds = self.ensemble.fit_initial_batch(
            replace(batch, offset=batch.offset - batch.offset.mean())
        ).linear_predictor
        batch = self._create_training_batch(inputs, terms, block, log_odds)
        self.shift = float(batch.offset[-1])
        return np.asarray(batch.select_received_arm(log_odds) + batch.offset)

    def predict(
        self, inputs: Floats, terms: Floats, block: Block
    ) -> tuple[Floats, TrainingBatch, EnsemblePrediction]:
        """Return the log odds for ``block``, its training batch and the ensemble's prediction."""
        prediction = self.ensemble.predict(inputs, terms)
        batch = self._create_training_batch(inputs, terms, block, prediction.linear_predictor)
        return (
            batch.select_received_arm(prediction.linear_predictor) + batch.offset,
            batch,
            prediction,
        )

    def predict_and_update(self, inputs: Floats, terms: Floats, block: Block) -> Floats:
        """Return the log odds of the rows of ``block``, and then train on them."""
        log_odds, batch, prediction = self.predict(inputs, terms, block)
        self.shift = float(batch.offset[-1])
        # Only the current selection mechanism matters, whereas an outcome model re-scores all past rows.
        self.ensemble.fit_batch(batch, prediction, allow_reset=True)
        return log_odds

    @abstractmethod
    def _get_targets(self, block: Block) -> tuple[Integers, Floats, Floats]:
        """Return each row's arm as an input of the ensemble, its binary target, and its sample weight."""

    def _create_training_batch(
        self, inputs: Floats, terms: Floats, block: Block, log_odds: Floats
    ) -> TrainingBatch:
        arms, targets, sample_weights = self._get_targets(block)
        batch = TrainingBatch(inputs, terms, arms, targets, sample_weights, targets)
        return replace(
            batch,
            offset=fit_time_varying_intercept(
                batch.select_received_arm(log_odds), targets, sample_weights, self.shift
            ),
        )


class PropensityModel(SelectionModel):
    """The log odds of ``arm`` against control."""

    def __init__(self, arm: int, ensemble: Ensemble) -> None:
        self.arm = arm
        super().__init__(ensemble)

    def compute_residuals(self, log_odds: Floats, treatment: Integers) -> Floats:
        """Return the indicator of ``arm`` less its probability, and 0 in other treatment arms."""
        is_treated, sample_weights = get_control_contrast_targets(treatment, self.arm)
        return (is_treated - apply_inverse_link(log_odds, binary=True)) * sample_weights

    def _get_targets(self, block: Block) -> tuple[Integers, Floats, Floats]:
        return np.zeros_like(block.treatment), *get_control_contrast_targets(block.treatment, self.arm)


class ObservationModel(SelectionModel):
    """The log odds that a row has the outcome with index ``outcome``, given its arm and covariates."""

    def __init__(self, outcome: int, ensemble: Ensemble) -> None:
        self.outcome = outcome
        super().__init__(ensemble)

    def _get_targets(self, block: Block) -> tuple[Integers, Floats, Floats]:
        is_observed = ~np.isnan(block.outcomes[:, self.outcome])
        return block.treatment, is_observed.astype(np.float32), np.ones(len(block), np.float32)


def compute_observation_weights(log_odds: Floats) -> Floats:
    """Return the inverse of the probability of being observed, from an ``ObservationModel``'s log odds."""
    return 1 / np.maximum(apply_inverse_link(log_odds, binary=True), _MIN_OBSERVATION_PROBABILITY).astype(
        np.float64
    )
