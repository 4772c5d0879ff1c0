import numpy as np
from scipy import stats

from consumer.decoding.unit_hashing import hash_unit_ids


def test_a_hash_does_not_depend_on_its_batch():
    ids = [7, "7", 7.0, "user-é", None, 2**70, "x" * 128, "x" * 5000]
    assert hash_unit_ids(ids).tolist() == [hash_unit_ids([unit_id]).item() for unit_id in ids]


def test_consecutive_ids_get_distinct_and_uniform_hashes():
    hashes = hash_unit_ids([f"user-{number}" for number in range(200_000)])
    assert len(np.unique(hashes)) == len(hashes)
    for byte in (hashes >> 56, hashes & 255):
        assert stats.chisquare(np.bincount(byte.astype(int))).pvalue > 1e-4


def test_an_id_may_be_an_object_of_any_depth():
    deeply_nested = []
    for _ in range(5000):
        deeply_nested = [deeply_nested]
    ids = [{"$oid": f"{'0' * 40}{middle}{'0' * 40}"} for middle in "aab"]
    first, duplicate, other, nested = hash_unit_ids([*ids, deeply_nested]).tolist()
    assert first == duplicate
    assert len({first, other, nested, 0}) == 4
