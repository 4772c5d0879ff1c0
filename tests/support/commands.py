"""Runs the command line in the test's process, which is faster than a subprocess."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from consumer.cli.main import main
from consumer.files import DataFile

EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[2] / "examples"
VISITS_PATH, AB_TEST_CONFIG_PATH = EXAMPLES_DIRECTORY / "visits.csv", EXAMPLES_DIRECTORY / "ab_test.toml"


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        assert self.exit_status == 0, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]


def run_command(*arguments):
    """Run ``olos`` with ``arguments``, and return the exit status and the captured output."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        patch.object(sys, "argv", ["olos", *map(str, arguments)]),
        patch.dict("os.environ", COLUMNS="110"),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return CommandResult(exit_info.value.code or 0, stdout.buffer.getvalue().decode(), stderr.getvalue())


def write_modified_config(directory, old, new):
    """Write the A/B test example to ``directory`` with ``old`` replaced by ``new``, and return the path."""
    text = AB_TEST_CONFIG_PATH.read_text()
    assert old in text
    (directory / "olos.toml").write_text(text.replace(old, new))
    return directory / "olos.toml"


def write_visits_as_json_lines(directory):
    """Write the example visits to ``directory`` as JSON Lines, and return the path."""
    messages = [
        message
        for batch in DataFile(VISITS_PATH, None, include_all_columns=True)
        for message in batch.encode_messages()
    ]
    (directory / "visits.jsonl").write_bytes(b"\n".join(messages))
    return directory / "visits.jsonl"
