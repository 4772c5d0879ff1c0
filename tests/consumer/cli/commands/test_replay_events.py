"""``olos replay`` on raw events, and on rows that have a time."""

import csv
import json
import random
import re
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from consumer.config import load_settings
from consumer.config.base import flatten_to_dotted_paths
from consumer.files import reader
from consumer.join import replay as file_join
from consumer.join.plan import create_join_plans
from consumer.join.repartition import Repartitioner
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.reporting.reporter import Reporter
from consumer.runtime import replay
from tests.support.commands import AB_TEST_CONFIG_PATH, VISITS_PATH, run_command
from tests.support.event_files import (
    CHECKOUT_CONFIG_PATH,
    EXPOSURES_PATH,
    ORDERS_PATH,
    START,
    TRACKS_CONFIG,
    generate_tracks,
    list_checkout_arguments,
    write_config,
    write_json_lines,
)

WALL_CLOCK_FIELDS = ("time", "raised_at", "changed_at")


def remove_wall_clock(value):
    if isinstance(value, dict):
        return {key: remove_wall_clock(item) for key, item in value.items() if key not in WALL_CLOCK_FIELDS}
    return list(map(remove_wall_clock, value)) if isinstance(value, list) else value


def replay_records(*arguments):
    return remove_wall_clock(run_command("replay", *arguments, "--json").records)


def list_problem_kinds(records):
    return sorted({problem["kind"] for record in records for problem in record["problems"]})


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path, TRACKS_CONFIG)


@pytest.fixture
def small_steps(monkeypatch):
    """Make a small file take many batches, sorted runs and steps."""
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 100_000)
    for name, byte_count in {"RUN_BYTES": 20_000, "BLOCK_BYTES": 2_000, "STEP_BYTES": 6_000}.items():
        monkeypatch.setattr(file_join, name, byte_count)


def test_the_unadjusted_effect_is_that_of_a_plain_join(tmp_path, config):
    events = generate_tracks(1000)
    orders = {
        event["userId"]: event["properties"]["revenue"]
        for event in events
        if "revenue" in event["properties"]
    }
    revenues = {"control": [], "one-page": []}
    for event in events:
        if "age" in event["properties"]:
            revenues[event["properties"]["variant"]].append(orders.get(event["userId"], 0))
    path = write_json_lines(tmp_path / "tracks", events)
    *_, record = replay_records(path, "-c", config, "--until", "2026-04-01")
    assert (record["outcome"], record["n"], record["n_pending"]) == ("spend", 1000, 0)
    expected = np.mean(revenues["one-page"]) - np.mean(revenues["control"])
    assert record["unadjusted"]["estimate"] == pytest.approx(expected)


def test_until_scores_only_the_windows_that_have_closed(tmp_path, config):
    events = generate_tracks(500)
    until = START + timedelta(days=5)
    records = replay_records(write_json_lines(tmp_path / "tracks", events), "-c", config, "--until", until)
    times = [event["timestamp"] for event in events if "age" in event["properties"]]
    for record, hours in zip(records, (24, 1, 24), strict=True):
        closed_count = sum(time <= (until - timedelta(hours=hours)).isoformat() for time in times)
        assert (record["n"], record["n_pending"]) == (closed_count, 500 - closed_count)


def test_the_result_is_independent_of_the_format_the_order_and_the_split_into_files(
    tmp_path, config, small_steps
):
    events = generate_tracks(1000)
    expected = replay_records(write_json_lines(tmp_path / "sorted", events), "-c", config, "--partitions", 3)
    random.Random(0).shuffle(events)
    rows = list(map(flatten_to_dotted_paths, events))
    pq.write_table(pa.Table.from_struct_array(pa.array(events)), tmp_path / "events.parquet")
    halves = [write_json_lines(tmp_path / f"half-{index}", events[index::2]) for index in range(2)]
    for inputs in (
        [write_csv(tmp_path / "events.csv", rows)],
        [tmp_path / "events.parquet"],
        [tmp_path / "events.csv", *(f"--source=orders={half}" for half in halves)],
    ):
        assert replay_records(*inputs, "-c", config, "--partitions", 3) == expected


def test_partitions_equal_the_tasks_of_a_service_to_the_last_digit(tmp_path, config):
    events, settings = generate_tracks(1500), load_settings(config)
    (plan,), now = create_join_plans(settings), 2 * 10**15
    repartitioner = Repartitioner(settings, [plan], "tracks", 3)
    repartitioner.open_partition("checkout", 0, 0)
    offsets = np.arange(len(events))
    repartitioner.add_records(
        [json.dumps(event).encode() for event in events], 0 * offsets, offsets, 0 * offsets, now
    )
    tasks, reporter = [JoinEstimationTask(plan, index) for index in range(3)], Reporter(settings)
    for offset, frame in enumerate(repartitioner.flush(now, 1, {})):
        tasks[frame.task].add_frames([(offset, frame.value)], offset + 1)
    for task in tasks:
        reporter.add_summary(task.get_summary(), 0)
    expected = reporter.build_report(0, range(3)).records
    path, until = write_json_lines(tmp_path / "tracks", events), expected[0].event_time
    records = replay_records(path, "-c", config, "--partitions", 3, "--until", until)
    assert [(record["n"], record["estimate"], tuple(record["interval"])) for record in records] == [
        (record.n, record.estimate, record.interval) for record in expected
    ]


