"""Runs the study's cells in parallel and prints a Markdown table. Finished runs are cached."""

import os
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from benchmarks.cache import create_cache_directory, run_cached
from benchmarks.reference_data import MissingReferenceDataError
from benchmarks.study.cell import Cell, Finding
from benchmarks.study.registry import CELLS, run_cell

SOURCE_PATTERNS = "estimators/**/*.py", "consumer/**/*.py", "benchmarks/study/*.py", "benchmarks/designs.py"


def select_cells(patterns: list[str]) -> list[Cell]:
    """Return the cells whose names match any of the glob ``patterns``. Each pattern must match a cell."""
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in CELLS):
            raise typer.BadParameter(f"no cell matches {pattern}; the cells are {', '.join(CELLS)}")
    return [cell for name, cell in CELLS.items() if any(fnmatch(name, pattern) for pattern in patterns)]


CellPatterns = Annotated[list[str] | None, typer.Argument(help=f"Names or patterns of: {', '.join(CELLS)}")]
RunCountOption = Annotated[
    int | None, typer.Option(min=1, help="Runs of each cell, instead of the cell's default.")
]


def main(
    cells: CellPatterns = None,
    runs: RunCountOption = None,
    first_seed: int = 0,
    processes: int = os.cpu_count() or 1,
) -> None:
    """Example: make study ARGS='handbook-* --runs 50'. Exits with 1 if a figure misses its target."""
    selected_cells, cache_directory, has_failed = (
        select_cells(cells or ["*"]),
        create_cache_directory("study", *SOURCE_PATTERNS),
        False,
    )
    print("| Cell | Runs | Measure | Result | Target | Met |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor(processes) as pool:
        for cell in selected_cells:
            seeds = range(first_seed, first_seed + (runs or cell.run_count))
            futures = [
                pool.submit(
                    run_cached, cache_directory / f"{cell.name}.{seed}.json", run_cell, cell.name, seed
                )
                for seed in seeds
            ]
            tracked_futures = track(futures, cell.name, console=Console(stderr=True), transient=True)
            try:
                findings = cell.evaluate([future.result() for future in tracked_futures])
            except MissingReferenceDataError as error:
                findings = [Finding(f"skipped: {error}", "")]
            for finding in findings:
                row = cell.name, len(seeds), finding.measure, finding.value, finding.target, finding.status
                print("|", " | ".join(map(str, row)), "|", flush=True)
                has_failed |= finding.passed is False
    raise typer.Exit(int(has_failed))


if __name__ == "__main__":
    typer.run(main)
