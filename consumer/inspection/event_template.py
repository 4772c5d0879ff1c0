"""Renders a commented configuration with ``[[sources]]`` from samples of raw events."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from consumer.config.labels import compute_match_key, format_suggestion
from consumer.errors import UsageError
from consumer.inspection import event_inference, role_inference
from consumer.inspection.column_profile import ColumnProfile, split_words
from consumer.inspection.config_template import (
    UNCHECKED_LINES,
    DraftOptions,
    find_treatments,
    quote_string,
    render_covariates,
    render_input_table,
    render_treatment,
)
from consumer.inspection.event_inference import EventGroup
from consumer.inspection.sample import Sample

_MAX_LISTED_EVENTS = 20
_MAX_SELECTED_EVENTS = 3
_MAX_LISTED_EXPERIMENTS = 6
_TEMPLATE = """\
# Drafted from {record_count:,} raw events. olos joins each unit's first exposure to its later events.

[kafka]  # olos replay does not use this table.
bootstrap_servers = {servers}
group = {group}
{input}
# CHECK: in every source, unit must be the id that was assigned to an arm, and time when the event happened.
{sources}[[experiments]]
name = {name}
source = {source}
{where}
{unchecked}
# CHECK: for how long after its exposure do a unit's events count? A unit is scored only after this time.
window = "24h"

{treatment}
# CHECK: which events might the treatment change, and is higher or lower better?
# Remove the # before any other that you need.
outcomes = [
{outcomes}]

