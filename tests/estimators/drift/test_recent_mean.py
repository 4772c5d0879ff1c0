import numpy as np
import pytest

from estimators.drift.partition_progress import PartitionProgress
from estimators.drift.recent_mean import compute_weighted_means
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.statistics import weights


def compute_recent_mean(values, weight):
    snapshots = {0: PyramidalSnapshots.create_empty(np.zeros(1), step_size=100).append_rows(values[None])}
    return compute_weighted_means(
        snapshots, PartitionProgress().record_progress({0: len(values)}, [0], [0]), weight
    )[0]


@pytest.mark.parametrize(
    "weight",
    [
        weights.EqualWeight(),
        weights.ExponentialWeight(lookback=10_000),
        weights.LearningRate(0.7),
        weights.LearningRate2(),
        weights.HarmonicWeight(),
        weights.McclainWeight(0.001),
    ],
)
def test_mean_and_effective_row_count_match_per_row_weights(weight):
    values = np.linspace(0, 1, 50_000) ** 2
    step_sizes = weight(np.arange(1.0, len(values) + 1))
    row_weights = step_sizes * np.append(np.cumprod(1 - step_sizes[:0:-1])[::-1], 1)
    row_weights /= row_weights.sum()
    actual = compute_recent_mean(values, weight)
    assert actual.mean == pytest.approx(row_weights @ values, abs=0.01)
    assert actual.effective_row_count == pytest.approx(1 / (row_weights @ row_weights), rel=0.05)


def test_exponential_mean_has_no_bias_toward_zero():
    assert compute_recent_mean(
        np.full(300, 10.0), weights.ExponentialWeight(lookback=10_000)
    ).mean == pytest.approx(10)


def test_series_without_values_has_no_mean():
    assert compute_recent_mean(np.full(300, np.nan), weights.EqualWeight()) is None
