import pytest

from tests.support.inputs import RECORD, decode_records, get_rejection_reasons


def test_other_events_are_filtered_and_not_rejected():
    events = [
        RECORD | {"kind": "order", "page": {"id": 7}},
        {"kind": "view", "arm": "unknown", "y": "text"},
        {"page": "home"},
        RECORD | {"kind": "Refund", "page": {"id": "7"}},
        RECORD | {"kind": "order", "page": {"id": 8}},
        {"kind": "order", "page": {"id": 7}},
    ]
    decoded = decode_records(events, where={"kind": ["order", "refund"], "page.id": 7})
    assert decoded.index.tolist() == [0, 3]
    assert [reject.index for reject in decoded.rejects] == [5]


def test_connect_rows_are_decoded_with_or_without_a_schema():
    messages = [{"schema": {"type": "struct"}, "payload": RECORD | {"y": 1}}, RECORD]
    assert decode_records(messages, input={"envelope": "connect"}).rows.outcomes.tolist() == [[1], [2]]


@pytest.mark.parametrize("wrap", [lambda change: change, lambda change: {"schema": {}, "payload": change}])
def test_debezium_counts_creations_and_snapshots_only(wrap):
    changes = [
        {"op": "r", "before": None, "after": RECORD | {"source": 1}, "source": {"table": "t"}},
        {"op": "u", "before": RECORD, "after": RECORD},
        {"op": "d", "before": RECORD, "after": None},
        {"op": "t"},
        {"op": "c", "before": None, "after": RECORD | {"source": 2}, "source": {"table": "t"}},
    ]
    decoded = decode_records([*map(wrap, changes), None], input={"envelope": "debezium"}, numeric=["source"])
    assert (decoded.index.tolist(), decoded.rejects) == ([0, 4], [])
    assert decoded.rows.covariates.tolist() == [[1], [2]]


def test_flattened_updates_and_deletes_are_not_new_units():
    metadata_variants = [{"__op": "c", "__deleted": "false"}, {"__op": "u"}, {"__deleted": "true"}, {}]
    decoded = decode_records([RECORD | metadata for metadata in metadata_variants])
    assert (decoded.index.tolist(), decoded.rejects) == ([0, 3], [])


def test_an_envelope_that_was_not_configured_yields_no_rows():
    assert get_rejection_reasons(decode_records([{"op": "c", "after": RECORD}])) == ["missing_arm"]
