"""`make bench`: each part prints a table, and yields a description and a result for each target."""

from enum import StrEnum
from typing import Annotated

import typer

from benchmarks.speed import (
    commands,
    estimator,
    features,
    join,
    join_state,
    latency,
    quix,
    replay,
    scaling,
    service,
    statistics,
    steady_state,
)

PARTS = {
    "service": service.main,
    "quix": quix.main,
    "join": join.main,
    "join_state": join_state.main,
    "scaling": scaling.main,
    "latency": latency.main,
    "estimator": estimator.main,
    "replay": replay.main,
    "features": features.main,
    "running": steady_state.main,
    "commands": commands.main,
    "statistics": lambda *_: statistics.main(),
}
Part = StrEnum("Part", list(PARTS))


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    scale: Annotated[float, typer.Option(help="Multiplies the number of rows.")] = 1.0,
    repeats: int = 3,
):
    """Benchmark olos against its peers. Exits with 1 if a target is missed."""
    targets = [target for part in parts or Part for target in PARTS[part](scale, repeats) or ()]
    for target, is_met in targets:
        print("met   " if is_met else "MISSED", target)
    raise typer.Exit(0 if all(is_met for _, is_met in targets) else 1)


typer.run(main)
