"""Compares ``olos replay --shuffle`` on real studies with DoubleML's cross-fitted estimates."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.reference_data import get_reference_path
from benchmarks.study.cell import Cell, Finding, Result, check_upper_limit

OLOS_EXECUTABLE = Path(sys.executable).with_name("olos")
STUDY_NAMES = ["hillstrom", "ist", "actg175", "sipp_401k", "rhc", "lalonde_cps"]
PARTITION_COUNTS = {"1 partition": 1, "4 partitions": 4}


def load_study(name: str) -> dict:
    """Return the description and reference estimates of the study ``name``."""
    return json.loads(get_reference_path("references.json").read_text())["studies"][name]


def replay_study(name: str, *options: str) -> list[dict]:
    """Return the estimate records of the study ``name``, with a learned propensity like the references."""
    study = load_study(name)
    experiment = {
        "name": name,
        "treatment": study["treatment"]["column"],
        "control": study["treatment"]["control"],
        "arms": study["treatment"]["treated"],
        "numeric": study["numeric"],
        "categorical": study["categorical"],
    }
    tables = [
        ("experiments", experiment),
        *(("experiments.outcomes", outcome) for outcome in study["outcomes"]),
    ]
    config_text = "".join(
        f"[[{title}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for title, table in tables
    )
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory, "olos.toml")).write_text(config_text)
        command = [
            OLOS_EXECUTABLE,
            "replay",
            get_reference_path(study["file"]),
            "-c",
            config_path,
            "--json",
            *options,
        ]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def run_study(name: str, seed: int) -> Result:
    options = "--shuffle", "--seed", str(seed), "--partitions"
    return {label: replay_study(name, *options, str(count)) for label, count in PARTITION_COUNTS.items()}


def evaluate_study(name: str, results: list[Result]) -> list[Finding]:
    findings = []
    for label in results[0]:
        records = [record for result in results for record in result[label]]
        kinds = {tuple(problem["kind"] for problem in record["problems"]) for record in records}
        expected = ("overlap",) if name == "lalonde_cps" else ()
        actual = "; ".join(", ".join(run_kinds) or "none" for run_kinds in sorted(kinds))
        target = ", ".join(expected) or "none"
        findings.append(Finding(f"problems, {label}", actual, target, kinds == {expected}))
        if not expected:
            findings += compare_with_references(name, records, label)
    return findings


def compare_with_references(name: str, records: list[dict], label: str) -> list[Finding]:
    """Return findings for the worst contrast. The misspecified linear reference for 401(k) is excluded."""
    distances, is_close, std_error_ratios = [], [], []
    for contrast in load_study(name)["contrasts"]:
        key = contrast["outcome"], str(contrast["arm"])
        contrast_records = [record for record in records if (record["outcome"], record["arm"]) == key]
        estimate, boosted = median(record["estimate"] for record in contrast_records), contrast["boosted"]
        references = [boosted] if name == "sipp_401k" else [boosted, contrast["linear"]]
        distances.append((estimate - boosted["estimate"]) / boosted["std_error"])
        reference_estimates = [reference["estimate"] for reference in references]
        is_close.append(
            abs(distances[-1]) <= 1 or min(reference_estimates) <= estimate <= max(reference_estimates)
        )
        std_error = median(record["std_error"] for record in contrast_records)
        std_error_ratios.append(std_error / max(reference["std_error"] for reference in references))
    farthest = max(distances, key=abs)
    return [
        Finding(
            f"standard errors from boosting, {label}",
            f"{farthest:+.2f}",
            "within 1, or between the references",
            all(is_close),
        ),
        check_upper_limit(f"standard error against the reference's, {label}", max(std_error_ratios), 1.15),
    ]


CELLS = [
    Cell(f"real-{name}", 5, partial(run_study, name), partial(evaluate_study, name)) for name in STUDY_NAMES
]
