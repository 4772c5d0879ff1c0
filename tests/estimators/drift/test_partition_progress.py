import numpy as np

from estimators.drift.partition_progress import PartitionProgress


def test_recent_windows_exclude_an_idle_partition():
    progress = PartitionProgress()
    for row_count in range(1000, 100_001, 1000):
        splits = progress.record_progress({0: min(row_count, 20_000), 1: row_count}, [row_count], [0])
    is_recent = splits.row_counts[1] > 30_000
    assert is_recent.sum() > 20
    assert (splits.row_counts[0][is_recent] == 20_000).all()
    np.testing.assert_allclose(splits.positions[is_recent, 0], splits.row_counts[1][is_recent])


def test_late_partition_is_assumed_to_have_advanced_proportionally():
    progress = PartitionProgress()
    progress.record_progress({0: 5000}, [1], [0])
    splits = progress.record_progress({0: 6000, 1: 12_000}, [2], [0])
    np.testing.assert_allclose(splits.row_counts[1], 2 * splits.row_counts[0])
