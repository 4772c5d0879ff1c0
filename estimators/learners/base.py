"""The interface between the one-step estimator and a propensity or outcome learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from estimators.arrays import Floats
from estimators.serialization.storable import Storable


@dataclass(frozen=True)
class Task(Storable):
    """The shape and encoding of a learner's inputs and target.

    The input columns are, in order: the covariates, standardised and with missing values imputed; one
    indicator for each arm except control; then indicators for missing values and for category levels.
    The column of a categorical covariate is always 0.

    Attributes:
        width: The total number of input columns.
        binary: Whether the target is 0 or 1. Any other target is standardised.
        covariates: The number of covariate columns.
        arm_columns: The number of arm indicators; 0 for a propensity model.
        seed: The seed for all of the learner's randomness.
        sources: For each column after the arm indicators, the index of its covariate. For a segment's
            indicators the index is ``covariates`` or more.
        centers, gains: A covariate's input is ``(raw value - center) * gain``. If ``None``, it is raw.
    """

    width: int
    binary: bool
    covariates: int
    arm_columns: int = 0
    seed: int = 0
    sources: tuple[int, ...] = ()
    centers: Floats | None = None
    gains: Floats | None = None


class Learner(Storable, ABC):
    """An online regression model. The estimator copies it for each target and calls ``start`` on the copy.

    All state must be in attributes that ``Storable`` supports, and randomness must come from ``task.seed``.
    """

    @abstractmethod
    def start(self, task: Task) -> None:
        """Initialise an untrained model for ``task``."""

    @abstractmethod
    def predict(self, inputs: Floats) -> Floats:
        """Return the expected target (a probability if binary) of each row, also before any training."""

    @abstractmethod
    def learn(self, inputs: Floats, targets: Floats) -> None:
        """Train on one minibatch: ``inputs`` of shape (rows, ``task.width``) and one target per row."""
