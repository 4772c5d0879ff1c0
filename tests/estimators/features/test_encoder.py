import numpy as np
import pytest

from estimators.features.encoder import MAX_LEVELS, Encoder


@pytest.fixture
def normal_column():
    return np.random.default_rng(0).normal(50, 10, (1000, 1))


def test_an_outlier_changes_only_its_row(normal_column):
    corrupted_column = normal_column.copy()
    corrupted_column[3] = 1e300
    expected_inputs = Encoder(normal_column, []).encode(normal_column)[0]
    inputs = Encoder(corrupted_column, []).encode(corrupted_column)[0]
    assert inputs[3] == 0
    assert np.delete(inputs, 3) == pytest.approx(np.delete(expected_inputs, 3), abs=0.15)


def test_a_sparse_indicator_keeps_a_unit_scale():
    indicator = (np.arange(1000) % 250 == 0)[:, None] * 40.0
    assert Encoder(indicator, []).encode(indicator)[0] == pytest.approx(indicator[:, 0] / 40)


def test_a_missing_value_is_imputed_and_gets_an_indicator(normal_column):
    encoder, is_missing = Encoder(normal_column, []), np.arange(1000) % 10 == 0
    normal_column[is_missing] = np.nan
    (values, indicators), new_indices = encoder.grow_and_encode(normal_column)
    assert new_indices.tolist() == [1]
    assert not values[is_missing].any()
    assert np.array_equal(indicators, is_missing)


def compute_r_squared(inputs, values):
    """Return the fraction of the variance of ``values`` that a ridge regression on ``inputs`` explains."""
    design, centered_values = inputs - inputs.mean(axis=1, keepdims=True), values - values.mean()
    fitted_values = (
        np.linalg.solve(design @ design.T + np.eye(len(design)), design @ centered_values) @ design
    )
    return 1 - np.var(centered_values - fitted_values) / np.var(centered_values)


@pytest.mark.parametrize("initial_value", [50.0, 1e6, np.nan])
def test_an_initially_constant_covariate_gets_inputs_that_were_zero_before(normal_column, initial_value):
    constant = np.full((1000, 1), initial_value)
    encoder = Encoder(constant, [])
    inputs, new_indices = encoder.grow_and_encode(normal_column)
    assert compute_r_squared(inputs[new_indices], normal_column[:, 0]) > 0.99
    assert not encoder.encode(constant)[new_indices].any()


def test_every_initially_missing_column_is_encoded():
    covariates = np.random.default_rng(1).normal(size=(1000, 300))
    inputs, _ = (encoder := Encoder(covariates * np.nan, [])).grow_and_encode(covariates)
    assert (
        compute_r_squared(inputs[300:][np.array(encoder.get_source_columns()) == 299], covariates[:, 299])
        > 0.99
    )


def test_a_shifted_covariate_is_still_encoded(normal_column):
    inputs, new_indices = Encoder(normal_column, []).grow_and_encode(normal_column + 1e5)
    assert compute_r_squared(inputs[new_indices], normal_column[:, 0]) > 0.99


def test_rare_large_values_and_rare_levels_get_an_indicator_once_they_recur(normal_column):
    rows = np.c_[normal_column, np.zeros(1000)]
    encoder, is_rare = Encoder(rows, [1]), np.arange(1000) == 7
    rows[is_rare] = 1e6
    for _ in range(5):
        inputs, _ = encoder.grow_and_encode(rows)
    assert sum(np.array_equal(feature, is_rare) for feature in inputs) == 2


def test_a_new_level_has_no_indicator_until_it_recurs():
    encoder = Encoder(np.tile([[1.0], [np.nan]], (50, 1)), [0])
    assert encoder.encode(np.array([[1.0], [np.nan], [9.0]])).sum(axis=0).tolist() == [1, 1, 0]
    inputs, new_indices = encoder.grow_and_encode(np.full((5, 1), 9.0))
    assert inputs[new_indices].tolist() == [[1] * 5]


def test_the_number_of_levels_is_bounded():
    encoder = Encoder(np.zeros((100, 1)), [0])
    for start in range(0, 3000, 300):
        encoder.grow_and_encode(np.repeat(np.arange(start, start + 300.0), 5)[:, None])
    assert MAX_LEVELS < encoder.width < MAX_LEVELS + 10
