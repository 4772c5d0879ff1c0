import numpy as np
import pytest

from estimators.drift.change_point import compute_contrasts


def compute_totals(values):
    return np.array([[len(values)], [values.sum()], [values @ values]])


def compute_partition_contrasts(partitions):
    split_totals = np.array(
        [[compute_totals(before), compute_totals(np.append(before, after))] for before, after in partitions]
    )
    return compute_contrasts(np.zeros((len(partitions), 3, 1)), split_totals, np.zeros((len(partitions), 1)))


def test_shift_matches_regression_with_partition_fixed_effects():
    rng = np.random.default_rng(0)
    sizes = [(500, 20), (30, 300), (100, 0)]
    partitions = [
        (rng.normal(5 * partition, 1, count_before), rng.normal(5 * partition + 1, 1, count_after))
        for partition, (count_before, count_after) in enumerate(sizes)
    ]
    design = [
        [*np.eye(3)[partition], side]
        for partition, size in enumerate(sizes)
        for side in (0, 1)
        for _ in range(size[side])
    ]
    design, values = np.array(design), np.concatenate([np.append(*sides) for sides in partitions])
    actual = compute_partition_contrasts(partitions)
    assert actual.shift[0, 0] == pytest.approx(np.linalg.lstsq(design, values)[0][-1])
    assert actual.effective_row_count[0, 0] == pytest.approx(1 / np.linalg.inv(design.T @ design)[-1, -1])


@pytest.mark.parametrize("after", [[1e6], [1e6, *[0] * 99]])
def test_single_outlier_is_not_significant(after):
    before = np.random.default_rng(0).normal(size=100_000)
    assert not compute_partition_contrasts([(before, np.array(after))]).find_significant_shifts(5e-8).any()


def test_shift_between_two_constants_is_significant():
    assert (
        compute_partition_contrasts([(np.zeros(1000), np.full(100, 1e-9))])
        .find_significant_shifts(5e-8)
        .any()
    )