def test_drift_alarms_are_independent_of_file_order_and_of_what_is_printed(
    tmp_path, config, monkeypatch, request
):
    monkeypatch.setattr(replay, "_MIN_DETECTION_INTERVAL", 1000)
    monkeypatch.setattr(replay, "_DETECTION_INTERVAL_PER_PARTITION", 1)
    events = generate_tracks(8000, flip_after=4000)
    expected = replay_records(write_json_lines(tmp_path / "sorted", events), "-c", config, "--partitions", 2)
    assert "effect" in {alarm["kind"] for alarm in expected[0]["drift"]}
    request.getfixturevalue("small_steps")
    path, report = write_json_lines(tmp_path / "reversed", events[::-1]), tmp_path / "report.html"
    records = replay_records(path, "-c", config, "--partitions", 2, "--every", 3000, "--report", report)
    assert records[-3:] == expected
    assert [record["n"] for record in records[:-3] if record["outcome"] == "converted_1h"] == [3000, 6000]
    assert "converted_1h" in report.read_text()


def test_experiments_on_rows_and_on_events_share_a_configuration(tmp_path):
    rows_text = "[[experiments]]" + AB_TEST_CONFIG_PATH.read_text().partition("[[experiments]]")[2]
    config = write_config(tmp_path, CHECKOUT_CONFIG_PATH.read_text() + rows_text)
    separate = replay_records(*list_checkout_arguments()) + replay_records(
        VISITS_PATH, "-c", AB_TEST_CONFIG_PATH
    )
    records = replay_records(VISITS_PATH, *list_checkout_arguments(config=config))
    assert [record | {"group": ""} for record in records] == [record | {"group": ""} for record in separate]


def test_a_file_of_orders_that_ends_early_is_a_problem_until_the_watermark_is_lowered(tmp_path):
    lines = [
        line for line in ORDERS_PATH.read_text().splitlines() if json.loads(line)["created_at"] < "2026-03-10"
    ]
    (tmp_path / "orders").write_text("\n".join(lines))
    arguments = list_checkout_arguments(orders=tmp_path / "orders")
    records = replay_records(*arguments)
    # The outcome of the last units is constant, which the row checks report too.
    assert list_problem_kinds(records) == ["missing_outcomes", "stalled_source"]
    assert records[0]["verdict"] == "unhealthy"
    assert "--until" in records[0]["problems"][1]["message"]
    assert list_problem_kinds(replay_records(*arguments, "--until", "2026-03-10")) == []


def test_a_file_of_orders_that_starts_late_is_a_problem(tmp_path):
    lines = [
        line for line in ORDERS_PATH.read_text().splitlines() if json.loads(line)["created_at"] > "2026-03-08"
    ]
    (tmp_path / "orders").write_text("\n".join(lines))
    records = replay_records(*list_checkout_arguments(orders=tmp_path / "orders"))
    assert (list_problem_kinds(records), records[0]["verdict"]) == (["stalled_source"], "unhealthy")
    assert 'start = "2026-03-08' in records[0]["problems"][0]["message"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            'field = "properties.revenue"',
            'field = "properties.revenu"',
            "no record has a field 'properties.revenu'",
        ),
        ('id = "messageId"', 'id = "message_id"', "no record has a field 'message_id'"),
        ('"properties.age"', '"properties.aeg"', "no record has a field 'properties.aeg'"),
        ('"timestamp"\nid', '"timestmp"\nid', "no record has a field 'timestmp'"),
        (
            '"userId"\ntime = "timestamp"\nid',
            '"user"\ntime = "timestamp"\nid',
            "no record has a field 'user'",
        ),
        ('"Experiment Viewed"', '"Experiment Viewd"', "event = 'Experiment Viewd'"),
        ('time = "timestamp"\nid', "id", "source 'orders' needs time"),
    ],
)
def test_a_misspelled_name_is_an_error_and_not_a_zero(tmp_path, old, new, expected):
    config = write_config(tmp_path, TRACKS_CONFIG.replace(old, new))
    result = run_command("replay", write_json_lines(tmp_path / "tracks", generate_tracks(200)), "-c", config)
    assert (result.exit_status, result.stdout) == (2, "")
    assert expected in result.stderr


