"""`make chaos`: seeded faults on three brokers and up to four workers, under each group protocol."""

import shutil
import tempfile
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from benchmarks.chaos.checks import ROW_CHECKS
from benchmarks.chaos.events import EVENT_CHECKS, EventFiles
from benchmarks.chaos.stream import RecordFile, Workload
from benchmarks.chaos.trial import run_trial
from benchmarks.speed.measure import print_table
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.topics import TopicClient
from tests.support.service import PROTOCOLS, Service

LOG_DIRECTORY = Path(".cache/chaos")


def main(
    rows: int = 5_000_000,
    events: Annotated[bool, typer.Option("--events", help="Send raw exposures and orders.")] = False,
    faults: int = 50,
    seed: int = 0,
    protocol: Annotated[list[str] | None, typer.Option(help="classic or consumer; by default both.")] = None,
):
    """Exits with 1 if a check fails. The workers' logs are left in .cache/chaos."""
    workload_type, checks = (EventFiles, EVENT_CHECKS) if events else (RecordFile, ROW_CHECKS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        records = workload_type.write(Path(temporary_directory), rows, seed)
        passed = [_run_protocol(records, checks, name, faults, seed) for name in protocol or PROTOCOLS]
    raise typer.Exit(0 if all(passed) else 1)


def _run_protocol(records: Workload, checks, protocol, fault_count, seed):
    """Run one trial under ``protocol``, print its tables, and return whether every check passed."""
    log_directory = LOG_DIRECTORY / protocol
    shutil.rmtree(log_directory, ignore_errors=True)
    log_directory.mkdir(parents=True)
    with (
        Cluster(3) as cluster,
        Service(TopicClient(cluster.get_bootstrap_servers()), log_directory) as service,
    ):
        recoveries = run_trial(cluster, service, records, protocol, fault_count, seed)
        results = {invariant: check(service, records) for invariant, check in checks.items()}
    print_table(
        f"{protocol} protocol: {records.row_count:,} records, {fault_count} faults, seed {seed}",
        ["Check", "Result", "Found"],
        [
            (invariant, "pass" if has_passed else "FAIL", description)
            for invariant, (has_passed, description) in results.items()
        ],
    )
    print_table(
        "Seconds to a fresh estimate: median (longest)",
        ["Fault", "Timed", "From its start", "From its end"],
        [
            _format_recovery_times(kind, recoveries)
            for kind in sorted({recovery.kind for recovery in recoveries})
        ],
    )
    return all(has_passed for has_passed, _ in results.values())


def _format_recovery_times(kind, recoveries):
    kinds, *times = zip(*(recovery for recovery in recoveries if recovery.kind == kind), strict=True)
    return (
        kind.replace("_", " "),
        len(kinds),
        *(f"{median(seconds):.1f} ({max(seconds):.1f})" for seconds in times),
    )


typer.run(main)
