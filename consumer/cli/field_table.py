"""Renders how each field of some records was decoded."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from consumer import decoding
from consumer.cli.console import escape_control_characters
from consumer.config import Experiment, Settings
from consumer.config.labels import Scalar, normalize_label
from consumer.decoding.error_messages import format_value
from consumer.decoding.timestamps import parse_times, to_datetime
from consumer.inspection.decoding_observer import get_columns_by_field
from consumer.inspection.event_observer import describe_exposures, get_exposure_rows
from consumer.join.decoder import EventDecoder
from consumer.join.plan import JoinPlan, SourcePlan
from consumer.join.statistics import EVENTS
from estimators.arrays import Floats

_MAX_FIELDS = 100
_MAX_EXAMPLES = 3
_MAX_ELEMENTS = 3


def render_field_table(
    experiment: Experiment, accepted: decoding.Table, rows: decoding.ObservationBatch
) -> Table:
    """Return a table of the configured fields. ``rows`` were decoded from the records in ``accepted``."""
    arms = [experiment.arm_names[arm] for arm in rows.treatment]
    return _render_table(
        experiment.name, list(_list_roles(experiment)), accepted, get_columns_by_field(experiment, rows), arms
    )


def render_source_tables(
    settings: Settings, plan: JoinPlan, source_index: int, messages: Sequence[bytes | None]
) -> Iterator[Table]:
    """Yield a table for the exposures and one for the events of a source, if ``messages`` has valid ones."""
    source_plan, now = plan.sources[source_index], time.time_ns() // 1000
    decoder = EventDecoder(settings, [plan], [source_plan.source.name], now=now)
    records, errors = decoding.Decoder(decoder.settings).json_parser.parse_messages(messages)
    (batch,) = decoder.decode_table(records, errors, np.full(len(records), now))
    title = ": ".join(filter(None, (plan.experiment.name, source_plan.source.name)))
    if exposures := get_exposure_rows(batch):
        experiment = describe_exposures(plan).model_copy(update={"name": title})
        yield render_field_table(experiment, records.take(exposures.index), exposures.rows)
    if (events := batch.tables.get(EVENTS)) and len(events["index"]):
        columns = dict(
            zip((field.field for field in source_plan.value_fields), events["values"].T, strict=True)
        )
        yield _render_table(
            title, list(_list_event_roles(source_plan)), records.take(events["index"]), columns
        )


def _render_table(
    title: str,
    roles: Sequence[tuple[str, str]],
    accepted: decoding.Table,
    columns: Mapping[str, Floats],
    arms: Sequence[str] = (),
) -> Table:
    """Return a table of ``roles``. ``columns`` and ``arms`` were decoded from the records in ``accepted``."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, title_justify="left")
    table.title = Text(escape_control_characters(title), "bold")
    for heading in ("field", "read as", "missing", "examples"):
        table.add_column(heading, justify="right" if heading == "missing" else "left", overflow="fold")
    for field, role in roles[:_MAX_FIELDS]:
        values = accepted.get_values(field)
        missing_fraction = np.isnan(columns[field]).mean() if field in columns else 0
        if role == "treatment":
            decoded = list(arms)
        elif role == "time":
            moments = map(to_datetime, parse_times(values).times.tolist())
            decoded = [f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in moments]
        elif role == "propensity":
            decoded = list(map(_format_numbers, accepted.parse_numbers((field,))))
        elif role in ("filter", "category", "segment", "unit", "event id"):
            decoded = [
                (normalize_label(value) if isinstance(value, Scalar) else format_value(value)) or "missing"
                for value in values
            ]
        else:
            decoded = list(map(_format_numbers, columns[field]))
        table.add_row(
            Text(escape_control_characters(field)),
            role,
            f"{missing_fraction:.0%}",
            Text(_format_examples(values, decoded, role)),
        )
    if len(roles) > _MAX_FIELDS:
        table.add_row(f"and {len(roles) - _MAX_FIELDS:,} more")
    return table


def _list_roles(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Yield each field of ``experiment`` with its role."""
    yield from ((field, "filter") for field in experiment.where)
    yield experiment.treatment, "treatment"
    if isinstance(experiment.propensity, str):
        yield experiment.propensity, "propensity"
    yield from ((outcome.field, f"{outcome.type} outcome") for outcome in experiment.outcomes)
    if experiment.unit:
        yield experiment.unit, "unit"
    if experiment.time:
        yield experiment.time, "time"
    yield from ((field, "segment") for field in experiment.segments)
    yield from ((field, "category") for field in experiment.categorical)
    yield from ((field, "number") for field in experiment.numeric_fields)


def _list_event_roles(source_plan: SourcePlan) -> Iterator[tuple[str, str]]:
    source = source_plan.source
    filter_fields = [*source.where, *(field for measure in source_plan.measures for field in measure.where)]
    yield from ((field, "filter") for field in dict.fromkeys(filter_fields))
    keys = (source.unit, "unit"), (source.time, "time"), (source.id, "event id")
    yield from ((field, role) for field, role in keys if field)
    yield from (
        (field.field, "binary value" if field.type == "binary" else "number")
        for field in source_plan.value_fields
    )


def _format_numbers(values: Any) -> str:
    elements = np.ravel(values)
    texts = [
        "missing" if np.isnan(value) else normalize_label(float(value)) for value in elements[:_MAX_ELEMENTS]
    ]
    return (
        texts[0] if len(elements) == 1 else f"[{', '.join(texts)}{', ...' * (len(elements) > _MAX_ELEMENTS)}]"
    )


def _format_examples(values: Sequence[Any], decoded: Sequence[str], role: str) -> str:
    """Return examples of ``values``, first those whose ``decoded`` text differs, as a misread one would."""
    changed: dict[str, None] = {}
    unchanged: dict[str, None] = {}
    for value, result in zip(values, decoded, strict=True):
        if value is None or isinstance(value, list | dict) or str(value) == result:
            unchanged[f"{result:.40}"] = None
        elif isinstance(value, float) and normalize_label(value) == result:
            unchanged[result] = None
        else:
            changed[f"{format_value(value)} as {result:.40}"] = None
    return escape_control_characters(
        ", ".join(islice(changed | unchanged, None if role == "treatment" else _MAX_EXAMPLES))
    )
