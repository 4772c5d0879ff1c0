import numpy as np
import pytest

from estimators.drift.snapshots import PyramidalSnapshots


def compute_expected_totals(values):
    return [(~np.isnan(values)).sum(axis=1), np.nansum(values, axis=1), np.nansum(values**2, axis=1)]


@pytest.mark.parametrize("seed", range(5))
def test_snapshot_totals_equal_the_totals_of_the_preceding_rows(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((3, 5037)) < 0.1, np.nan, rng.normal(size=(3, 5037)))
    snapshots = PyramidalSnapshots.create_empty(np.zeros(3), step_size=10)
    for block in np.split(values, 10 * np.unique(rng.integers(1, 500, 20)), axis=1):
        snapshots = snapshots.append_rows(block)
    assert snapshots.row_count == 5037
    for row_count, totals in zip(snapshots.snapshot_rows, snapshots.totals, strict=True):
        np.testing.assert_allclose(totals, compute_expected_totals(values[:, :row_count]), atol=1e-9)


def test_snapshot_count_and_age_ratio_are_bounded_at_a_billion_rows():
    snapshots = PyramidalSnapshots.create_empty(np.zeros(1), step_size=10_000)
    for _ in range(100):
        snapshots = snapshots.append_step_sums(np.ones((1001, 3, 1)), 1001 * 10_000)
    ages = snapshots.row_count - snapshots.snapshot_rows[1:-5]
    assert len(snapshots.snapshot_rows) < 55
    assert (ages[:-1] / ages[1:]).max() < 1.5


def test_missingness_snapshots_count_the_missing_values():
    snapshots = PyramidalSnapshots.create_empty(np.zeros(1), step_size=2).append_rows(
        np.array([[5, np.nan, np.nan, 7, 8]])
    )
    assert snapshots.compute_missingness().totals[-1, :, 0].tolist() == [5, 2, 2]