{covariates}"""


@dataclass(frozen=True)
class _SourceDraft:
    """A ``[[sources]]`` table for the events in ``group``. ``where`` is TOML, or empty."""

    name: str
    topic: str
    group: EventGroup
    envelope: str
    where: str = ""


@dataclass(frozen=True)
class _OutcomeDraft:
    """The outcomes of the events in ``group``. ``selector`` has the TOML keys that select them."""

    group: EventGroup
    selector: str


def render_mixed_config(options: DraftOptions, sample: Sample, event_field: str) -> str:
    """Return the TOML for one topic of events, whose kind is in ``event_field``."""
    groups = [EventGroup(*item) for item in event_inference.group_rows(sample.rows, event_field).items()]
    exposures = _find_exposures(groups, options.treatment)
    groups.remove(exposures)

    def render_filter(group: EventGroup) -> str:
        return f"where = {{ {quote_string(event_field)} = {quote_string(group.name)} }}"

    topic, other_events = (
        options.kafka.input_topic,
        EventGroup("events", [row for group in groups for row in group.rows]),
    )
    sources = [
        _SourceDraft("exposures", topic, exposures, sample.envelope, render_filter(exposures)),
        _SourceDraft("events", topic, other_events, sample.envelope),
    ]
    outcomes = [_OutcomeDraft(group, f'source = "events", {render_filter(group)}') for group in groups]
    return _render_config(options, sources, outcomes, sample.record_count)


def render_sources_config(options: DraftOptions, samples: Mapping[str, Sample]) -> str:
    """Return the TOML for one topic for each of ``samples``, which is keyed by source name."""
    if len(samples) < 2:
        raise UsageError(
            "give --source NAME=FILE for the exposures and for the outcome events, or one mixed file"
        )
    if empty_name := next((name for name, sample in samples.items() if not sample.rows), None):
        raise UsageError(f"no record of source {empty_name!r} could be read")
    groups = [EventGroup(name, sample.rows) for name, sample in samples.items()]
    exposures = _find_exposures(groups, options.treatment)
    groups.remove(exposures)
    sources = [
        _SourceDraft(
            group.name, re.sub(r"[^A-Za-z0-9._-]+", "-", group.name), group, samples[group.name].envelope
        )
        for group in (exposures, *groups)
    ]
    outcomes = [_OutcomeDraft(group, f"source = {quote_string(group.name)}") for group in groups]
    return _render_config(options, sources, outcomes, sum(sample.record_count for sample in samples.values()))


def _find_exposures(groups: list[EventGroup], treatment_field: str | None) -> EventGroup:
    key = compute_match_key(treatment_field or "")
    with_field = [
        group for group in groups if any(compute_match_key(profile.name) == key for profile in group.profiles)
    ]
    return max(with_field or groups, key=EventGroup.score_exposure)


def _render_config(
    options: DraftOptions, sources: list[_SourceDraft], outcomes: list[_OutcomeDraft], record_count: int
) -> str:
    where, exposures = _select_experiment(sources[0].group, options.treatment)
    unit = _require_unit(exposures, None)
    treatment, *alternatives = find_treatments(
        [profile for profile in exposures.profiles if profile is not unit], options.treatment, []
    )
    selected = _select_outcomes(outcomes, options.outcomes)
    lookback = f"name = {quote_string('past_' + _create_name(selected[0].group))}, {selected[0].selector}"
    listed = [*selected, *(outcome for outcome in outcomes[:_MAX_LISTED_EVENTS] if outcome not in selected)]
    used_names = {treatment.name, *(profile.name for profile in exposures.profiles)}
    return _TEMPLATE.format(
        record_count=record_count,
        servers=quote_string(options.kafka.bootstrap_servers),
        group=quote_string(options.kafka.group),
        input=render_input_table("none", options.encoding),
        sources="".join(
            _render_source(
                source, unit, is_mixed=bool(sources[0].where), has_outcomes=source is not sources[0]
            )
            for source in sources
        ),
        name=quote_string(options.name),
        source=quote_string(sources[0].name),
        where=where,
        unchecked=UNCHECKED_LINES,
        treatment=render_treatment(treatment, alternatives),
        outcomes="".join(
            _render_outcomes(outcome, used_names, is_selected=outcome in selected) for outcome in listed
        ),
        covariates=render_covariates(
            [profile for profile in exposures.profiles if profile not in (treatment, unit)],
            treatment,
            suggestions=f'  # {{ {lookback}, aggregate = "count", lookback = "28d" }},\n',
        ),
    )


def _select_experiment(exposures: EventGroup, treatment_field: str | None) -> tuple[str, EventGroup]:
    """Return the lines that select the most frequent experiment among ``exposures``, and its exposures."""
    field = event_inference.find_experiment_field(exposures)
    if field is None or field == treatment_field:
        return "", exposures
    (value, rows), *others = event_inference.group_rows(exposures.rows, field).items()
    lines = f"where = {{ {quote_string(field)} = {quote_string(value)} }}\n"
    if others:
        names = ", ".join(quote_string(name) for name, _ in others[:_MAX_LISTED_EXPERIMENTS])
        lines = f"# CHECK: this is the most frequent experiment. There is also {names}.\n{lines}"
    return lines, EventGroup(exposures.name, rows)


def _require_unit(group: EventGroup, exposure_unit: ColumnProfile | None) -> ColumnProfile:
    if unit := event_inference.infer_event_unit(group, exposure_unit):
        return unit
    raise UsageError(f"no field of {group.name!r} is named like the id of a unit, such as user_id")


def _select_outcomes(outcomes: list[_OutcomeDraft], names: Sequence[str]) -> list[_OutcomeDraft]:
    """Return the outcomes called ``names``, or else the likely ones, or else the rarest event."""
    by_key = {compute_match_key(outcome.group.name): outcome for outcome in outcomes}
    for name in names:
        if compute_match_key(name) not in by_key:
            hint = format_suggestion(name, [outcome.group.name for outcome in outcomes])
            raise UsageError(f"--outcome names an event here, and the sample has no event {name!r}{hint}")
    if names:
        return [by_key[key] for key in dict.fromkeys(map(compute_match_key, names))]
    likely = [outcome for outcome in outcomes if role_inference.is_outcome_event(outcome.group.name)]
    return likely[:_MAX_SELECTED_EVENTS] or outcomes[-1:]


def _render_source(
    source: _SourceDraft, exposure_unit: ColumnProfile, *, is_mixed: bool, has_outcomes: bool
) -> str:
    unit = _require_unit(source.group, exposure_unit) if has_outcomes else exposure_unit
    time = event_inference.infer_event_time(source.group)
    event_id = event_inference.infer_event_id(source.group, is_mixed=is_mixed) if has_outcomes else None
    lines = [
        "[[sources]]",
        f"name = {quote_string(source.name)}",
        f"topic = {quote_string(source.topic)}",
        f'envelope = "{source.envelope}"' if source.envelope != "none" else "",
        source.where,
        f"unit = {quote_string(unit.name)}",
        f"time = {quote_string(time.name)}"
        if time
        else "# No field holds a time, so the Kafka timestamp is used. A file needs `time`.",
        f"id = {quote_string(event_id.name)}  # A redelivered event counts once." if event_id else "",
    ]
    return "\n".join(filter(None, lines)) + "\n\n"


def _create_name(group: EventGroup) -> str:
    return split_words(group.name).replace(" ", "_")[:60] or "event"


def _render_outcomes(outcome: _OutcomeDraft, used_names: set[str], *, is_selected: bool) -> str:
    """Return whether the event occurs, and the sum of its amount. The names are added to ``used_names``."""
    name, group = _create_name(outcome.group), outcome.group
    while name in used_names:
        name += "_event"
    used_names.add(name)
    better = "lower" if role_inference.is_harmful_event(group.name) else "higher"
    prefix, keys = "  " if is_selected else "  # ", f'{outcome.selector}, better = "{better}"'
    lines = f"  # {group.event_count:,} events:\n"
    lines += f'{prefix}{{ name = {quote_string(name)}, type = "binary", {keys} }},\n'
    if amount := event_inference.infer_amount(group):
        keys += f', aggregate = "sum", field = {quote_string(amount.name)}'
        name += "_" + amount.name_words.split()[-1]
        lines += f'{prefix}{{ name = {quote_string(name)}, type = "continuous", {keys} }},\n'
    return lines
