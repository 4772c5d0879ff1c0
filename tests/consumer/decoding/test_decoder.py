import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.config import Settings
from consumer.decoding import Decoder
from tests.support.inputs import EXPERIMENT, RECORD, decode_records, encode_records, to_comparable

EXPERIMENTS = [
    EXPERIMENT | {"name": "plain"},
    EXPERIMENT | {"name": "wide", "numeric": ["z", "x", "p", "k"]},
    EXPERIMENT | {"name": "nested", "numeric": ["m.a", "m.b", "m.c", "m.d"], "where": {"z": 1}},
    EXPERIMENT | {"name": "filled", "outcomes": [{"field": "y", "type": "continuous", "missing": 7}]},
    EXPERIMENT | {"name": "first", "where": {"k": 1}},
    EXPERIMENT | {"name": "second", "where": {"k": ["a", 0]}},
    EXPERIMENT
    | {
        "name": "rich",
        "numeric": ["n.x", {"field": "w", "size": 2}],
        "categorical": ["x"],
        "segments": ["k"],
        "unit": "u",
        "propensity": "p",
        "outcomes": [{"field": "y", "type": "continuous"}, {"field": "z", "type": "binary", "missing": 0}],
    },
]
VALID_RECORD = RECORD | {"k": 1, "n": {"x": 3}, "w": [1, 2], "u": "id", "p": 0.5, "z": 1}
VALID_RECORD["m"] = {"d": 4, "c": 3, "b": 2, "a": 1}

scalars = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", "a", "control", "NA", "", "(2)", "\ud83d", 10**400]),
    st.floats(),
    st.integers(),
    st.text(max_size=4),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"x": inner})
)
records = st.dictionaries(
    st.sampled_from([*VALID_RECORD, "n.x", "m.a", "__op", "other"]), values, max_size=3
).map(lambda changes: json.dumps(VALID_RECORD | changes).encode())
corrupted_records = st.builds(
    lambda record, index, deleted_count, inserted: (
        record[:index] + inserted + record[index + deleted_count :]
    ),
    records,
    st.integers(0, 120),
    st.integers(0, 3),
    st.binary(max_size=3),
)
batches = st.lists(
    st.one_of(records, records, corrupted_records, st.binary(max_size=20), st.none()), max_size=8
)
hypothesis_settings = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def create_decoder(experiments):
    return Decoder(Settings.model_validate({"experiments": experiments}))


SHARED_DECODER = create_decoder(EXPERIMENTS)
SEPARATE_DECODERS = [create_decoder([experiment]) for experiment in EXPERIMENTS]


@hypothesis_settings
@given(batches)
def test_any_message_is_classified_once_and_accepted_rows_are_valid(batch):
    results = SHARED_DECODER.decode(batch)
    for decoded in results:
        accepted, rejected = decoded.index.tolist(), [reject.index for reject in decoded.rejects]
        assert accepted == sorted(set(accepted))
        assert rejected == sorted(set(rejected) - set(accepted))
        assert {*accepted, *rejected} <= set(range(len(batch)))
        rows = decoded.rows
        assert len(rows) == len(accepted)
        assert not (np.abs(np.hstack([rows.covariates, rows.outcomes])) > 1e30).any()
        assert all(reject.detail.encode() for reject in decoded.rejects)
    unfiltered = {*results[0].index, *(reject.index for reject in results[0].rejects)}
    assert all(b"__op" in batch[index] for index in set(range(len(batch))) - unfiltered)


@hypothesis_settings
@given(batches)
def test_a_result_is_independent_of_the_batch_and_of_other_experiments(batch):
    for decoded, separate_decoder in zip(SHARED_DECODER.decode(batch), SEPARATE_DECODERS, strict=True):
        for index, message in enumerate(batch):
            assert to_comparable(decoded.slice_records(index, index + 1)) == to_comparable(
                separate_decoder.decode([message])[0]
            )


@pytest.mark.parametrize("last_value", [4, None, "4"])
def test_columns_follow_the_configuration_and_not_the_message(last_value):
    records = [{"d": last_value, "arm": "new", "c": 3, "y": 0, "a": 1, "b": True}]
    decoded = decode_records(
        [{"payload": record} for record in records], numeric=list("abcd"), input={"envelope": "connect"}
    )
    np.testing.assert_array_equal(decoded.rows.covariates, [[1, 1, 3, np.nan if last_value is None else 4]])


def test_a_chunked_batch_keeps_its_order():
    records = [RECORD | {"w": [index] * 300} if index % 7 else None for index in range(600)]
    decoded = decode_records(records, numeric=[{"field": "w", "size": 300}])
    assert decoded.rows.covariates[:, -1].tolist() == decoded.index.tolist()
    assert [reject.index for reject in decoded.rejects] == list(range(0, 600, 7))


def test_labels_survive_cache_eviction():
    decoder = create_decoder([EXPERIMENT | {"segments": ["s"]}])
    texts = [[f"{batch}-{index}" for index in range(20_000)] for batch in range(4)]
    parts = [
        decoder.decode(encode_records(RECORD | {"s": text} for text in batch))[0].rows for batch in texts
    ]
    assert [[rows.labels[code] for code in rows.segments.ravel()] for rows in parts] == texts
    assert len(decoder.decode([])[0].rows.labels) < 50_000
