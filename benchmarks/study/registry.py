"""Every cell by name. Separate from ``__main__``, which a pool's worker processes cannot import."""

from benchmarks.study import accuracy, drift, events, real_studies, robustness
from benchmarks.study.cell import Result

CELLS = {
    cell.name: cell
    for cell in [*accuracy.CELLS, *robustness.CELLS, *real_studies.CELLS, *drift.CELLS, *events.CELLS]
}


def run_cell(name: str, seed: int) -> Result:
    return CELLS[name].run(seed)
