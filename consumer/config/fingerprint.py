"""Selects the settings that an experiment's state depends on. The fingerprint is their hash.

A different fingerprint discards the stored state, so adding a key must not change the result for a
configuration that leaves the key at its default.
"""

from collections.abc import Set
from typing import Any, NamedTuple

from consumer.config.base import ConfigSection
from consumer.config.experiment import Experiment
from consumer.config.fields import ArrayField, LookbackCovariate, Outcome
from consumer.config.input import InputSettings
from consumer.config.learners import LearnerSetting, LearnersSettings, WeightSetting
from consumer.config.sources import Source


class KeyClassification(NamedTuple):
    """Assigns every key of a section to one of three sets.

    ``format_1`` keys are included even at their defaults, unless None. Never change this set.
    ``added`` keys affect the state, and are included only when they differ from their defaults.
    ``stateless`` keys do not affect the state, and are never included.
    """

    format_1: Set[str] = frozenset()
    added: Set[str] = frozenset()
    stateless: Set[str] = frozenset()


KEY_CLASSIFICATIONS: dict[type[ConfigSection], KeyClassification] = {
    Experiment: KeyClassification(
        format_1={
            "name",
            "start",
            "minibatch_size",
            "where",
            "treatment",
            "control",
            "arms",
            "propensity",
            "numeric",
            "categorical",
            "segments",
            "unit",
            "outcomes",
            "learners",
        },
        added={"source", "window", "grace", "time"},
        stateless={"alpha", "monitoring"},
    ),
    Outcome: KeyClassification(
        format_1={"field", "type", "cap", "success", "failure"},
        added={"missing", "name", "source", "aggregate", "window", "where"},
        stateless={"better", "margin"},
    ),
    ArrayField: KeyClassification(format_1={"field", "size"}),
    LookbackCovariate: KeyClassification(added={"name", "source", "aggregate", "field", "where", "lookback"}),
    Source: KeyClassification(
        added={"name", "topic", "where", "unit", "time", "id", "placeholder_units", "format", "envelope"}
    ),
    LearnersSettings: KeyClassification(format_1={"outcome", "propensity", "chapter", "discard"}),
    LearnerSetting: KeyClassification(format_1={"kind", "rate", "learner", "candidates", "columns"}),
    WeightSetting: KeyClassification(format_1={"kind"}),
    InputSettings: KeyClassification(
        format_1={"format", "envelope"}, stateless={"registry", "encoding", "decimal"}
    ),
}


def dump_state_settings(section: ConfigSection) -> dict[str, Any]:
    """Return the keys of ``section`` and of its nested sections that affect the state, as JSON values."""
    return section.model_dump(mode="json", exclude=_build_exclusions(section), exclude_none=True)


def _build_exclusions(value: object) -> dict[Any, Any]:
    """Return pydantic's nested ``exclude`` argument for a section, or for a collection of sections."""
    if isinstance(value, tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: _build_exclusions(item) for key, item in items}
    if not isinstance(value, ConfigSection):
        return {}
    return {
        key: _build_exclusions(getattr(value, key)) if _is_included(value, key) else True
        for key in type(value).model_fields
    }


def _is_included(section: ConfigSection, key: str) -> bool:
    classification = KEY_CLASSIFICATIONS[type(section)]
    if key not in classification.added:
        return key in classification.format_1
    # missing = "unknown" changes only the health checks: the decoded rows are those of the default.
    value = section.fill_value if isinstance(section, Outcome) and key == "missing" else getattr(section, key)
    return bool(value != type(section).model_fields[key].get_default(call_default_factory=True))
