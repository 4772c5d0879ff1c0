"""The statistics compared with River's, which have only scalar updates."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from river import stats
from threadpoolctl import threadpool_limits

from estimators.statistics import Covariance, Mean, Moments, Quantile, Variance
from estimators.statistics.weights import EqualWeight, ExponentialWeight, LearningRate

SMALL_ARRAY_SIZE, LARGE_ARRAY_SIZE, SCALAR_UPDATE_COUNT = 10**3, 10**7, 50_000
WEIGHTS = {"equal": EqualWeight(), "exponential": ExponentialWeight(0.1), "learning rate": LearningRate()}
# River has no learning-rate weights, so the baseline is its fastest counterpart under any weight.
COUNTERPARTS: dict[str, tuple[Callable[..., Any], list[Callable[[], Any]]]] = {
    "Mean": (Mean, [stats.Mean, stats.EWMean]),
    "Variance": (Variance, [stats.Var, stats.EWVar]),
    "Moments": (Moments, [stats.Kurtosis]),
    "Covariance (2 columns)": (Covariance, [stats.Cov]),
    "Quantile": (partial(Quantile, 0.5), [stats.Quantile]),
}


def measure_nanoseconds(run: Callable[[], object], value_count: int, call_count: int = 1) -> float:
    """Return the CPU nanoseconds per value of ``run``, as the minimum of three repeats."""
    return (
        min(timeit.repeat(run, timer=time.process_time, number=call_count, repeat=3))
        / call_count
        / value_count
        * 1e9
    )


def measure_scalar_updates(factory: Callable[[], Any], data: np.ndarray) -> float:
    values = data[:SCALAR_UPDATE_COUNT].tolist()

    def run() -> None:
        update = factory().update
        if data.ndim == 1:
            for value in values:
                update(value)
        else:
            for x, y in values:
                update(x, y)

    return measure_nanoseconds(run, SCALAR_UPDATE_COUNT)


def measure_array_update(factory: Callable[[], Any], data: np.ndarray) -> float:
    return measure_nanoseconds(
        lambda: factory().update(data), len(data), call_count=max(1, 200_000 // len(data))
    )


def main() -> None:
    table = Table(title="Statistics: CPU ns a value (times as fast as River)")
    for heading in ("Statistic", "Weight", "River", "10³ values", "10⁷ values", "One scalar"):
        table.add_column(heading)
    pairs = np.random.default_rng(0).normal(size=(LARGE_ARRAY_SIZE, 2))
    with threadpool_limits(1):
        for name, (olos_factory, river_factories) in COUNTERPARTS.items():
            data = pairs if olos_factory is Covariance else pairs.ravel()[:LARGE_ARRAY_SIZE]
            river_cost = min(measure_scalar_updates(factory, data) for factory in river_factories)
            for label, weight in WEIGHTS.items():
                factory = partial(olos_factory, weight)
                costs = [
                    measure_array_update(factory, data[:size])
                    for size in (SMALL_ARRAY_SIZE, LARGE_ARRAY_SIZE)
                ]
                scalar = "" if olos_factory is Covariance else f"{measure_scalar_updates(factory, data):.0f}"
                cells = [f"{cost:.1f} ({river_cost / cost:.1f}×)" for cost in costs]
                table.add_row(name, label, f"{river_cost:.0f}", *cells, scalar)
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
