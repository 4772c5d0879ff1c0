"""`olos replay` compared with pandas and DoubleML, each as a process on the same file."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.speed.measure import measure_median_costs, print_table
from benchmarks.speed.peers.environment import install_peer_environment
from estimators.simulation import handbook
from tests.support.handbook import build_experiment_config
from tests.support.workers import OLOS_EXECUTABLE

ROW_COUNT, COVARIATE_COUNT = 1_000_000, 20
MIN_SPEEDUPS = {"linear": 3, "boosted": 10}
# A child inherits its parent's peak memory, so this small wrapper starts the command and prints its peak in
# KiB.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def main(scale, repeat_count):
    covariates, treatment, outcome = handbook(
        np.random.default_rng(0), int(ROW_COUNT * scale), COVARIATE_COUNT
    )
    columns = {f"w{column}": values for column, values in enumerate(covariates.round(4).T)}
    table = pa.table(columns | {"a": treatment, "y": outcome.astype(int)})
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory) / "olos.toml").write_text(build_experiment_config(COVARIATE_COUNT))
        for name, write in {"rows.csv": csv.write_csv, "rows.parquet": parquet.write_table}.items():
            write(table, config_path.with_name(name))
            yield from _compare_programs(config_path.with_name(name), config_path, len(table), repeat_count)


def _compare_programs(data_path, config_path, row_count, repeat_count):
    commands = {"olos": [OLOS_EXECUTABLE, "replay", data_path, "-c", config_path, "--json"]}
    commands |= {
        peer: [install_peer_environment(), "-m", "benchmarks.speed.peers.double_ml", peer, data_path]
        for peer in MIN_SPEEDUPS
    }
    estimates, megabytes = {}, {}

    def run_program(name):
        output, peak_kib = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *commands[name]]
        ).splitlines()
        estimates[name] = json.loads(output)["estimate"] if name == "olos" else float(output)
        megabytes[name] = int(peak_kib) * 1024 / 1e6

    costs = measure_median_costs({name: partial(run_program, name) for name in commands}, repeat_count)
    print_table(
        f"{data_path.name}: {row_count:,} rows, {COVARIATE_COUNT} covariates; "
        "linear and boosted are DoubleML",
        ["Program", "CPU s", "Wall s", "Peak MB", "Estimate"],
        [
            (
                name,
                *(f"{seconds:.1f}" for seconds in cost),
                f"{megabytes[name]:.0f}",
                f"{estimates[name]:.4f}",
            )
            for name, cost in costs.items()
        ],
    )
    for peer, min_speedup in MIN_SPEEDUPS.items():
        is_faster = costs[peer].cpu_seconds >= min_speedup * costs["olos"].cpu_seconds
        yield f"{data_path.name}: {min_speedup} times less CPU than {peer} DoubleML", is_faster
        yield (
            f"{data_path.name}: a quarter of {peer} DoubleML's memory",
            megabytes[peer] >= 4 * megabytes["olos"],
        )
