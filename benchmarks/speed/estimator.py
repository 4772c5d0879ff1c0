"""The estimator alone on 2,000 covariates, compared with Vowpal Wabbit fitting one logistic model."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measure import Cost, measure_median_costs, print_table
from benchmarks.speed.peers.environment import install_peer_environment
from estimators import OneStep
from estimators.simulation import handbook

ROW_COUNT, COVARIATE_COUNT = 1_000_000, 2_000
BATCH_SIZE = 5_000
SHORT_PASS_COUNT, LONG_PASS_COUNT = 2, 42


def main(scale, repeat_count):
    batch_count = max(1, int(ROW_COUNT * scale / BATCH_SIZE))
    costs = {
        "OneStep, defaults": _measure_one_step(batch_count),
        "Vowpal Wabbit, from its cache": _measure_vowpal_wabbit(repeat_count),
    }
    print_table(
        f"{batch_count * BATCH_SIZE:,} rows, {COVARIATE_COUNT:,} covariates",
        ["Learner", "Rows a CPU second", "Rows a wall second"],
        [(name, *(f"{1 / seconds:,.0f}" for seconds in cost)) for name, cost in costs.items()],
    )
    olos_cost, peer_cost = costs.values()
    yield "twice the rows a CPU second of Vowpal Wabbit", peer_cost.cpu_seconds >= 2 * olos_cost.cpu_seconds


def _measure_one_step(batch_count):
    rng, estimator, elapsed_seconds = np.random.default_rng(0), OneStep(outcome="binary"), np.zeros(2)
    for _ in range(batch_count):
        rows = handbook(rng, BATCH_SIZE, COVARIATE_COUNT)
        elapsed_seconds -= time.process_time(), time.perf_counter()
        estimator.update(*rows)
        elapsed_seconds += time.process_time(), time.perf_counter()
    return Cost(*elapsed_seconds / (batch_count * BATCH_SIZE))


def _measure_vowpal_wabbit(repeat_count):
    """Return the cost per row, which is constant, so passes over one cached batch emulate a long stream."""
    covariates, treatment, outcome = handbook(np.random.default_rng(0), BATCH_SIZE, COVARIATE_COUNT)
    line_format = "%d | " + " ".join(f"{column}:%.4f" for column in range(COVARIATE_COUNT + 1))
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory) / "rows.vw"
        np.savetxt(data_path, np.column_stack([2 * outcome - 1, covariates, treatment]), fmt=line_format)
        command = [install_peer_environment(), "-m", "benchmarks.speed.peers.vowpal", data_path]
        runs = {
            pass_count: partial(subprocess.run, [*command, str(pass_count)], check=True)
            for pass_count in (SHORT_PASS_COUNT, LONG_PASS_COUNT)
        }
        runs[SHORT_PASS_COUNT]()
        short_cost, long_cost = measure_median_costs(runs, repeat_count).values()
    return Cost(*np.subtract(long_cost, short_cost) / ((LONG_PASS_COUNT - SHORT_PASS_COUNT) * BATCH_SIZE))
