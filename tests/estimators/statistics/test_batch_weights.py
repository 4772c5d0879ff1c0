import numpy as np
import pytest

from estimators.statistics import weights
from estimators.statistics.batch_weights import MAX_BATCH_SIZE, compute_batch_weights


@pytest.mark.parametrize("previous_count", [MAX_BATCH_SIZE, 100_001, 10**7, 10**11])
@pytest.mark.parametrize(
    "weight",
    [
        weights.LearningRate(0.6),
        weights.LearningRate(1),
        weights.LearningRate2(50),
        weights.HarmonicWeight(32),
        weights.McclainWeight(0.0009),
        weights.McclainWeight(0.00002),
    ],
    ids=repr,
)
def test_interpolated_weights_match_extended_precision(weight, previous_count):
    steps = weight(np.arange(previous_count + 1.0, previous_count + MAX_BATCH_SIZE + 1)).astype(np.longdouble)
    log_decays = np.log1p(-steps)
    expected = steps * np.exp(np.cumsum(log_decays[::-1])[::-1] - log_decays)
    batch = compute_batch_weights(weight, previous_count, MAX_BATCH_SIZE)
    np.testing.assert_allclose(batch.weights, expected.astype(float), rtol=1e-12)
    assert batch.decay == pytest.approx(float(np.exp(log_decays.sum())), rel=1e-12)
