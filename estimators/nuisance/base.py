"""The interface between the one-step estimator and its nuisance models."""

from typing import Protocol

from estimators.arrays import Floats
from estimators.batch import Block
from estimators.learners.candidate_metrics import CandidateMetrics
from estimators.nuisance.config import NuisanceConfig
from estimators.nuisance.predictions import NuisancePredictions


class NuisanceModels(Protocol):
    """The propensity and outcome models of one partition. An implementation must be ``Storable``."""

    @property
    def is_order_free(self) -> bool:
        """Whether the re-scored estimate is independent of the order of the rows."""

    def predict_and_update(self, config: NuisanceConfig, block: Block) -> NuisancePredictions:
        """Return the predictions for ``block``, made before training on it, and then train on it."""

    def preview_block(self, block: Block) -> tuple[NuisancePredictions, NuisanceModels]:
        """Return the predictions for the unfinished ``block``, and the models to re-score with after it.

        These models stay unchanged.
        """

    def rescore_sums(self, sums: Floats, score_gradient: Floats) -> None:
        """Write into ``sums`` what scoring all past rows with the current models would change.

        Both arrays are laid out as in ``SufficientStatistics``. Models that do not re-score write nothing.
        """

    def get_candidate_metrics(self) -> list[CandidateMetrics]:
        """Return the losses and weights of the candidates of each super learner, if there are any."""
