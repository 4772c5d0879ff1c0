"""Reruns the chapter's study on all cores, draws the figures and prints a Markdown table."""

import math
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from benchmarks.cache import REPOSITORY_ROOT, create_cache_directory
from benchmarks.chapter.curves import compute_curves
from benchmarks.chapter.data_set import MINIBATCH_SIZE, StudySize
from benchmarks.chapter.deadline import run_before_deadline
from benchmarks.chapter.figures import draw_study, draw_weights
from estimators.simulation import CONFOUNDER_COUNT


def main(
    data_sets: Annotated[int, typer.Option(min=2)] = 1000,
    rows: Annotated[int, typer.Option(min=MINIBATCH_SIZE, help="Rows in each data set.")] = 1_000_000,
    covariates: Annotated[int, typer.Option(min=CONFOUNDER_COUNT)] = 2000,
    discard: Annotated[int, typer.Option(min=0, help="K₀, in minibatches of 100 rows.")] = 500,
    minutes: Annotated[float, typer.Option(min=0, help="Start no data set after this long.")] = math.inf,
    processes: Annotated[int, typer.Option(min=1)] = os.cpu_count() or 1,
    figures: Annotated[Path, typer.Option(file_okay=False, help="The output directory.")] = REPOSITORY_ROOT
    / "docs"
    / "images",
) -> None:
    """Example: make chapter ARGS='--minutes 20'. Finished data sets are cached, so a run resumes."""
    size, deadline = StudySize(rows, covariates, discard), time.time() + 60 * minutes
    cache_directory = create_cache_directory(
        "chapter", "estimators/**/*.py", "benchmarks/chapter/data_set.py"
    )
    pool = ProcessPoolExecutor(processes, initializer=threadpool_limits, initargs=(1,))
    try:
        futures = [
            pool.submit(run_before_deadline, cache_directory, size, seed, deadline)
            for seed in range(data_sets)
        ]
        for future in track(as_completed(futures), "Data sets", data_sets, console=Console(stderr=True)):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    results = [result for future in futures if (result := future.result())]
    if len(results) < 2:
        raise typer.BadParameter(
            "fewer than two data sets finished; increase the time limit", param_hint="--minutes"
        )

    bias, variance = compute_curves(size, results)
    figures.mkdir(parents=True, exist_ok=True)
    draw_study(size, len(results), bias, variance, figures)
    draw_weights(figures)
    row_count = size.get_analysis_row_counts()[-1]
    print(f"{len(results):,} data sets of {row_count:,} rows and {covariates:,} covariates\n")
    print("| Estimator | √n × bias | n × variance |\n|---|---|---|")
    for name in bias:
        cells = [
            f"{curve.mean[-1]:.3f} ± {curve.std_error[-1]:.3f}" for curve in (bias[name], variance[name])
        ]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    typer.run(main)
