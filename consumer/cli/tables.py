"""Renders estimate records as terminal tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from consumer.cli.console import escape_control_characters
from consumer.reporting.formatting import (
    DisplayedEffect,
    format_interval,
    format_number,
    get_displayed_effect,
)
from consumer.reporting.schemas import EstimateRecord, Problem, RecordKey

VERDICT_STYLES = {
    "benefit": "bold green",
    "harm": "bold red",
    "unhealthy": "bold yellow",
    "within_margin": "cyan",
}


def render_estimates(records: Iterable[EstimateRecord], harm_keys: Collection[RecordKey]) -> RenderableType:
    """Return a table for each experiment and outcome, followed by the experiment's problems and alarms.

    ``harm_keys`` identifies the ``records`` whose decision interval shows harm.
    """
    parts: list[RenderableType] = []
    for name, experiment_records in _group_records(records, lambda record: record.experiment).items():
        for outcome, outcome_records in _group_records(
            experiment_records, lambda record: record.outcome
        ).items():
            heading = _escape_text(f"{name}: {outcome}", "bold")
            if pending_count := outcome_records[0].n_pending:
                heading.append(f" ({pending_count:,} units pending)", "not bold")
            parts += [Text(), heading, _build_table(outcome_records)]
        parts += _format_masked_harm(experiment_records, harm_keys)
        parts += format_problems(experiment_records)
        parts += _format_alarms(experiment_records)
    return Group(*parts[1:])


def _group_records(
    records: Iterable[EstimateRecord], get_key: Callable[[EstimateRecord], str]
) -> dict[str, list[EstimateRecord]]:
    groups: dict[str, list[EstimateRecord]] = {}
    for record in records:
        groups.setdefault(get_key(record), []).append(record)
    return groups


def _build_table(records: Sequence[EstimateRecord]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    # On a narrow terminal only the names wrap, so that no number is truncated.
    table.add_column("arm", overflow="fold")
    for heading in ("n_arm", "n_ctrl", "effect", "interval", "unadjusted"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    for arm_records in _group_records(records, lambda record: record.arm).values():
        for record in sorted(arm_records, key=lambda record: record.segment or ""):
            for cells in _build_rows(record):
                table.add_row(*cells, style="dim" if record.segment else None)
    return table


def _build_rows(record: EstimateRecord) -> list[list[Text | str]]:
    """Return the table rows of ``record``. The verdict is in the row of the effect that it is based on."""
    name = _escape_text(f" {record.segment}" if record.segment else record.arm)
    unadjusted = format_number(record.unadjusted.estimate if record.unadjusted else None, record.interval)
    verdict = Text(record.verdict, VERDICT_STYLES.get(record.verdict, ""))
    all_time_cells: list[Text | str] = [
        name,
        *_format_row_counts(record),
        *_format_effect(record),
        unadjusted,
    ]
    if record.since_change:
        effect = get_displayed_effect(record)
        since_change_cells = [*_format_total_count(effect.row_count), *_format_effect(effect)]
        return [all_time_cells, ["  since change", *since_change_cells, "", verdict]]
    return [[*all_time_cells, verdict]]


def _format_effect(effect: EstimateRecord | DisplayedEffect) -> list[str]:
    return [format_number(effect.estimate, effect.interval), format_interval(effect.interval)]


def _format_row_counts(record: EstimateRecord) -> list[str]:
    if record.n_arm is None or record.n_control is None:
        return _format_total_count(record.n)
    return [f"{record.n_arm:,}", f"{record.n_control:,}"]


def _format_total_count(row_count: int) -> list[str]:
    """Return the two count cells for a ``row_count`` that is not split by arm."""
    return [f"{row_count:,}", "total"]


def _format_masked_harm(
    records: Iterable[EstimateRecord], harm_keys: Collection[RecordKey]
) -> Iterator[Text]:
    """Yield a line for each record whose key is in ``harm_keys`` and whose verdict is not ``harm``."""
    for record in records:
        if record.key in harm_keys and record.verdict != "harm":
            yield _escape_text(
                f"interval shows harm: {record.arm} on {record.outcome}{_format_segment_suffix(record)}, "
                f"{format_interval(record.decision_interval)}",
                VERDICT_STYLES["harm"],
            )


def format_problems(records: Sequence[EstimateRecord]) -> Iterator[Text]:
    """Yield a line for each distinct problem of ``records``, with its segment if only a segment has it."""
    segment_suffixes: dict[Problem, str] = {}
    for record in sorted(records, key=lambda record: record.segment is not None):
        for problem in record.problems:
            segment_suffixes.setdefault(problem, _format_segment_suffix(record))
    for problem, suffix in segment_suffixes.items():
        yield _escape_text(f"{problem.kind}{suffix}: {problem.message}", "yellow")


def _format_alarms(records: Iterable[EstimateRecord]) -> Iterator[Text]:
    for message in dict.fromkeys(f"drift: {alarm.message}" for record in records for alarm in record.drift):
        yield _escape_text(message, "magenta")


def _format_segment_suffix(record: EstimateRecord) -> str:
    return f" in {record.segment}" if record.segment else ""


def _escape_text(text: str, style: str = "") -> Text:
    """Return ``text``, which may be user data, with Rich markup and terminal escape sequences disabled."""
    return Text(escape_control_characters(text), style)
