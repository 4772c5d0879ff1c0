import json
import math

import pytest

from consumer.config.limits import MAX_MESSAGE_BYTES
from tests.support.inputs import RECORD, decode_records, get_rejection_reasons, to_comparable

VALID_MESSAGE = json.dumps(RECORD).encode()


@pytest.mark.parametrize(
    "message",
    [
        json.dumps(RECORD, indent=2).encode() + b"\r\n",
        b"\xef\xbb\xbf" + VALID_MESSAGE,
        dict(reversed(RECORD.items())),
        RECORD | {"extra": {"deep": [1, {"x": 9}]}, "note": "é"},
        RECORD | {"extra": math.nan},
        RECORD | {"extra": "half an emoji \ud83d"},
    ],
)
def test_equivalent_json_forms_decode_identically(message):
    assert to_comparable(decode_records([message])) == to_comparable(decode_records([VALID_MESSAGE]))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "tombstone"),
        (b"", "empty"),
        (b" \n", "empty"),
        (b"\xff\xfe", "not_utf8"),
        (VALID_MESSAGE[:-1] + b', "unused": "\xe9"}', "not_utf8"),
        (VALID_MESSAGE + VALID_MESSAGE, "malformed"),
        (VALID_MESSAGE + b"\n" + VALID_MESSAGE, "malformed"),
        (VALID_MESSAGE[:-3], "malformed"),
        (b"[" + VALID_MESSAGE + b"]", "malformed"),
        (b"null", "malformed"),
        pytest.param(b'{"deep":' + b"[" * 8_000_000 + b"]" * 8_000_000 + b"}", "malformed", id="deep"),
        (b"\x00\x00\x00\x00\x07\x06new", "wrong_format"),
    ],
)
def test_an_invalid_message_is_rejected_without_affecting_others(message, reason):
    decoded = decode_records([RECORD | {"y": 1}, message, RECORD | {"y": 3}])
    assert [(reject.index, reject.reason) for reject in decoded.rejects] == [(1, reason)]
    assert (decoded.index.tolist(), decoded.rows.outcomes.tolist()) == ([0, 2], [[1], [3]])


def test_the_size_limit_is_exact():
    decoded = decode_records(
        [VALID_MESSAGE.ljust(MAX_MESSAGE_BYTES), VALID_MESSAGE.ljust(MAX_MESSAGE_BYTES + 1)]
    )
    assert (decoded.index.tolist(), get_rejection_reasons(decoded)) == ([0], ["too_large"])


def test_nesting_to_the_documented_depth_is_accepted():
    assert len(decode_records([VALID_MESSAGE[:-1] + b', "deep":' + b"[" * 500 + b"]" * 500 + b"}"]).rows) == 1


def test_registry_framing_suggests_the_avro_format():
    assert 'input.format = "avro"' in decode_records([b"\x00\x00\x00\x00\x07\x06new"]).rejects[0].detail


def test_a_dot_is_a_separator_or_part_of_a_key():
    forms = [
        {"a": {"b": {"c": 1}}},
        {"a": {"b.c": 2}},
        {"a.b": {"c": 3}},
        {"a.b.c": 4},
        {"a": "text", "a.b.c": 5},
    ]
    decoded = decode_records([RECORD | form for form in forms], numeric=["a.b.c"])
    assert decoded.rows.covariates.ravel().tolist() == [1, 2, 3, 4, 5]


def test_a_field_name_may_be_a_prefix_of_another():
    decoded = decode_records([RECORD | {"x.low": 7}], numeric=["x", "x.low"])
    assert decoded.rows.covariates.tolist() == [[1.5, 7]]


@pytest.mark.parametrize("parent", [None, 3, "text", [1]])
def test_a_path_through_a_non_object_is_missing(parent):
    assert math.isnan(decode_records([RECORD | {"a": parent}], numeric=["a.b"]).rows.covariates.item())
