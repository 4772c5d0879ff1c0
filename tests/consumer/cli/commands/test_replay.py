import gzip
import json
import os
import re
import resource
import subprocess

import numpy as np
import pandas as pd
import pytest

from consumer.files import reader
from estimators import OneStep, merge
from tests.support.commands import (
    AB_TEST_CONFIG_PATH,
    VISITS_PATH,
    run_command,
    write_modified_config,
    write_visits_as_json_lines,
)
from tests.support.service import get_reproducible_fields
from tests.support.workers import OLOS_EXECUTABLE


def get_replay_records(data, *options, config=AB_TEST_CONFIG_PATH):
    return list(
        map(get_reproducible_fields, run_command("replay", data, "-c", config, "--json", *options).records)
    )


def test_row_i_goes_to_partition_i_mod_n(tmp_path):
    config = tmp_path / "olos.toml"
    config.write_text(
        '[[experiments]]\nname = "e"\ntreatment = "variant"\ncontrol = "control"\narms = ["one-page"]\n'
        'numeric = ["past_orders"]\noutcomes = [{ field = "converted", type = "binary" }]'
    )
    visits = pd.read_csv(VISITS_PATH)
    columns = [visits[["past_orders"]], visits["variant"] == "one-page", visits["converted"]]
    parts = [
        OneStep("binary").update(*(np.asarray(column)[start::7] for column in columns)) for start in range(7)
    ]
    (record,) = get_replay_records(VISITS_PATH, "--partitions", 7, config=config)
    assert record["estimate"] == merge(part.summary() for part in parts).effect().estimate
    assert record["offsets"] == {str(start): len(visits[start::7]) for start in range(7)}


@pytest.mark.parametrize("options", [["--partitions", 3], ["--shuffle"]])
def test_every_format_and_block_size_gives_the_same_digits(tmp_path, monkeypatch, options):
    expected = get_replay_records(VISITS_PATH, *options)
    pd.read_csv(VISITS_PATH).to_parquet(tmp_path / "visits.parquet")
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 9_000)
    for data in (VISITS_PATH, tmp_path / "visits.parquet", write_visits_as_json_lines(tmp_path)):
        assert get_replay_records(data, *options) == expected


def test_gzip_is_read_from_standard_input():
    arguments = [OLOS_EXECUTABLE, "replay", "-", "-c", AB_TEST_CONFIG_PATH, "--json"]
    result = subprocess.run(
        arguments, input=gzip.compress(VISITS_PATH.read_bytes()), capture_output=True, check=True
    )
    assert [
        get_reproducible_fields(json.loads(line)) for line in result.stdout.splitlines()
    ] == get_replay_records(VISITS_PATH)


def test_seed_changes_the_order_and_not_the_rows():
    first, second = (get_replay_records(VISITS_PATH, "--shuffle", "--seed", seed)[0] for seed in (1, 2))
    assert first["estimate"] != second["estimate"]
    assert first["unadjusted"]["estimate"] == pytest.approx(second["unadjusted"]["estimate"])


def test_running_records_end_with_the_final_ones_once():
    running, final = get_replay_records(VISITS_PATH, "--every", 1000), get_replay_records(VISITS_PATH)
    assert [record["n"] for record in running[:: len(final)]] == [1000, 2000, 3000]
    assert running[-len(final) :] == final


def test_report_is_written_as_html(tmp_path):
    assert (
        run_command(
            "replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--report", tmp_path / "page.html"
        ).exit_status
        == 0
    )
    assert "one-page-checkout" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_report_cannot_overwrite_the_data(tmp_path):
    data = write_visits_as_json_lines(tmp_path)
    before = data.read_bytes()
    assert run_command("replay", data, "-c", AB_TEST_CONFIG_PATH, "--report", data).exit_status == 2
    assert data.read_bytes() == before


def test_record_counts_sum_to_the_records_read(tmp_path):
    config = write_modified_config(tmp_path, 'unit = "user_id"', 'where = { device = "phone" }')
    (tmp_path / "visits.csv").write_text(VISITS_PATH.read_text() + "oops\n")
    phone_count = VISITS_PATH.read_text().count("phone")
    messages = run_command("replay", tmp_path / "visits.csv", "-c", config).stderr
    assert f"3,001 read = {phone_count:,} accepted + {3000 - phone_count:,} filtered + 1 rejected" in messages
    assert "line 3,002 has 1 cells" in messages


@pytest.fixture
def drifting_case(tmp_path):
    """The data and configuration of an experiment whose effect is harmful from row 22,000 to row 30,000."""
    rng, index = np.random.default_rng(0), np.arange(44_000)
    treated = rng.random(len(index)) < 0.5
    effect = np.where((index > 22_000) & (index < 30_000), -0.15, 0.05)
    table = pd.DataFrame({"arm": treated * 1, "y": (rng.random(len(index)) < 0.3 + effect * treated) * 1})
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "olos.toml").write_text(
        '[[experiments]]\nname = "e"\ntreatment = "arm"\ncontrol = 0\narms = [1]\n'
        'propensity = { 0 = 0.5, 1 = 0.5 }\noutcomes = [{ field = "y", type = "binary" }]'
    )
    return tmp_path / "data.csv", tmp_path / "olos.toml"


@pytest.mark.parametrize("partition_count", [1, 5])
def test_output_options_do_not_change_the_result(drifting_case, tmp_path, monkeypatch, partition_count):
    monkeypatch.setattr("time.time", lambda: 1e9)
    data, config = drifting_case

    def get_records(*options):
        return run_command(
            "replay", data, "-c", config, "--json", "--partitions", partition_count, *options
        ).records

    def get_charts():
        return re.findall(r"(?s)<svg.*?</svg>", (tmp_path / "page.html").read_text("utf-8"))

    (expected,) = get_records()
    assert expected["since_change"]
    report_options = ("--report", tmp_path / "page.html")
    assert get_records(*report_options) == [expected]
    charts = get_charts()
    assert charts
    running = get_records("--every", 1_100)
    assert (len(running), running[-1]) == (40, expected)
    assert get_records("--every", 7_700, *report_options) == [*running[6::7], expected]
    assert get_charts() == charts


def test_failed_report_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    result = subprocess.run(
        [OLOS_EXECUTABLE, "replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--report", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, path.read_text(), list(tmp_path.iterdir())) == (2, "old", [path])
    assert result.stderr.endswith(f"cannot write {path}: File too large\n")


def test_report_keeps_a_symbolic_link_and_the_file_mode(tmp_path):
    (target := tmp_path / "page.html").touch(0o600)
    (link := tmp_path / "latest.html").symlink_to(target)
    assert run_command("replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--report", link).exit_status == 0
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert "one-page-checkout" in target.read_text("utf-8")
