import gzip
import json
from collections import Counter

import pytest

from consumer.files import reader
from tests.support.commands import AB_TEST_CONFIG_PATH, VISITS_PATH, run_command
from tests.support.event_files import (
    ORDERS_PATH,
    TRACKS_CONFIG,
    generate_tracks,
    list_checkout_arguments,
    write_config,
    write_json_lines,
)


def test_nothing_is_sent_from_a_file_that_fails_late(tmp_path, monkeypatch, sent):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 9_000)
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(VISITS_PATH.read_bytes())[:-20])
    result = run_command("produce", tmp_path / "cut.csv.gz", "-c", AB_TEST_CONFIG_PATH)
    assert (result.exit_status, sent) == (2, [])
    assert "cannot read" in result.stderr


@pytest.fixture
def sent(monkeypatch):
    """The topic and the parsed value of each record that ``produce`` sends."""
    records = []

    def send_records(_, topics, values):
        records.extend((topic, json.loads(value)) for topic, value in values)
        assert {topic for topic, _ in records} <= set(topics)
        return Counter(topic for topic, _ in records)

    monkeypatch.setattr("consumer.cli.commands.produce.send_records", send_records)
    return records


def test_event_files_are_merged_in_order_of_time(tmp_path, sent):
    orders = list(map(json.loads, ORDERS_PATH.read_text().splitlines()))
    result = run_command(
        "produce", *list_checkout_arguments(orders=write_json_lines(tmp_path / "orders", orders[::-1]))
    )
    assert result.stderr.splitlines() == [
        "sent 953 records to orders",
        "sent 2,410 records to checkout-views",
    ]
    times = [value["created_at" if topic == "orders" else "timestamp"] for topic, value in sent]
    assert times == sorted(times)


def test_a_mixed_file_is_split_among_the_topics_of_its_sources(tmp_path, sent):
    config = write_config(tmp_path, TRACKS_CONFIG.replace('topic = "tracks"', 'topic = "views"', 1))
    events = generate_tracks(100)
    result = run_command("produce", write_json_lines(tmp_path / "tracks", events), "-c", config)
    assert sent == [
        ("views" if "age" in event["properties"] else "tracks", event)
        for event in events
        if event["properties"].keys() & {"age", "revenue"}
    ]
    assert "skipped 20 records that belong to no source" in result.stderr


def test_no_event_is_sent_if_a_later_file_cannot_be_read(tmp_path, sent):
    result = run_command("produce", *list_checkout_arguments(orders=tmp_path / "absent"))
    assert (result.exit_status, sent) == (2, [])


def test_simulated_events_replay_as_a_benefit(tmp_path, sent):
    config = write_config(tmp_path, TRACKS_CONFIG)
    run_command("produce", "--simulate", "--seed", 1, "--rows", 30_000, "--rate", 10**7, "-c", config)
    path = write_json_lines(tmp_path / "tracks", [value for _, value in sent])
    records = run_command("replay", path, "-c", config, "--until", "2200-01-01", "--json").records
    assert [record["verdict"] for record in records] == ["benefit"] * 3
