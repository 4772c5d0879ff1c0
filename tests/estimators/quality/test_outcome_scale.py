"""A change of unit is detected, and an order by value is not mistaken for one."""

import numpy as np

from estimators.quality.outcome_scale import OutcomeScale


def test_a_change_of_unit_shifts_every_later_chunk():
    values = np.random.default_rng(0).lognormal(size=800)
    scale = (
        OutcomeScale().add_values(values[:390]).add_values(values[390:400]).add_values(values[400:] * 1000)
    )
    assert (scale.chunk_count, scale.shifted_count, scale.is_shifted_now) == (20, 10, True)


def test_sorted_values_that_cross_zero_are_not_a_change_of_unit():
    scale = OutcomeScale().add_values(np.linspace(-4.5, 3994.5, 4000))
    assert (scale.shifted_count, scale.is_shifted_now) == (0, False)
