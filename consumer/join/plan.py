"""Compiles an experiment's configuration into the sources, measures and windows of its join.

All times and durations in this package are integer microseconds, unless their type says otherwise.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from consumer.config import Experiment, Outcome, Settings
from consumer.config.fields import Aggregate, Conditions, LookbackCovariate
from consumer.config.input import InputSettings
from consumer.config.sources import Source
from consumer.decoding.timestamps import MICROSECOND, NO_TIME, to_microseconds

# The name of the input topic as a source. No [[sources]] table can have it.
INPUT_SOURCE_NAME = ""
_MAX_DEFAULT_GRACE = timedelta(hours=1) // MICROSECOND


@dataclass(frozen=True)
class Measure:
    """An aggregate of the events whose time minus the exposure time is in [``start``, ``stop``).

    An event is late if its partition's watermark had reached the exposure time plus ``deadline``.
    ``bit`` is the measure's bit in an event's ``mask``. ``value_index`` is its column in an event's
    ``values``, or None if it reads no field.
    """

    name: str
    aggregate: Aggregate
    where: Conditions
    start: int
    stop: int
    deadline: int
    bit: int
    value_index: int | None

    @property
    def is_lookback(self) -> bool:
        return self.start < 0


@dataclass(frozen=True)
class SourcePlan:
    """One source of an experiment. ``value_fields`` describes how each column of ``values`` is read."""

    source: Source
    input: InputSettings
    measures: tuple[Measure, ...]
    value_fields: tuple[Outcome, ...]


@dataclass(frozen=True)
class WindowPlan:
    """The outcomes that share a window ``length``. They form one ordered row stream, for one estimator.

    ``experiment`` describes that stream as an experiment on finished rows, without sources.
    ``outcome_indices`` gives the position of each of its outcomes in the configured experiment.
    """

    length: int
    outcome_indices: tuple[int, ...]
    experiment: Experiment


@dataclass(frozen=True)
class JoinPlan:
    """``sources[0]`` holds the exposures. ``windows`` ascend by length.

    An experiment with ``time`` and ``grace`` but no ``source`` has the input topic as its only source and
    one window of length 0: its rows are reordered, not joined.
    """

    experiment: Experiment
    sources: tuple[SourcePlan, ...]
    windows: tuple[WindowPlan, ...]
    grace: int
    start_time: int

    @property
    def is_reorder_only(self) -> bool:
        return self.experiment.source is None

    @property
    def topics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source_plan.source.topic for source_plan in self.sources))

    @cached_property
    def history_length(self) -> int:
        """How long before an exposure events are needed, for lookbacks and to recognize redeliveries."""
        return max([self.grace, *(-measure.start for source in self.sources for measure in source.measures)])


def create_join_plans(settings: Settings) -> list[JoinPlan]:
    """Return a plan for each experiment that has a ``source`` or a ``grace``, in configuration order."""
    return [
        _create_join_plan(settings, experiment)
        for experiment in settings.experiments
        if experiment.source is not None or experiment.grace is not None
    ]


def _create_join_plan(settings: Settings, experiment: Experiment) -> JoinPlan:
    lengths = [
        (outcome.window or experiment.window or timedelta()) // MICROSECOND for outcome in experiment.outcomes
    ]
    windows = tuple(
        _create_window_plan(
            experiment, length, [index for index, other in enumerate(lengths) if other == length]
        )
        for length in sorted(set(lengths))
    )
    sources_by_name = {source.name: source for source in settings.sources}
    topic = settings.kafka.input_topic
    input_source = Source.model_construct(name=INPUT_SOURCE_NAME, topic=topic, unit="", time=experiment.time)
    sources = [sources_by_name[name] for name in experiment.source_names] or [input_source]
    default_grace = min(min(lengths) // 10, _MAX_DEFAULT_GRACE)
    return JoinPlan(
        experiment,
        tuple(_create_source_plan(experiment, source, settings.input, lengths) for source in sources),
        windows,
        grace=default_grace if experiment.grace is None else experiment.grace // MICROSECOND,
        start_time=to_microseconds(experiment.start) if isinstance(experiment.start, datetime) else NO_TIME,
    )


def _create_window_plan(experiment: Experiment, length: int, outcome_indices: list[int]) -> WindowPlan:
    event_keys = dict.fromkeys(("name", "source", "aggregate", "window", "where"))
    outcomes = [experiment.outcomes[index] for index in outcome_indices]
    numeric = [entry.name if isinstance(entry, LookbackCovariate) else entry for entry in experiment.numeric]
    update = {
        **dict.fromkeys(("source", "window", "grace")),
        "numeric": tuple(numeric),
        "outcomes": tuple(
            outcome.model_copy(update=event_keys | {"field": outcome.label}) for outcome in outcomes
        ),
    }
    return WindowPlan(length, tuple(outcome_indices), experiment.model_copy(update=update))


def _create_source_plan(
    experiment: Experiment, source: Source, default_input: InputSettings, lengths: list[int]
) -> SourcePlan:
    measures: list[Measure] = []
    value_indices: dict[Outcome, int] = {}

    def add_measure(
        name: str, entry: Outcome | LookbackCovariate, start: int, stop: int, deadline: int
    ) -> None:
        value_index = None
        if entry.field:
            keys = {"field": entry.field, "type": "continuous"}
            if isinstance(entry, Outcome):
                keys = entry.model_dump(include={"field", "type", "success", "failure"})
            value_index = value_indices.setdefault(Outcome.model_validate(keys), len(value_indices))
        aggregate, where = entry.aggregate or "any", entry.where or {}
        measures.append(
            Measure(name, aggregate, where, start, stop, deadline, 1 << len(measures), value_index)
        )

    for outcome, length in zip(experiment.outcomes, lengths, strict=True):
        if outcome.source == source.name:
            add_measure(outcome.label, outcome, 0, length, length)
    for covariate in experiment.lookback_covariates:
        if covariate.source == source.name:
            add_measure(covariate.name, covariate, -(covariate.lookback // MICROSECOND), 0, min(lengths))
    return SourcePlan(source, source.resolve_input(default_input), tuple(measures), tuple(value_indices))
