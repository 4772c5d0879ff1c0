import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.commands import AB_TEST_CONFIG_PATH, EXAMPLES_DIRECTORY, VISITS_PATH, run_command


@pytest.mark.parametrize(
    "name", ["demo", "init", "check", "replay", "produce", "run", "status", "state show", "state reset"]
)
def test_every_command_shows_an_example(name):
    result = run_command(*name.split(), "--help")
    assert result.exit_status == 0
    assert f"Example: olos {name}" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["repaly"], "replay"),
        (["replay", VISITS_PATH], "--config"),
        (["replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--partitions", "0"], "--partitions"),
        (["replay", "absent\n.csv", "-c", AB_TEST_CONFIG_PATH], r"cannot read absent\n.csv: No such file"),
        (["replay", VISITS_PATH, "-c", "absent.toml"], "cannot read absent.toml"),
        (["replay", AB_TEST_CONFIG_PATH, "-c", VISITS_PATH], "not valid TOML"),
        (
            ["replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--report", "absent/page.html"],
            "a directory that exists",
        ),
        (["init"], "a sample file, or --topic"),
        (["init", VISITS_PATH, "--topic", "my visits"], "input_topic: Kafka's names"),
        (["produce", "-c", AB_TEST_CONFIG_PATH], "either a file or --simulate"),
    ],
)
def test_usage_error_gives_one_line_and_status_2(arguments, message):
    result = run_command(*arguments)
    assert (result.exit_status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_version_matches_the_project_metadata():
    project = tomllib.loads((EXAMPLES_DIRECTORY.parent / "pyproject.toml").read_text())["project"]
    assert run_command("--version") == (0, f"olos {project['version']}\n", "")


def test_help_loads_no_heavy_library():
    arguments = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("olos"), "--help"]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert loaded & {"typer", "confluent_kafka", "numpy", "pyarrow", "pydantic"} == {"typer"}


@pytest.mark.parametrize(
    ("arguments", "redirection", "cause"),
    [
        (["--help"], ">/dev/full", "No space left on device"),
        (["--version"], ">&-", "it is closed"),
        (["--help"], "", "Broken pipe"),
        (["init", VISITS_PATH], ">/dev/full", "No space left on device"),
        (["check", "-c", AB_TEST_CONFIG_PATH, VISITS_PATH], ">&-", "it is closed"),
        (["replay", VISITS_PATH, "-c", AB_TEST_CONFIG_PATH, "--json", "--every", "100"], "", "Broken pipe"),
    ],
)
def test_unwritable_standard_output_gives_one_line_and_status_1(arguments, redirection, cause):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as broken_pipe:
        result = subprocess.run(
            [
                "sh",
                "-c",
                f'exec "$@" {redirection}',
                "sh",
                Path(sys.executable).with_name("olos"),
                *arguments,
            ],
            stdout=broken_pipe,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (result.returncode, result.stderr) == (1, f"olos: cannot write to standard output: {cause}\n")