def test_an_event_name_that_never_occurs_is_a_problem(tmp_path):
    config = write_config(tmp_path, TRACKS_CONFIG.replace("Order Completed", "Order Complete"))
    result = run_command(
        "replay", write_json_lines(tmp_path / "tracks", generate_tracks(500)), "-c", config, "--json"
    )
    assert list_problem_kinds(result.records) == ["stalled_source"]
    assert "no sampled record has event = 'Order Complete'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-c", CHECKOUT_CONFIG_PATH], "give a file"),
        (
            ["-c", CHECKOUT_CONFIG_PATH, "--source", f"exposures={EXPOSURES_PATH}"],
            "source 'orders' has no file",
        ),
        (["-c", CHECKOUT_CONFIG_PATH, "--source", "order=x"], "no experiment reads a source named 'order'"),
        (["-c", CHECKOUT_CONFIG_PATH, "--source", "orders"], "expected NAME=FILE"),
        ([*list_checkout_arguments(), VISITS_PATH], "would not be read"),
        ([*list_checkout_arguments(), "--until", "03/04/2026"], "expected a time"),
        ([*list_checkout_arguments(), "--until", "20260310"], "expected a time"),
        ([*list_checkout_arguments(), "--shuffle"], "--shuffle is for rows"),
        ([*list_checkout_arguments(), "--report", ORDERS_PATH], "would overwrite"),
        ([VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--until", "2026-03-10"], "--until is for"),
    ],
)
def test_an_argument_that_cannot_apply_is_refused(arguments, expected):
    result = run_command("replay", *arguments)
    assert result.exit_status == 2
    assert expected in result.stderr


@pytest.mark.parametrize(
    ("format_time", "is_readable"),
    [
        (lambda time: f"{time:%Y/%m/%d %H:%M:%S}", True),
        (lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC", True),
        (lambda time: f"{time.timestamp() * 1000:.12E}", True),
        (lambda time: f"{time.timestamp() * 1000:.5E}", False),
        (lambda time: f"{time:%d/%m/%Y %H:%M}", False),
        (lambda time: f"{time.timestamp() / 86400 + 25569}", False),
    ],
)
def test_a_spreadsheet_time_is_read_exactly_or_refused(tmp_path, format_time, is_readable):
    with EXPOSURES_PATH.open() as file:
        rows = [
            row | {"timestamp": format_time(datetime.fromisoformat(row["timestamp"]))}
            for row in csv.DictReader(file)
        ]
    arguments = list_checkout_arguments(exposures=write_csv(tmp_path / "exposures", rows))
    if is_readable:
        assert replay_records(*arguments) == replay_records(*list_checkout_arguments())
    else:
        result = run_command("replay", *arguments)
        assert result.exit_status == 2
        assert "2,410 rejected as bad_time" in result.stderr


def test_an_id_that_was_exported_as_a_float_matches_the_integer(tmp_path):
    (tmp_path / "exposures").write_text(re.sub(r"Z,(\d+),", r"Z,\1.0,", EXPOSURES_PATH.read_text()))
    records = replay_records(*list_checkout_arguments(exposures=tmp_path / "exposures"))
    assert records == replay_records(*list_checkout_arguments())


def write_admissions(directory, keys):
    """Write a drug with no effect that is phased in. Deaths are sent at once, and survivors after 30 days."""
    rng = np.random.default_rng(1)
    days = rng.uniform(0, 120, 12_000)
    is_treated, has_died = rng.random(len(days)) < expit((days - 60) / 20), rng.random(len(days)) < 0.2
    send_days = days + np.where(has_died, 0, 30)
    rows = [
        {"admitted": START + timedelta(days=days[i]), "arm": int(is_treated[i]), "died": int(has_died[i])}
        for i in send_days.argsort()
        if send_days[i] < 120
    ]
    outcomes = 'outcomes = [{ field = "died", type = "binary", better = "lower" }]'
    text = f'[[experiments]]\nname = "drug"\ntreatment = "arm"\ncontrol = 0\narms = [1]\n{outcomes}\n{keys}'
    return rows, [write_csv(directory / "rows.csv", rows), "-c", write_config(directory, text)]


def test_time_and_grace_remove_the_bias_of_deaths_that_are_sent_first(tmp_path):
    (unordered,) = replay_records(*write_admissions(tmp_path, 'time = "admitted"')[1])
    assert list_problem_kinds([unordered]) == ["row_order"]
    (ordered,) = replay_records(*write_admissions(tmp_path, 'time = "admitted"\ngrace = "31d"')[1])
    assert (ordered["verdict"], ordered["problems"]) == ("inconclusive", [])
    assert ordered["estimate"] == pytest.approx(0, abs=0.03)


def test_time_alone_applies_start_and_rejects_a_row_without_a_time(tmp_path):
    rows, arguments = write_admissions(tmp_path, 'time = "admitted"\nstart = 2026-05-01')
    expected_count = sum(row["admitted"].month >= 5 for row in rows[5:])
    write_csv(arguments[0], [row | {"admitted": "soon"} for row in rows[:5]] + rows[5:])
    result = run_command("replay", *arguments, "--json")
    assert result.records[0]["n"] == expected_count
    assert "5 rejected as bad_time" in result.stderr
