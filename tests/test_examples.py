"""The example configurations, and the pages that quote them or list the keys."""

import doctest
import json
import re
import runpy
import shlex
from itertools import islice

import pytest

from consumer.config import ArrayField, Experiment, HttpSettings, Outcome, Settings, limits, load_settings
from consumer.config.fields import LookbackCovariate
from consumer.config.input import InputSettings, RegistrySettings
from consumer.config.kafka import KafkaSettings
from consumer.config.sources import JoinSettings, Source
from consumer.decoding import Decoder, RejectionReason
from consumer.demo.traffic import generate_messages
from tests.support.commands import EXAMPLES_DIRECTORY, run_command
from tests.support.event_files import FOLLOW_UP_CONFIG_PATH, PATIENT_EVENTS_PATH, list_checkout_arguments

DOCS = EXAMPLES_DIRECTORY.parent / "docs"


@pytest.mark.parametrize(
    ("name", "arm", "outcomes", "covariates"),
    [("clinical", 1, [0, 3], [71, 14]), ("debezium", 1, [1, 89.5], [14])],
)
def test_example_decodes_the_message_in_its_comment(name, arm, outcomes, covariates):
    path = EXAMPLES_DIRECTORY / f"{name}.toml"
    message = "".join(re.findall(r"(?m)^#   (.*)", path.read_text()))
    rows = Decoder(load_settings(path)).decode([message.encode()])[0].rows
    assert (rows.treatment.tolist(), rows.outcomes.tolist()) == ([arm], [outcomes])
    assert rows.covariates[0, : len(covariates)].tolist() == covariates


@pytest.mark.parametrize("name", ["ab_test", "clinical", "debezium"])
def test_example_gives_healthy_estimates(tmp_path, name):
    path = EXAMPLES_DIRECTORY / f"{name}.toml"
    rows = list(map(json.loads, islice(generate_messages(load_settings(path), seed=1), 1500)))
    messages = [{"op": "c", "after": row} if name == "debezium" else row for row in rows]
    (tmp_path / "data").write_text("\n".join(map(json.dumps, messages)))
    records = run_command("replay", tmp_path / "data", "-c", path, "--json").records
    assert {(record["n"], len(record["problems"])) for record in records if not record["segment"]} == {
        (1500, 0)
    }


@pytest.mark.parametrize(
    ("arguments", "effect", "has_confounding"),
    [
        (list_checkout_arguments(), 0.1, False),
        ([PATIENT_EVENTS_PATH, "-c", FOLLOW_UP_CONFIG_PATH], -0.1, True),
    ],
)
def test_example_on_events_finds_its_simulated_benefit(arguments, effect, has_confounding):
    records = run_command("replay", *arguments, "--json").records
    assert not any(record["problems"] for record in records)
    assert (records[0]["verdict"], records[0]["estimate"]) == ("benefit", pytest.approx(effect, abs=0.03))
    assert (records[0]["unadjusted"]["estimate"] * effect < 0) == has_confounding


def test_example_event_files_are_the_output_of_their_generator(tmp_path):
    generator = runpy.run_path(str(EXAMPLES_DIRECTORY / "generate_events.py"))
    generator["write_checkout"](tmp_path)
    generator["write_follow_up"](tmp_path)
    for name in ("exposures.csv", "orders.jsonl", "patient_events.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLES_DIRECTORY / name).read_text()


def tokenize_line(line):
    """Return the tokens of `line`, with estimates as floats, because their last digits depend on the CPU."""
    tokens = line.replace("─", "").split()
    return [float(token) if re.fullmatch(r"[-+]\d+\.\d+", token) else token for token in tokens]


def test_readme_doctests_pass():
    failure_count, example_count = doctest.testfile(
        str(DOCS.parent / "README.md"), module_relative=False, encoding="utf-8"
    )
    assert example_count
    assert not failure_count


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_documented_console_output_matches_the_actual_output(monkeypatch, page):
    monkeypatch.chdir(EXAMPLES_DIRECTORY.parent)
    transcripts = re.findall(r"```console\n\$ olos (.*)\n([^`]*)```", (DOCS.parent / page).read_text("utf-8"))
    assert transcripts
    for arguments, expected_output in transcripts:
        result = run_command(*shlex.split(arguments))
        actual_lines = list(map(tokenize_line, (result.stdout + result.stderr).splitlines()))
        for line in expected_output.splitlines():
            assert pytest.approx(tokenize_line(line), abs=0.005) in actual_lines


@pytest.mark.parametrize(
    "section",
    [Settings, KafkaSettings, HttpSettings, InputSettings, RegistrySettings, Experiment, Outcome, ArrayField],
)
def test_every_key_is_documented(section):
    page = (DOCS / "configuration.md").read_text("utf-8")
    assert [key for key in section.model_fields if not re.search(rf"[`\[. ]{key}( =|[`\]])", page)] == []


@pytest.mark.parametrize("section", [Source, JoinSettings, LookbackCovariate])
def test_every_key_for_events_is_documented(section):
    page = (DOCS / "events.md").read_text("utf-8")
    assert [key for key in section.model_fields if f"`{key}`" not in page] == []


def test_every_rejection_reason_and_limit_is_documented():
    page = (DOCS / "input.md").read_text("utf-8")
    assert [reason for reason in RejectionReason if f"`{reason}`" not in page] == []
    for limit in (
        limits.MAX_COVARIATES,
        limits.MAX_EXPERIMENTS,
        limits.MAX_ARMS,
        limits.MAX_LABEL_CHARACTERS,
    ):
        assert f"| {limit:,}" in page
