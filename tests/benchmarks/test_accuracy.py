"""Short versions of the accuracy study: the same designs, with fewer runs and rows."""

import numpy as np
import pytest

from benchmarks import designs
from benchmarks.study import accuracy
from benchmarks.study.runs import PartitionedEstimator, run_final_analysis, run_sequential_analysis

CELLS = {cell.name: cell for cell in accuracy.CELLS}


@pytest.mark.parametrize(
    ("name", "run_count"),
    [
        ("handbook-12k", 4),
        ("curved", 3),
        ("clinics", 2),
        ("randomised", 2),
        ("keyed-known", 3),
        ("keyed-learned", 3),
        ("decided-by-sign", 3),
        ("canary-falls", 3),
        ("ramp-logged", 2),
        ("ramp-learned", 2),
    ],
)
def test_cell_meets_every_target(name, run_count):
    cell = CELLS[name]
    findings = cell.evaluate([cell.run(seed) for seed in range(run_count)])
    assert findings
    assert [finding for finding in findings if finding.passed is not True] == []


@pytest.mark.parametrize("partition_count", [1, 12])
def test_verdict_is_early_and_final_interval_is_narrow(partition_count):
    design = designs.build_handbook_design(10)
    verdict_row_counts = [
        run_sequential_analysis(design, seed, 4100, partition_count, stop_at_verdict=True)[
            "verdict_row_count"
        ]
        for seed in range(21)
    ]
    assert np.median(verdict_row_counts) <= 4000
    full_run = run_sequential_analysis(design, 0, 50_000, partition_count, skip_safe_analyses=True)
    assert not full_run["missed"]
    assert full_run["fixed_width_ratio"] <= 1.8


@pytest.mark.parametrize(
    ("design", "run_count"),
    [(designs.build_handbook_design(2000), 1), (designs.build_correlated_design(200, 10), 4)],
    ids=["wide", "correlated"],
)
def test_bias_is_small_with_many_covariates(design, run_count):
    biases = [
        run_final_analysis(design, seed, 18_000, {"": PartitionedEstimator(design, 1)})[""]["bias"]
        for seed in range(run_count)
    ]
    assert abs(np.mean(biases)) < 0.5


def test_fixed_interval_has_nominal_coverage():
    design = designs.build_handbook_design(4)
    covered = [
        run_final_analysis(design, seed, 700, {"one": PartitionedEstimator(design, 1)})["one"]["covered"]
        for seed in range(100)
    ]
    assert 0.89 <= np.mean(covered) < 1


@pytest.mark.parametrize(
    "design",
    [designs.build_canary_design(0.01, 0.01), designs.build_revenue_design()],
    ids=["canary", "revenue"],
)
def test_early_intervals_cover_with_rare_events(design):
    """Without the rare-event variance correction, most of these runs would exclude the true effect."""
    assert sum(run_sequential_analysis(design, seed, 8000, 1)["missed"] for seed in range(20)) <= 2
