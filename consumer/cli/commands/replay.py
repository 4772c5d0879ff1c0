"""``olos replay``: runs the service's pipeline on files."""

import os
import shutil
import sys
from collections import deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from consumer.cli.console import print_message
from consumer.cli.options import ConfigOption, JsonOption, OptionalDataArgument, SourceOption
from consumer.errors import UsageError
lazy from consumer.cli.file_input import DecodedFiles
lazy from consumer.cli.printing import print_estimates
lazy from consumer.config import Settings, load_settings
lazy from consumer.decoding.timestamps import MIN_EVENT_TIME, parse_times
lazy from consumer.files.inputs import resolve_input_files, select_row_experiments
lazy from consumer.http.page import render_report
lazy from consumer.join.plan import JoinPlan, create_join_plans
lazy from consumer.metrics.chart_history import ChartHistory
lazy from consumer.runtime.replay import InterimReport, JoinReplay, Replay, combine_reports, shuffle_batches

# The start of the year 9000 in microseconds. A window later must still be a valid datetime.
_MAX_WATERMARK = 221_845_392_000_000_000


def replay_file(
    config: ConfigOption,
    data: OptionalDataArgument = None,
    sources: SourceOption = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The final watermark. Default: the latest event time less grace."),
    ] = None,
    partitions: Annotated[
        int, typer.Option(metavar="N", min=1, max=1024, help="Split the rows or units among N tasks.")
    ] = 1,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Take the rows in a random order.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The random seed for --shuffle.")] = 0,
    json: JsonOption = False,
    every: Annotated[
        int | None, typer.Option(metavar="ROWS", min=1, help="Print running estimates too.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write the status page.")] = None,
) -> None:
    """Estimate the effects in files of rows or events, as the service would from topics.

    Example: olos replay visits.csv -c olos.toml --shuffle --report visits.html
    """
    if not (data or sources):
        raise UsageError("give a file as DATA, or --source NAME=FILE for each source")
    settings = load_settings(config)
    plans = create_join_plans(settings)
    _validate_order_options(settings, plans, until, shuffle)
    watermark = None if until is None else _parse_watermark(until)
    files = resolve_input_files(settings, plans, data, sources or ())
    if report:
        _validate_report_path(report, config, *(file.path for file in files))
    history = ChartHistory(settings, axis="rows")
    show_reports = partial(_show_reports, history=history, as_json=json)
    with DecodedFiles(settings, plans, files, partitions) as decoded:
        batches = decoded.read_batches(show_progress=not (every and sys.stdout.isatty()))
        reports = []
        if decoded.row_settings:
            rows = Replay(decoded.row_settings, partitions)
            ordered = [shuffle_batches(batches, seed)] if shuffle else batches
            show_reports(rows.process_batches(ordered, print_interval=every, chart=bool(report)))
            reports.append(rows.finish())
        deque(batches, maxlen=0)
        for join in decoded.joins:
            units = JoinReplay(settings, join)
            show_reports(
                units.process_batches(
                    units.release_batches(watermark), print_interval=every, chart=bool(report)
                )
            )
            reports.append(units.finish())
    final_report = combine_reports(settings, reports)
    for line in decoded.build_validation_report(final_report.experiments):
        print_message(line)
    print_estimates(final_report.records, json, settings)
    for experiment in final_report.experiments:
        for alarm in experiment.cleared:
            print_message(f"{experiment.name}: earlier drift: {alarm.message}")
    if report:
        history.add_report(final_report)
        title = ", ".join(file.path.name for file in files)
        try:
            _write_atomically(report, render_report(history, title=title).encode(errors="replace"))
        except OSError as error:
            raise UsageError(f"cannot write {report}: {error.strerror}") from None


def _show_reports(interim_reports: Iterable[InterimReport], history: ChartHistory, as_json: bool) -> None:
    for interim in interim_reports:
        if interim.is_charted:
            history.add_report(interim.report)
        if interim.is_printed:
            print_estimates(interim.report.records, as_json, history.settings)


def _validate_order_options(
    settings: Settings, plans: list[JoinPlan], until: str | None, shuffle: bool
) -> None:
    if until and not plans:
        raise UsageError("--until is for experiments with a source, or with time and grace")
    if shuffle and not select_row_experiments(settings):
        raise UsageError(
            "--shuffle is for rows in file order, and every experiment here is scored in time order"
        )


def _parse_watermark(text: str) -> int:
    if not MIN_EVENT_TIME <= (watermark := int(parse_times([text]).times[0])) < _MAX_WATERMARK:
        raise UsageError(f"--until {text}: expected a time from 1975 on, such as 2026-03-01T09:00:00Z")
    return watermark


def _validate_report_path(report: Path, *input_paths: Path) -> None:
    if report.is_dir() or not report.parent.is_dir():
        raise UsageError(f"cannot write {report}: name a file in a directory that exists")
    if report.resolve() in map(Path.resolve, input_paths):
        raise UsageError(f"the report would overwrite {report}")


def _write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at ``path`` with ``content``, or else leave it unchanged and raise OSError."""
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        path.write_bytes(content)
        return
    path = path.resolve()
    temporary_path = path.with_name(f".olos-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
