"""The ``[[experiments]]`` table: an experiment's record filter and the roles of its fields."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from consumer.config import limits
from consumer.config.base import ConfigSection
from consumer.config.durations import Duration, PositiveDuration
from consumer.config.fields import (
    ArrayField,
    Conditions,
    FieldPath,
    LookbackCovariate,
    NumericEntry,
    Outcome,
    ScalarAsList,
)
from consumer.config.labels import Scalar, compute_match_key, format_suggestion, normalize_label
from consumer.config.learners import LearnersSettings
from consumer.config.monitoring import MonitoringSettings
from consumer.config.sources import validate_event_keys

# Accepts three allocation probabilities of 0.33 as thirds.
_PROBABILITY_SUM_TOLERANCE = 0.0101


class Experiment(ConfigSection):
    name: str = Field(min_length=1, max_length=200)
    start: Literal["earliest"] | datetime = "earliest"
    minibatch_size: int = Field(default=100, ge=1, le=limits.MAX_MINIBATCH_ROWS)
    alpha: float = Field(default=0.05, ge=1e-12, le=0.5)
    source: str | None = None
    window: PositiveDuration | None = None
    grace: Duration | None = None
    time: FieldPath | None = None
    where: Conditions = Field({})
    treatment: FieldPath
    control: Scalar
    arms: Annotated[tuple[Scalar, ...], ScalarAsList] = Field(min_length=1, max_length=limits.MAX_ARMS)
    propensity: dict[str, Annotated[float, Field(gt=0, lt=1)]] | FieldPath | None = None
    numeric: Annotated[tuple[NumericEntry, ...], ScalarAsList] = ()
    categorical: Annotated[tuple[FieldPath, ...], ScalarAsList] = ()
    segments: Annotated[tuple[FieldPath, ...], ScalarAsList] = Field((), max_length=limits.MAX_SEGMENT_FIELDS)
    unit: FieldPath | None = None
    outcomes: tuple[Outcome, ...] = Field(min_length=1, max_length=limits.MAX_OUTCOMES)
    monitoring: MonitoringSettings = MonitoringSettings()
    learners: LearnersSettings = LearnersSettings()

    @property
    def arm_names(self) -> tuple[str, ...]:
        """The labels of the control and the arms, in the order of the estimator's arm indices."""
        arms = (self.control, *self.arms)
        return tuple(normalize_label(arm) if isinstance(arm, bool) else str(arm) for arm in arms)

    @property
    def allocation_probabilities(self) -> tuple[float, ...] | None:
        """The fixed allocation probabilities in the order of ``arm_names``, normalised, or None."""
        if not isinstance(self.propensity, dict):
            return None
        probability_by_arm = {
            compute_match_key(arm): probability for arm, probability in self.propensity.items()
        }
        probabilities = [probability_by_arm[compute_match_key(arm)] for arm in self.arm_names]
        return tuple(probability / sum(probabilities) for probability in probabilities)

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The column names of the covariate matrix: numeric columns first, then categorical columns."""
        names: list[str] = []
        for entry in self.numeric:
            if isinstance(entry, ArrayField):
                names += [f"{entry.field}[{i}]" for i in range(entry.size)]
            else:
                names.append(entry if isinstance(entry, str) else entry.name)
        return (*names, *self.categorical)

    @property
    def categorical_columns(self) -> tuple[int, ...]:
        covariate_count = len(self.covariate_names)
        return tuple(range(covariate_count - len(self.categorical), covariate_count))

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        return tuple(entry if isinstance(entry, str) else entry.field for entry in self.numeric_entries)

    @property
    def numeric_entries(self) -> tuple[ArrayField | str, ...]:
        """The entries of ``numeric`` that are read from the record that holds the arm."""
        return tuple(entry for entry in self.numeric if not isinstance(entry, LookbackCovariate))

    @property
    def lookback_covariates(self) -> tuple[LookbackCovariate, ...]:
        return tuple(entry for entry in self.numeric if isinstance(entry, LookbackCovariate))

    @property
    def source_names(self) -> tuple[str, ...]:
        """The distinct sources that the experiment reads, with the exposure source first."""
        aggregated: tuple[Outcome | LookbackCovariate, ...] = (*self.outcomes, *self.lookback_covariates)
        names = [self.source, *(entry.source for entry in aggregated)]
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def number_typed_fields(self) -> tuple[str, ...]:
        """The fields that are parsed as numbers or as arrays of numbers."""
        propensity_fields = [self.propensity] if isinstance(self.propensity, str) else []
        continuous_fields = [outcome.field for outcome in self.outcomes if outcome.type == "continuous"]
        return (*self.numeric_fields, *continuous_fields, *propensity_fields)

    @property
    def label_fields(self) -> tuple[str, ...]:
        """The fields whose values are labels, such as arms, categories, unit ids and times."""
        binary_fields = [outcome.field for outcome in self.outcomes if outcome.type == "binary"]
        keys = [field for field in (self.unit, self.time) if field]
        return (*self.where, self.treatment, *binary_fields, *self.categorical, *self.segments, *keys)

    @model_validator(mode="before")
    @classmethod
    def _reject_unreviewed_draft(cls, keys: object) -> object:
        """Reject an unreviewed draft: a wrongly inferred role yields a precise estimate of another effect."""
        if isinstance(keys, dict) and "unchecked" in keys:
            raise ValueError(
                "this draft has inferred settings: review the lines marked CHECK, "
                "then delete the line `unchecked = true`"
            )
        return keys

    @field_validator("start", mode="before")
    @classmethod
    def _parse_start(cls, start: object) -> object:
        if start == "earliest":
            return start
        try:
            timestamp = datetime.fromisoformat(start.isoformat() if isinstance(start, date) else str(start))
        except ValueError:
            raise ValueError('expected "earliest" or a time such as 2026-03-01T09:00:00Z') from None
        # Normalise to UTC, so that the workers' local time zones have no effect.
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    @field_validator("propensity", mode="before")
    @classmethod
    def _check_propensity_type(cls, propensity: object) -> object:
        if isinstance(propensity, int | float | list):
            raise ValueError("expected a field name, or probabilities by arm such as { a = 0.9, b = 0.1 }")
        return propensity

    @model_validator(mode="after")
    def _check_event_keys(self) -> Self:
        validate_event_keys(self)
        return self

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        check_unique(map(compute_match_key, self.arm_names), "among control and arms")
        if not isinstance(self.propensity, dict):
            return self
        arms = {compute_match_key(arm): arm for arm in self.arm_names}
        for arm in self.propensity:
            if arms.pop(compute_match_key(arm), None) is None:
                hint = format_suggestion(arm, arms.values())
                raise ValueError(f"propensity names {arm!r}, which is not an arm{hint}")
        if arms:
            raise ValueError(f"propensity has no probability for {next(iter(arms.values()))!r}")
        if abs((total := sum(self.propensity.values())) - 1) > _PROBABILITY_SUM_TOLERANCE:
            raise ValueError(f"the probabilities in propensity sum to {total:g}, not 1")
        if min(self.propensity.values()) / total < limits.MIN_PROBABILITY:
            raise ValueError(f"each probability in propensity must be at least {limits.MIN_PROBABILITY:g}")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        numeric_count = sum(entry.size if isinstance(entry, ArrayField) else 1 for entry in self.numeric)
        covariate_count = numeric_count + len(self.categorical)
        if covariate_count > limits.MAX_COVARIATES:
            raise ValueError(
                f"{covariate_count:,} covariates exceed the maximum of {limits.MAX_COVARIATES:,}"
            )
        if covariate_count * self.minibatch_size > limits.MAX_MINIBATCH_VALUES:
            max_size = limits.MAX_MINIBATCH_VALUES // covariate_count
            raise ValueError(
                f"with {covariate_count:,} covariates, minibatch_size must be at most {max_size:,}"
            )
        group_count = 1 + limits.MAX_SEGMENT_VALUES * len(self.segments)
        estimate_count = len(self.arms) * len(self.outcomes) * group_count
        if estimate_count > limits.MAX_ESTIMATE_RECORDS:
            raise ValueError(
                f"these arms, outcomes and segments could produce {estimate_count:,} estimates, "
                f"and the maximum is {limits.MAX_ESTIMATE_RECORDS:,}: use fewer, or split the experiment"
            )
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        lookback_names = (covariate.name for covariate in self.lookback_covariates)
        covariates = (*self.numeric_fields, *lookback_names, *self.categorical)
        treatment_and_outcomes = (self.treatment, *(outcome.label for outcome in self.outcomes))
        check_unique(covariates, "among numeric and categorical")
        check_unique(self.segments, "in segments")
        check_unique(treatment_and_outcomes, "among treatment and outcomes")
        outcome_fields = (outcome.field for outcome in self.outcomes if not outcome.source)
        for field in (*treatment_and_outcomes, *outcome_fields):
            if field in covariates or field in self.segments:
                raise ValueError(
                    f"{field!r} is the treatment or an outcome, so it cannot be a covariate or a segment: "
                    "those must be known before treatment"
                )
        for outcome in self.outcomes:
            if outcome.field in self.where and not outcome.source:
                raise ValueError(
                    f"{outcome.field!r} is an outcome, so `where` cannot filter on it: selection on "
                    "an outcome biases the estimate. Send null for an unknown outcome"
                )
        return self

    @model_validator(mode="after")
    def _check_learners(self) -> Self:
        self.learners.build_estimator(self.covariate_names, categorical=self.categorical_columns)
        return self


def check_unique(names: Iterable[str], location: str) -> None:
    """Raise ``ValueError`` if ``names`` has a duplicate. ``location`` ends the error message."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name!r} appears more than once {location}")
