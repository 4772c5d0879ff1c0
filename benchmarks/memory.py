"""Peak memory of ``olos replay`` at a million and at ten million rows, for each file format.

Every row has a new unit and every tenth a new category, so an unbounded table would raise the peak.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

lazy import numpy as np
lazy import polars as pl

ROW_COUNTS = (10**6, 10**7)
FORMATS = ("csv", "jsonl", "parquet")
MAX_GROWTH_RATIO = 1.15
CONFIG = """
[[experiments]]
name = "memory"
unit = "id"
treatment = "arm"
control = 0
arms = [1]
numeric = ["w0", "w1", "w2", "w3"]
categorical = ["shop"]
segments = ["region"]
outcomes = [{ field = "y", type = "binary" }]
"""


def write_data_file(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    covariates = {f"w{column}": rng.uniform(-1, 1, row_count).round(4) for column in range(4)}
    level_counts = {"arm": 2, "y": 2, "region": 8}
    labels = {name: rng.integers(count, size=row_count) for name, count in level_counts.items()}
    table = pl.DataFrame(
        {"id": np.arange(row_count), "shop": np.arange(row_count) // 10, **covariates, **labels}
    )
    if path.suffix == ".parquet":
        # A single row group is the worst case.
        table.write_parquet(path, row_group_size=row_count)
    elif path.suffix == ".csv":
        table.write_csv(path)
    else:
        table.write_ndjson(path)


def measure_peak_megabytes(directory: Path, suffix: str, row_count: int) -> float:
    data_path = directory / f"data.{suffix}"
    # A child inherits its parent's peak memory, so a separate process writes the file.
    writer = multiprocessing.Process(target=write_data_file, args=(data_path, row_count))
    writer.start()
    writer.join()
    command = [Path(sys.executable).with_name("olos"), "replay", data_path, "-c", directory / "olos.toml"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    data_path.unlink()
    if status:
        sys.exit(f"olos replay failed on {data_path.name}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "olos.toml").write_text(CONFIG)
        peaks = {
            suffix: [measure_peak_megabytes(Path(directory), suffix, row_count) for row_count in ROW_COUNTS]
            for suffix in FORMATS
        }
    for suffix, (small_peak, large_peak) in peaks.items():
        print(
            f"{suffix:8} {small_peak:4.0f} MB at {ROW_COUNTS[0]:,} rows, "
            f"{large_peak:4.0f} MB at {ROW_COUNTS[1]:,}"
        )
    if any(large_peak > MAX_GROWTH_RATIO * small_peak for small_peak, large_peak in peaks.values()):
        sys.exit("memory grew with the number of rows")


if __name__ == "__main__":
    main()
