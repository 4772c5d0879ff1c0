"""The ``[[sources]]`` and ``[join]`` tables, and the validation of the keys that refer to sources."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from consumer.config.base import ConfigSection
from consumer.config.fields import Conditions, FieldPath, Outcome
from consumer.config.input import InputSettings
from consumer.config.kafka import TopicName
from consumer.config.labels import Scalar, format_suggestion

if TYPE_CHECKING:
    from consumer.config.experiment import Experiment
    from consumer.config.settings import Settings

MAX_SOURCES = 100
# An event has one bit for each outcome and lookback covariate of its source, in at most 64 bits.
MAX_LOOKBACK_COVARIATES = 32
_BINARY_AGGREGATES = ("any", "min", "max", "first", "last")


class Source(ConfigSection):
    """The records of ``topic`` that match ``where``. ``time`` defaults to the Kafka record's timestamp."""

    name: str = Field(pattern=r"^[^=]+$", max_length=200)
    topic: TopicName
    where: Conditions = Field({})
    unit: FieldPath
    time: FieldPath | None = None
    id: FieldPath | None = None
    placeholder_units: tuple[Scalar, ...] = ()
    """Unit ids that stand for no unit, in addition to the built-in ones such as "null" and "anonymous"."""
    format: Literal["json", "avro"] | None = None
    envelope: Literal["none", "connect", "debezium"] | None = None

    def resolve_input(self, defaults: InputSettings) -> InputSettings:
        """Return ``defaults`` with this source's ``format`` and ``envelope``, where it sets them."""
        message_format = self.format or defaults.format
        return defaults.model_copy(
            update={
                "format": message_format,
                "envelope": self.envelope or defaults.envelope,
                "registry": None if message_format == "json" else defaults.registry,
            }
        )


class JoinSettings(ConfigSection):
    """Limits on the join state of one process, summed over its experiments and tasks."""

    max_units: int = Field(20_000_000, ge=1)
    max_events: int = Field(50_000_000, ge=1)


def validate_event_keys(experiment: Experiment) -> None:
    """Raise ValueError if the keys of ``experiment`` that concern events contradict each other."""
    lookbacks = experiment.lookback_covariates
    if experiment.source is None:
        _validate_without_source(experiment)
        return
    for key in ("unit", "time"):
        if getattr(experiment, key) is not None:
            raise ValueError(f"with source, set {key} in the [[sources]] table {experiment.source!r}")
    if len(lookbacks) > MAX_LOOKBACK_COVARIATES:
        raise ValueError(
            f"there are {len(lookbacks)} lookback covariates; the limit is {MAX_LOOKBACK_COVARIATES}"
        )
    for covariate in lookbacks:
        _validate_field(f"covariate {covariate.name!r}", covariate.aggregate, covariate.field)
    for outcome in experiment.outcomes:
        _validate_aggregated_outcome(outcome)
        if outcome.window is None and experiment.window is None:
            raise ValueError(f'outcome {outcome.label!r} has no window: set one, such as window = "24h"')


def validate_sources(settings: Settings) -> None:
    """Raise ValueError if the sources conflict, or if an experiment refers to an undefined source."""
    kafka = settings.kafka
    inputs = {}
    if any(experiment.source is None for experiment in settings.experiments):
        inputs[kafka.input_topic] = settings.input
    for source in settings.sources:
        if source.topic in (kafka.output_topic, kafka.state_topic, kafka.dead_letter_topic):
            raise ValueError(f"source {source.name!r} cannot read {source.topic!r}: olos writes that topic")
        resolved = source.resolve_input(settings.input)
        if resolved.format != "json" and resolved.registry is None:
            raise ValueError(f'source {source.name!r} has format = "{resolved.format}": add [input.registry]')
        if inputs.setdefault(source.topic, resolved) != resolved:
            raise ValueError(f"everything that reads topic {source.topic!r} needs one format and envelope")
    names = [source.name for source in settings.sources]
    for experiment in settings.experiments:
        for name in experiment.source_names:
            if name not in names:
                raise ValueError(
                    f"experiment {experiment.name!r} refers to source {name!r}, "
                    f"which no [[sources]] table defines{format_suggestion(name, names)}"
                )


def _validate_without_source(experiment: Experiment) -> None:
    remedy = "needs the experiment's source, the name of the [[sources]] table that holds the exposures"
    if experiment.window is not None:
        raise ValueError(f"window {remedy}")
    if experiment.lookback_covariates:
        raise ValueError(f"a lookback covariate {remedy}")
    for outcome in experiment.outcomes:
        for key in ("source", "aggregate", "window", "where"):
            if getattr(outcome, key) is not None:
                raise ValueError(f"{key} of outcome {outcome.label!r} {remedy}")
        if not outcome.field:
            raise ValueError(f"outcome {outcome.label!r} needs field")
    if experiment.grace is not None and experiment.time is None:
        raise ValueError("grace needs time (the field that holds the assignment time) or source")
    if experiment.grace is not None and not experiment.grace:
        raise ValueError("without source, grace must be greater than 0")


def _validate_aggregated_outcome(outcome: Outcome) -> None:
    subject = f"outcome {outcome.label!r}"
    if outcome.source is None:
        raise ValueError(f"{subject} needs source, the name of the [[sources]] table that holds its events")
    if outcome.type == "continuous" and outcome.aggregate in (None, "any"):
        raise ValueError(
            f"{subject} is continuous: set aggregate to count, sum, mean, min, max, first or last"
        )
    if outcome.type == "binary" and outcome.aggregate not in (None, *_BINARY_AGGREGATES):
        raise ValueError(f'{subject} has aggregate = "{outcome.aggregate}", which needs type = "continuous"')
    if outcome.success is not None and not outcome.field:
        raise ValueError(f"{subject} has success, which needs field; to select events, use where")
    _validate_field(subject, outcome.aggregate or "any", outcome.field)


def _validate_field(subject: str, aggregate: str, field: str | None) -> None:
    if not field and aggregate not in ("any", "count"):
        raise ValueError(f'{subject} has aggregate = "{aggregate}", which needs field')
