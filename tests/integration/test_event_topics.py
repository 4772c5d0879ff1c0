"""``olos produce``, ``check`` and ``init`` on topics of raw events."""

import json

import pytest

from consumer.inspection import topic_join
from tests.support.commands import run_command
from tests.support.event_files import TRACKS_CONFIG, generate_tracks, write_config, write_json_lines


@pytest.fixture
def produce_events(topics, tmp_path, monkeypatch):
    """Return a function that sends events to new topics of exposures and orders, and returns the config."""
    monkeypatch.setenv("OLOS_KAFKA__BOOTSTRAP_SERVERS", topics.address)
    text = TRACKS_CONFIG
    for name in ("views", "orders"):
        text = text.replace('"tracks"', f'"{topics.build_topic_name(name)}"', 1)
    config = write_config(tmp_path, text)

    def produce(events):
        result = run_command("produce", write_json_lines(tmp_path / "tracks", events), "-c", config)
        assert result.exit_status == 0, result.stderr
        return config

    return produce


def list_counts(result):
    return [line for line in result.stderr.splitlines() if line.startswith("  ")]


def test_check_counts_the_same_on_topics_as_on_their_file(produce_events, tmp_path):
    config = produce_events(generate_tracks(600))
    on_topics, on_file = (
        run_command("check", "-c", config),
        run_command("check", "-c", config, tmp_path / "tracks"),
    )
    *counts, watermark = list_counts(on_topics)
    assert counts == list_counts(on_file)[:-1]
    assert watermark.startswith(list_counts(on_file)[-1] + ", lowest on topic")
    assert on_topics.stderr.endswith("can be used\n")


@pytest.mark.parametrize("has_other_ids", [False, True])
def test_check_tells_unmatched_ids_from_samples_that_do_not_overlap(
    produce_events, monkeypatch, has_other_ids
):
    monkeypatch.setattr(topic_join, "MAX_SAMPLE_EVENTS", 300)
    events = generate_tracks(3000)
    orders = [event for event in events if event["event"] == "Order Completed"]
    # The newest orders are by users who were exposed before the newest 300.
    for order, user in zip(orders[-400:], range(400), strict=True):
        order["userId"] = f"u-{user}"
    for order in orders if has_other_ids else ():
        order["userId"] = order["anonymousId"]
    result = run_command("check", "-c", produce_events(events))
    assert "the counts cover only the newest 300 records" in result.stderr
    assert result.stderr.endswith("problems: unmatched_units\n" if has_other_ids else "can be used\n")


def test_init_drafts_sources_from_a_track_topic(topics):
    topics.create(topic := topics.build_topic_name("tracks"), 2)
    topics.send(topic, [json.dumps(event).encode() for event in generate_tracks(300)])
    draft = run_command("init", "--topic", topic, "--brokers", topics.address).stdout
    assert draft.count(f'topic = "{topic}"') == draft.count("[[sources]]") == 2
    assert 'name = "order_completed", type = "binary"' in draft
