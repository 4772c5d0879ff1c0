"""The super learner's meta-learner: out-of-sample losses, and the convex weights that minimise them."""

import numpy as np
import scipy

from estimators.arrays import Floats
from estimators.learners.link import apply_inverse_link, compute_loss, compute_variance_function
from estimators.learners.training_batch import TrainingBatch
from estimators.serialization.storable import Storable


class MetaLearner(Storable):
    """Sufficient statistics of the candidates' out-of-sample errors.

    A row's weight is proportional to the square of its position in the stream, so a complex candidate
    that overfits the first rows can still dominate later.
    """

    def __init__(self, candidate_count: int, binary: bool) -> None:
        self.binary = binary
        self.row_count = 0.0
        self.total_weight = 0.0
        self.losses = np.zeros(candidate_count)
        self.error_products = np.zeros((candidate_count, candidate_count))
        self.ensemble_weights: Floats = np.full(candidate_count, 1 / candidate_count)

    def record_losses(self, linear_predictors: Floats, batch: TrainingBatch) -> None:
        """Add the losses of ``linear_predictors``, by candidate and row, on ``batch``."""
        row_count = float(batch.sample_weights.sum())
        if not row_count:
            return
        linear_predictors = linear_predictors + batch.offset
        losses = compute_loss(linear_predictors, batch.targets, self.binary) @ batch.sample_weights
        # Approximate a combination's loss to second order around the current best prediction.
        expansion_point = (
            self.ensemble_weights.astype(np.float32) @ linear_predictors
            if self.row_count
            else linear_predictors[losses.argmin()]
        )
        mean = apply_inverse_link(expansion_point, self.binary)
        curvature = compute_variance_function(mean, self.binary)
        errors = linear_predictors - expansion_point - (batch.targets - mean).astype(np.float64) / curvature
        errors *= np.sqrt(curvature * batch.sample_weights)
        decay_factor = (self.row_count / (self.row_count + row_count)) ** 2
        self.row_count += row_count
        self.total_weight = decay_factor * self.total_weight + row_count
        self.losses = decay_factor * self.losses + losses
        self.error_products = decay_factor * self.error_products + errors @ errors.T

    def fit_weights(self) -> None:
        """Set ``ensemble_weights`` to the convex combination with the lowest recorded loss."""
        min_squared_error = self.error_products.diagonal().min()
        if not min_squared_error > 0:
            return
        candidate_count = len(self.ensemble_weights)
        # The ridge gives identical candidates equal weights, and is otherwise negligible.
        ridge = np.diag(self.error_products.diagonal()) * max(1e-3 / self.total_weight, 1e-12)
        cholesky_factor = np.linalg.cholesky((self.error_products + ridge) / min_squared_error).T
        # Minimising |Rx|² + (Σx − 1)² over x ≥ 0 gives a multiple of the minimiser on the simplex.
        unnormalised_weights, _ = scipy.optimize.nnls(
            np.vstack([cholesky_factor, np.ones(candidate_count)]), np.eye(candidate_count + 1)[-1]
        )
        self.ensemble_weights = unnormalised_weights / unnormalised_weights.sum()
