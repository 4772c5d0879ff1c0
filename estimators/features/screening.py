"""Online screening of the inputs without a term, since a weak confounder is detectable only late."""

import numpy as np

from estimators.arrays import Floats, Integers, multiply_matrices
from estimators.serialization.storable import Storable

_MAX_INPUTS_PER_SELECTION = 16
_SUBSAMPLE_STRIDE = 7


class FeatureScreen(Storable):
    """Running cross-products of every input with the residuals of ``target_count`` models."""

    def __init__(self, target_count: int) -> None:
        self.cross_products = np.zeros((0, target_count))
        self.sums_of_squares = np.zeros(0)
        self.recent_cross_products = np.zeros((0, target_count))
        self.recent_variances = np.zeros((0, target_count))

    def update(self, inputs: Floats, residuals: Floats, active_inputs: Integers) -> Floats:
        """Add a batch. Return the leave-one-out prediction of ``residuals`` from the inactive inputs.

        ``active_inputs`` already have terms. Each other input gets a univariate fit, which is noisy but
        cheap and approximately unbiased.
        """
        if new_input_count := len(inputs) - len(self.sums_of_squares):
            for name, sums in vars(self).items():
                setattr(self, name, np.concatenate([sums, np.zeros((new_input_count, *sums.shape[1:]))]))
        residuals = residuals - residuals.mean(axis=1, keepdims=True)
        row_count, sample = inputs.shape[1], inputs[:, ::_SUBSAMPLE_STRIDE]
        products = multiply_matrices(residuals, inputs.T).T
        sums_of_squares = np.einsum("ij,ij->i", sample, sample) * (row_count / sample.shape[1]) + 1
        self.cross_products += products
        self.sums_of_squares += sums_of_squares
        self.recent_cross_products += products
        self.recent_variances += np.outer(
            sums_of_squares, np.square(residuals, dtype=np.float64).mean(axis=1)
        )
        precision = 1 / (self.sums_of_squares + sums_of_squares.sum() / row_count)
        precision[active_inputs] = 0
        slopes = (self.cross_products.T * precision).astype(np.float32)
        # With many inputs, every row's leverage is close to the mean.
        return np.asarray(
            multiply_matrices(slopes, inputs) - float(precision @ sums_of_squares / row_count) * residuals
        )

    def select_significant_features(self, active_inputs: Integers) -> Integers:
        """Return the inputs outside ``active_inputs`` that significantly predict a residual."""
        statistics = (np.square(self.recent_cross_products) / np.maximum(self.recent_variances, 1e-30)).max(
            axis=1
        )
        statistics[active_inputs] = 0
        # Above the usual 2 log p, because the test is repeated after every batch.
        significant_indices = np.flatnonzero(statistics > 2 * np.log(len(statistics)) + 6)
        if len(significant_indices):
            # The other inputs' statistics may be due to correlation with the selected ones.
            self.recent_cross_products[:] = self.recent_variances[:] = 0
        return significant_indices[
            np.argsort(-statistics[significant_indices], kind="stable")[:_MAX_INPUTS_PER_SELECTION]
        ]


class RareLevelResiduals(Storable):
    """Mean residuals of the levels without an indicator, hashed into a fixed number of buckets."""

    _HASH_BITS = 13

    def __init__(self, target_count: int) -> None:
        self.counts = np.zeros(2**self._HASH_BITS, np.float32)
        self.sums = np.zeros((target_count, 2**self._HASH_BITS), np.float32)

    def update(self, codes: Floats, rare_mask: Floats, residuals: Floats) -> Floats:
        """Add the rows of ``codes`` where ``rare_mask`` is 1. Return their leave-one-out bucket means."""
        bits = (codes + 0.0).view(np.uint64)
        buckets = ((bits ^ (bits >> 32)) * np.uint64(0x9E3779B97F4A7C15) >> (64 - self._HASH_BITS)).astype(
            np.int64
        )
        residuals = (residuals - (residuals @ rare_mask / rare_mask.sum())[:, None]) * rare_mask
        self.counts += np.bincount(buckets, rare_mask, len(self.counts))
        self.sums += np.array(
            [np.bincount(buckets, target_residuals, len(self.counts)) for target_residuals in residuals]
        )
        return np.asarray((self.sums[:, buckets] - residuals) / (self.counts[buckets] + 1) * rare_mask)
