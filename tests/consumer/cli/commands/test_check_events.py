"""``olos check`` and ``olos init`` on files of raw events."""

import re

import pytest

from consumer.config import load_settings
from tests.support.commands import run_command
from tests.support.event_files import (
    EXPOSURES_PATH,
    ORDERS_PATH,
    PATIENT_EVENTS_PATH,
    TRACKS_CONFIG,
    generate_tracks,
    list_checkout_arguments,
    write_config,
    write_json_lines,
)


def draft_config(directory, *arguments):
    result = run_command("init", *arguments)
    assert result.exit_status == 0, result.stderr
    return write_config(directory, result.stdout.replace("\nunchecked = true\n", "\n"))


def test_check_says_that_times_without_a_zone_are_utc(tmp_path):
    (tmp_path / "exposures").write_text(EXPOSURES_PATH.read_text().replace("Z,", ","))
    result = run_command("check", *list_checkout_arguments(exposures=tmp_path / "exposures"))
    assert "2,410 values of timestamp have no time zone, and are read as UTC" in result.stderr
    assert "created_at have no" not in result.stderr


def test_check_says_that_dates_without_a_time_precede_the_exposures_of_their_day(tmp_path):
    (tmp_path / "orders").write_text(re.sub(r"T[\d:]+Z", "", ORDERS_PATH.read_text()))
    assert (
        "every created_at is midnight"
        in run_command("check", *list_checkout_arguments(orders=tmp_path / "orders")).stderr
    )
    assert "midnight" not in run_command("check", *list_checkout_arguments()).stderr


@pytest.mark.parametrize("window", ["24h", "30d"])
def test_check_reports_ids_that_never_match_even_before_a_window_closes(tmp_path, window):
    events = generate_tracks(500)
    for event in events:
        if event["event"] == "Order Completed":
            event["userId"] = event["anonymousId"]
    config = write_config(tmp_path, TRACKS_CONFIG.replace('"1h"', '"24h"').replace("24h", window))
    result = run_command("check", write_json_lines(tmp_path / "tracks", events), "-c", config)
    assert result.stderr.splitlines()[-1].endswith("have problems: unmatched_units")
    assert ("first result due at event time 2026-04-01" in result.stderr) == (window == "30d")


def test_init_drafts_sources_for_one_experiment_of_a_track_stream(tmp_path):
    path = write_json_lines(tmp_path / "tracks", generate_tracks(1000))
    config = draft_config(tmp_path, path)
    settings = load_settings(config)
    assert [(source.unit, source.time) for source in settings.sources] == [("userId", "timestamp")] * 2
    assert settings.experiments[0].where == {"properties.experiment_id": ("checkout",)}
    converted, revenue = run_command("replay", path, "-c", config, "--json").records
    assert (converted["outcome"], revenue["outcome"]) == ("order_completed", "order_completed_revenue")
    assert (converted["arm"], converted["estimate"]) == ("one-page", pytest.approx(0.2, abs=0.09))


def test_every_commented_line_of_a_draft_is_valid(tmp_path):
    path = write_json_lines(tmp_path / "tracks", generate_tracks(300))
    config = draft_config(tmp_path, path)
    config.write_text(config.read_text().replace("  # {", "  {").replace('  # "', '  "'))
    assert len(run_command("replay", path, "-c", config, "--json").records) == 4


def test_init_takes_an_event_name_as_the_outcome(tmp_path):
    (outcome,) = (
        load_settings(draft_config(tmp_path, PATIENT_EVENTS_PATH, "--outcome", "death"))
        .experiments[0]
        .outcomes
    )
    assert (outcome.where, outcome.better) == ({"event": ("death",)}, "lower")
    assert "no event 'deth'" in run_command("init", PATIENT_EVENTS_PATH, "--outcome", "deth").stderr


def test_init_drafts_a_source_for_each_file(tmp_path):
    sources = ["--source", f"orders={ORDERS_PATH}", "--source", f"views={EXPOSURES_PATH}"]
    config = draft_config(tmp_path, *sources)
    assert [
        (source.name, source.unit, source.time, source.id) for source in load_settings(config).sources
    ] == [
        ("views", "user_id", "timestamp", None),
        ("orders", "customer.id", "created_at", "order_id"),
    ]
    assert run_command("check", "-c", config, *sources).stderr.endswith("can be used\n")


def test_init_keeps_the_event_of_a_survival_table_as_an_outcome(tmp_path):
    rows = [
        {
            "patient_id": index,
            "arm": ["placebo", "drug"][index % 2],
            "event": "censored" if index % 3 else "death",
        }
        for index in range(100)
    ]
    settings = load_settings(draft_config(tmp_path, write_json_lines(tmp_path / "rows", rows)))
    assert (settings.sources, settings.experiments[0].outcomes[0].field) == ((), "event")
