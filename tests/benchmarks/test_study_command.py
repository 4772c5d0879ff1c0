import os
import subprocess
import sys

from benchmarks.cache import REPOSITORY_ROOT


def run_study(*arguments):
    """Run the study command without reference data, and return the rows of its table."""
    command = [sys.executable, "-m", "benchmarks.study", *arguments, "--processes", "1"]
    environment = os.environ | {"OLOS_REFERENCE_DATA": ""}
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return [line.strip("| ").split(" | ") for line in result.stdout.splitlines()[2:]]


def test_one_run_judges_a_width_but_no_rate():
    rows = run_study("randomised", "--runs", "1")
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("randomised", "1", status) for status in ("yes", "yes", "not judged", "not judged")
    ]


def test_cell_without_reference_data_is_skipped():
    (row,) = run_study("real-rhc", "--runs", "1")
    assert row[2].startswith("skipped: set OLOS_REFERENCE_DATA to a directory that contains references.json")
