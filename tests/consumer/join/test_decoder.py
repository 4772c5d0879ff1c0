from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from consumer.config import Settings
from consumer.decoding.json_parser import JsonParser
from consumer.errors import UsageError
from consumer.files import DataFile
from consumer.join.decoder import EventDecoder
from consumer.join.plan import create_join_plans
from consumer.join.replay import FileJoin, check_file_sources
from tests.support.events import (
    DAY,
    EXPERIMENT,
    ORIGIN,
    SOURCES,
    create_exposure,
    create_order,
    create_settings,
    encode_records,
    flatten_rows,
    to_time,
)

NOW = to_time(10 * DAY)
REVENUE = {"field": "total", "type": "continuous", "source": "orders", "aggregate": "sum"}
TRACK_SOURCES = [
    {"name": name, "topic": "tracks", "unit": "user", "time": "time", "where": {"event": name}}
    for name in ("exposures", "orders")
]


def create_decoder(settings, *source_names, **keys):
    return EventDecoder(settings, create_join_plans(settings), source_names, now=NOW, **keys)


def decode_orders(records, sources=SOURCES, **experiment_keys):
    decoder = create_decoder(create_settings(sources, **experiment_keys), "orders")
    return decoder.decode_json(encode_records(records), {})[0]


def get_indices(batch):
    return {name: columns["index"].tolist() for name, columns in batch.tables.items()}


def test_a_batch_is_parsed_once_for_all_sources_and_experiments(monkeypatch):
    experiments = [EXPERIMENT | {"name": name, "where": {"test": name}} for name in "xy"]
    settings = Settings.model_validate({"sources": TRACK_SOURCES, "experiments": experiments})
    records = [create_exposure(1, 0, event=event, test="y") for event in ("exposures", "orders", "page")]
    calls, parse = [], JsonParser.parse_messages
    monkeypatch.setattr(JsonParser, "parse_messages", lambda *arguments: calls.append(1) or parse(*arguments))
    batches = create_decoder(settings, "exposures", "orders").decode_json(encode_records(records), {})
    assert list(map(get_indices, batches)) == [{}, {"events": [1]}, {"exposures": [0]}, {"events": [1]}]
    assert [batch.progress["index"].tolist() for batch in batches] == [[0], [1], [0], [1]]
    assert len(calls) == 1


def test_null_and_placeholder_ids_are_counted_without_dead_letters():
    ids = [None, "", "null", "undefined", "Anonymous", "00000000-0000-0000-0000-000000000000", -1, 0, "0"]
    sources = [SOURCES[0], SOURCES[1] | {"placeholder_units": [-1]}]
    batch = decode_orders([create_order(user, 0) for user in ids], sources)
    assert get_indices(batch) == {"events:missing_unit": list(range(7)), "events": [7, 8]}
    assert (len(set(batch.tables["events"]["unit"])), batch.rejects) == (1, [])


def test_absurd_times_are_rejected_and_do_not_count_as_progress():
    times = [0, "1970-01-01T00:00:05Z", "2099-01-01T00:00:00Z", "yesterday", None, "2026-01-01 00:00:00"]
    batch = decode_orders([create_order(1, 0) | {"time": time} for time in times])
    assert get_indices(batch) == {"events:bad_time": [0, 1, 2, 3, 4], "events": [5]}
    assert (batch.progress["progress_time"].tolist(), batch.naive_time_count) == ([to_time(0)], 1)
    assert batch.rejects[1].detail == "time is '1970-01-01T00:00:05Z', which is before 1975"


def test_the_record_timestamp_is_the_default_time_and_bounds_the_event_time():
    records, timestamps = (
        encode_records([create_order(1, 2 * DAY)] * 3),
        np.array([ORIGIN, ORIGIN + 2 * DAY, 0]) * 1000,
    )
    [timed] = create_decoder(create_settings(), "orders").decode(records, timestamps, NOW)
    assert get_indices(timed) == {"events:bad_time": [0], "events": [1, 2]}
    untimed_settings = create_settings([SOURCES[0], SOURCES[1] | {"time": None}])
    [untimed] = create_decoder(untimed_settings, "orders").decode(records, timestamps, NOW)
    assert untimed.tables["events"]["time"].tolist() == [to_time(0), to_time(2 * DAY)]


def test_a_bad_value_rejects_only_the_events_that_an_outcome_reads_it_from():
    records = [
        create_order(1, 0, kind=kind, total=total) for kind in ("sale", "note") for total in ("1,5", "2")
    ]
    batch = decode_orders(records, outcomes=[*EXPERIMENT["outcomes"], REVENUE | {"where": {"kind": "sale"}}])
    assert get_indices(batch) == {"events:bad_outcome": [0], "events": [1, 2, 3]}
    assert batch.rejects[0].detail.startswith("total is '1,5', not a number")


def test_a_binary_outcome_reads_its_field_with_success():
    outcome = {"field": "status", "type": "binary", "source": "orders", "success": "paid"}
    batch = decode_orders(
        [create_order(1, 0, status=status) for status in ("Paid", "open")], outcomes=[outcome]
    )
    assert batch.tables["events"]["values"].tolist() == [[1], [0]]


def test_a_source_has_its_own_envelope():
    changes = [{"op": operation, "after": create_order(1, 0)} for operation in "cu"]
    batch = decode_orders(changes, [SOURCES[0], SOURCES[1] | {"envelope": "debezium"}])
    assert get_indices(batch) == {"events": [0]}


def test_a_mixed_file_assigns_records_by_their_unit_field():
    decoder = create_decoder(create_settings(), "exposures", "orders", is_mixed=True)
    batches = decoder.decode_json(encode_records([create_exposure(1, 0), create_order(1, 0)]), {})
    assert list(map(get_indices, batches)) == [{"exposures": [0]}, {"events": [1]}]


@pytest.mark.parametrize(
    ("keys", "message"), [({"unit": "user"}, "cannot be told apart"), ({"time": None}, "needs time")]
)
def test_sources_that_a_file_cannot_hold_are_refused(keys, message):
    check_file_sources(create_join_plans(create_settings()), ["exposures", "orders"])
    with pytest.raises(UsageError, match=message):
        check_file_sources(
            create_join_plans(create_settings([SOURCES[0], SOURCES[1] | keys])), ["exposures", "orders"]
        )


@pytest.mark.parametrize("write_table", [pyarrow.csv.write_csv, pyarrow.parquet.write_table])
def test_a_table_with_native_timestamps_is_joined(tmp_path, write_table):
    columns = {
        "event": ["orders", "exposures", "exposures", "orders"],
        "user": [7, 7, 8, 7],
        "time": pa.array(
            [to_time(seconds) for seconds in (1.5, 1, 2, 0.5)], pa.timestamp("us", "Europe/Paris")
        ),
        "arm": [None, "b", "a", None],
        "total": [2.5, None, None, 4.0],
    }
    write_table(pa.table(columns), tmp_path / "events")
    settings = create_settings(TRACK_SOURCES, outcomes=[REVENUE])
    decoder = create_decoder(settings, "exposures", "orders")
    with FileJoin(create_join_plans(settings)[0], 1, settings.join) as join:
        for batch in DataFile(tmp_path / "events", decoder.settings, include_all_columns=False):
            join.add_batches(batch.decode(decoder))
        [(_, scored)] = chain.from_iterable(join.release_steps(NOW))
    assert [(row[0], row[2], row[4]) for row in flatten_rows(scored)] == [
        (to_time(1), 1, (2.5,)),
        (to_time(2), 0, (0,)),
    ]
