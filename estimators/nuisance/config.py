"""The settings from which an estimator builds its models."""

from dataclasses import dataclass

import numpy as np

from estimators.batch import Block
from estimators.learners.base import Learner
from estimators.learners.newton import Newton
from estimators.learners.super_learner import SuperLearner
from estimators.serialization.storable import Storable


@dataclass(frozen=True)
class NuisanceConfig(Storable):
    """The model settings of ``OneStep``. ``binary`` says, for each outcome, whether it is binary."""

    binary: tuple[bool, ...]
    arm_count: int
    categorical: tuple[int, ...]
    minibatch_size: int
    propensity_learner: Learner | SuperLearner
    outcome_learner: Learner | SuperLearner
    seed: int

    def get_super_learners(self) -> list[SuperLearner]:
        """Return the propensity's library and the outcome's. A single learner is a library of one."""
        learners = self.propensity_learner, self.outcome_learner
        return [
            learner if isinstance(learner, SuperLearner) else SuperLearner([learner]) for learner in learners
        ]

    def can_rescore(self) -> bool:
        """Return whether any outcome candidate can re-score past rows."""
        return any(isinstance(candidate, Newton) for candidate in self.get_super_learners()[1].candidates)

    def is_order_free(self, block: Block) -> bool:
        """Return whether the estimate can be made independent of the order of rows.

        That needs a given propensity, and outcome candidates that are all re-scored.
        """
        candidates = self.get_super_learners()[1].candidates
        return bool(block.propensity.size) and all(isinstance(candidate, Newton) for candidate in candidates)

    def get_learned_arms(self, block: Block) -> range:
        """Return the arms that need a propensity model: none if ``block`` has a given propensity."""
        return range(1, 1 if block.propensity.size else self.arm_count)

    def get_adjusted_segments(self, block: Block) -> list[int]:
        """Return the segment columns of ``block`` that may confound, except copies of a categorical
        covariate.
        """
        # With a given propensity a segment cannot confound, but it can explain which outcomes are missing.
        if block.propensity.size and not np.isnan(block.outcomes).any():
            return []
        categories = block.covariates.T[list(self.categorical)]
        return [
            column
            for column, codes in enumerate(block.segments.T)
            if len(np.unique(codes)) == 1
            or not any(np.array_equal(codes, category, equal_nan=True) for category in categories)
        ]

    def derive_seed(self, model_index: int) -> int:
        """Return an independent seed for the model with ``model_index``."""
        return int(np.random.SeedSequence([self.seed, model_index]).generate_state(1)[0])
