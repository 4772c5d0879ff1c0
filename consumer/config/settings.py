"""The root model of the configuration file."""

from typing import Any, Self

from pydantic import Field, model_validator

from consumer.config.base import ConfigSection
from consumer.config.experiment import Experiment, check_unique
from consumer.config.fingerprint import dump_state_settings
from consumer.config.input import InputSettings
from consumer.config.kafka import KafkaSettings
from consumer.config.limits import MAX_EXPERIMENTS
from consumer.config.sources import MAX_SOURCES, JoinSettings, Source, validate_sources


class HttpSettings(ConfigSection):
    host: str = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)


class Settings(ConfigSection):
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    http: HttpSettings = HttpSettings()
    input: InputSettings = InputSettings()
    join: JoinSettings = JoinSettings()
    sources: tuple[Source, ...] = Field((), max_length=MAX_SOURCES)
    experiments: tuple[Experiment, ...] = Field(min_length=1, max_length=MAX_EXPERIMENTS)

    def get_fingerprint_settings(self, experiment: Experiment) -> dict[str, Any]:
        """Return the settings that the state of ``experiment`` depends on, as JSON values."""
        sources = {
            source.name: dump_state_settings(source)
            for source in self.sources
            if source.name in experiment.source_names
        }
        state_settings = dump_state_settings(experiment) | {"input": dump_state_settings(self.input)}
        return state_settings | {"sources": sources} if sources else state_settings

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_unique((experiment.name for experiment in self.experiments), "among the experiment names")
        check_unique((source.name for source in self.sources), "among the source names")
        validate_sources(self)
        return self

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        for experiment in self.experiments:
            # Reading change events as plain records would count every update as a new unit.
            is_envelope_path = experiment.treatment.startswith(("after.", "payload.after."))
            if is_envelope_path and not {"op", "payload.op"} & experiment.where.keys():
                raise ValueError(
                    f"{experiment.treatment!r} is a path into a Debezium envelope: set input.envelope = "
                    '"debezium" and use the column names as fields, so that updates are not counted as units'
                )
        return self
