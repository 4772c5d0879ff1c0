"""Measures the cost of child processes, and prints Markdown tables."""

import resource
import time
from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float


def measure_cost(run):
    """Return the cost of the child processes that ``run`` starts and waits for, over all their threads."""
    start_cpu_seconds, start_time = _get_children_cpu_seconds(), time.perf_counter()
    run()
    return Cost(_get_children_cpu_seconds() - start_cpu_seconds, time.perf_counter() - start_time)


def _get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_median_costs(runs, repeat_count):
    """Return the median cost of each of ``runs`` by name. Interleaving spreads machine load equally."""
    rounds = [{name: measure_cost(run) for name, run in runs.items()} for _ in range(repeat_count)]
    return {name: Cost(*map(median, zip(*(costs[name] for costs in rounds), strict=True))) for name in runs}


def print_table(title, columns, rows):
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=160).print(title, table)
