"""Generates raw events with a configuration's fields and a known treatment effect.

A unit has one exposure, and at most one event for each pair of an outcome's source and filter. The treatment
changes the probability of that event as it changes a binary outcome of the row simulation.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from consumer.config import Experiment, Outcome, Settings
from consumer.decoding.key_paths import wrap_in_envelope
from consumer.decoding.timestamps import SECOND
from consumer.demo.traffic import BATCH_ROWS, encode_records, generate_columns
from consumer.join.plan import JoinPlan, SourcePlan, create_join_plans

type TopicRecord = tuple[str, bytes]

_MAX_EVENT_DELAY = SECOND
_LOG_VALUE_MEAN, _LOG_VALUE_STANDARD_DEVIATION = 3.5, 0.5


def generate_records(
    settings: Settings, *, flip_after: int | None = None, seed: int | None = None
) -> Iterator[TopicRecord]:
    """Yield the topic and the value of records for all experiments, on rows and on events, indefinitely."""
    return chain.from_iterable(generate_batches(settings, flip_after=flip_after, seed=seed))


def generate_batches(
    settings: Settings, *, flip_after: int | None, seed: int | None
) -> Iterator[list[TopicRecord]]:
    """Yield the records of ``BATCH_ROWS`` new units for each source of exposures, and for the input topic.

    Every arm is beneficial for about the first ``flip_after`` units, and then harmful.
    """
    rng = np.random.default_rng(seed)
    plans_by_source: dict[str, list[JoinPlan]] = {}
    for plan in create_join_plans(settings):
        if plan.experiment.source:
            plans_by_source.setdefault(plan.experiment.source, []).append(plan)
    streams: list[Iterator[list[TopicRecord]]] = [
        _generate_events(plans, rng, flip_after) for plans in plans_by_source.values()
    ]
    if experiments := [experiment for experiment in settings.experiments if experiment.source is None]:
        streams.append(
            _encode_topic_records(settings.kafka.input_topic, settings.input.envelope, columns)
            for columns in generate_columns(experiments, rng, flip_after)
        )
    for batches in zip(*streams, strict=True):
        yield list(chain.from_iterable(batches))


def _generate_events(
    plans: Sequence[JoinPlan], rng: np.random.Generator, flip_after: int | None
) -> Iterator[list[TopicRecord]]:
    """Yield batches of events for ``plans``, which share their source of exposures."""
    exposures = plans[0].sources[0]
    source_plans = {
        _get_indicator_field(outcome): (source_plan, outcome)
        for plan in plans
        for outcome in plan.experiment.outcomes
        for source_plan in plan.sources
        if source_plan.source.name == outcome.source
    }
    # Exposures are backdated, so that the events in their windows are not in the future.
    delay = min(_MAX_EVENT_DELAY, *(plan.windows[0].length // 2 for plan in plans))
    for columns in generate_columns(list(map(_create_row_experiment, plans)), rng, flip_after):
        now, units = time.time_ns() // 1000, rng.integers(1, 2**53, size=BATCH_ROWS)
        records = []
        for field, (source_plan, outcome) in source_plans.items():
            event_units = units[columns.pop(field, np.zeros(BATCH_ROWS)) == 1]
            values = _sample_event_fields(source_plan, outcome, len(event_units), rng)
            records += _encode_events(source_plan, values, event_units, now, rng)
        # The exposures come last, so that a stream that is cut short has no unit without its events.
        yield records + _encode_events(exposures, columns, units, now - delay, rng)


def _get_indicator_field(outcome: Outcome) -> str:
    """Return the name of the simulated column that says which units have an event for ``outcome``."""
    return repr((outcome.source, outcome.where or {}))


def _create_row_experiment(plan: JoinPlan) -> Experiment:
    """Return an experiment on the fields of the exposures, whose outcomes are the event indicators."""
    experiment = plan.experiment
    outcomes = [
        Outcome.model_construct(field=_get_indicator_field(outcome), type="binary", better=outcome.better)
        for outcome in experiment.outcomes
    ]
    return experiment.model_copy(update={"numeric": experiment.numeric_entries, "outcomes": outcomes})


def _sample_event_fields(
    source_plan: SourcePlan, outcome: Outcome, event_count: int, rng: np.random.Generator
) -> dict[str, Any]:
    columns = {
        field.field: rng.lognormal(_LOG_VALUE_MEAN, _LOG_VALUE_STANDARD_DEVIATION, event_count).round(2)
        if field.type == "continuous"
        else np.full(event_count, 1 if field.success is None else field.success)
        for field in source_plan.value_fields
    }
    return columns | {
        field: np.full(event_count, values[0]) for field, values in (outcome.where or {}).items()
    }


def _encode_events(
    source_plan: SourcePlan, columns: dict[str, Any], units: Any, event_time: int, rng: np.random.Generator
) -> list[TopicRecord]:
    source = source_plan.source
    keys = {source.unit: units}
    if source.time:
        keys[source.time] = np.full(len(units), event_time // 1000)
    if source.id:
        keys[source.id] = rng.integers(1, 2**53, size=len(units))
    filters = {field: np.full(len(units), values[0]) for field, values in source.where.items()}
    return _encode_topic_records(source.topic, source_plan.input.envelope, filters | columns | keys)


def _encode_topic_records(topic: str, envelope: str, columns: dict[str, Any]) -> list[TopicRecord]:
    return [(topic, wrap_in_envelope(value, envelope)) for value in encode_records(columns)]
