import numpy as np
import pytest

from estimators.quality.duplicate_units import UnitSketch


def generate_hashes(count, seed=0):
    return np.random.default_rng(seed).integers(1, 2**64, count, np.uint64)


def test_sketch_is_independent_of_order_and_grouping():
    hashes = np.random.default_rng(1).choice(generate_hashes(5000), 9000)
    one_pass = UnitSketch()
    for batch in np.array_split(hashes, 40):
        one_pass = one_pass.add_hashes(batch)
    merged = UnitSketch.merge(UnitSketch().add_hashes(hashes[start::7]) for start in range(7))
    assert merged.to_state() == one_pass.to_state() == UnitSketch().add_hashes(hashes[::-1]).to_state()


@pytest.mark.parametrize("seed", range(10))
def test_distinct_units_have_no_duplicates(seed):
    sketch = UnitSketch().add_hashes(generate_hashes(20_000, seed))
    assert (sketch.duplicate_fraction, sketch.rows_per_unit) == (0, pytest.approx(1, abs=0.35))


def test_duplicate_fraction_is_estimated():
    hashes = generate_hashes(50_000)
    assert UnitSketch().add_hashes(hashes).add_hashes(hashes[:10_000]).duplicate_fraction == pytest.approx(
        0.2, abs=0.06
    )


def test_heavy_hitter_outside_the_sample_raises_rows_per_unit():
    sketch = UnitSketch().add_hashes(generate_hashes(99_000)).add_hashes(np.full(1000, 2**63 + 5, np.uint64))
    assert (sketch.duplicate_fraction, sketch.rows_per_unit) == (0, pytest.approx(11, rel=0.1))
