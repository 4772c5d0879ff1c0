"""Field paths, array fields and outcomes."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import PydanticKnownError

from consumer.config.base import ConfigSection, flatten_to_dotted_paths
from consumer.config.durations import PositiveDuration
from consumer.config.labels import Scalar, compute_match_key
from consumer.config.limits import MAX_COVARIATES, MAX_MAGNITUDE, MAX_PATH_PARTS


def check_field_path(path: str) -> str:
    """Return ``path``, or raise ``ValueError`` if it is not a valid dotted field path."""
    if path.count(".") >= MAX_PATH_PARTS:
        raise ValueError(f"a field's path has at most {MAX_PATH_PARTS} parts")
    if any(char in '"\\' or char < " " for char in path):
        raise ValueError("a field's name cannot contain a double quote, a backslash or a control character")
    return path


FieldPath = Annotated[str, Field(min_length=1), AfterValidator(check_field_path)]
ScalarAsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
# TOML reads an unquoted ``a.b = 1`` as a table within a table.
Conditions = Annotated[
    dict[FieldPath, Annotated[tuple[Scalar, ...], ScalarAsList, Field(min_length=1)]],
    BeforeValidator(lambda where: flatten_to_dotted_paths(where) if isinstance(where, dict) else where),
]
Aggregate = Literal["any", "count", "sum", "mean", "min", "max", "first", "last"]


class ArrayField(ConfigSection):
    """A field whose value is an array of ``size`` numeric covariates."""

    field: FieldPath
    size: int = Field(ge=1, le=MAX_COVARIATES)


class LookbackCovariate(ConfigSection):
    """An aggregate of a unit's events in the ``lookback`` interval before its exposure."""

    name: FieldPath
    source: str
    aggregate: Aggregate
    field: FieldPath | None = None
    where: Conditions | None = None
    lookback: PositiveDuration


def _require_table_kind(value: object, *, is_lookback: bool) -> object:
    """Fail without details if a table is of the other kind, so that only that kind's errors are reported."""
    if isinstance(value, dict) and is_lookback == value.keys().isdisjoint(
        {"source", "aggregate", "lookback"}
    ):
        raise PydanticKnownError("dict_type")
    return value


NumericEntry = (
    Annotated[ArrayField, BeforeValidator(lambda value: _require_table_kind(value, is_lookback=False))]
    | Annotated[
        LookbackCovariate, BeforeValidator(lambda value: _require_table_kind(value, is_lookback=True))
    ]
    | FieldPath
)


class Outcome(ConfigSection):
    """An outcome field. For a binary outcome, ``success`` is encoded as 1 and ``failure`` as 0."""

    field: FieldPath = ""
    """Empty only for an aggregate of events that reads no field."""
    name: FieldPath | None = None
    source: str | None = None
    aggregate: Aggregate | None = None
    window: PositiveDuration | None = None
    where: Conditions | None = None
    type: Literal["binary", "continuous"]
    better: Literal["higher", "lower"] = "higher"
    margin: float | None = Field(default=None, gt=0)
    cap: float | None = Field(default=None, ge=-MAX_MAGNITUDE)
    success: Scalar | None = None
    failure: Scalar | None = None
    missing: Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)] | Literal["unknown"] | None = None
    """The number that replaces a missing value, or "unknown" to confirm that values are unobserved."""

    @property
    def label(self) -> str:
        """The outcome's name in every output."""
        return self.name or self.field

    @property
    def fill_value(self) -> float | None:
        """The number that replaces a missing value, or None if missing values stay NaN."""
        return None if self.missing == "unknown" else self.missing

    @model_validator(mode="after")
    def _check_keys_match_type(self) -> Self:
        if not self.label:
            raise ValueError("field is missing (an outcome with a source may have only a name)")
        if self.type == "binary" and self.cap is not None:
            raise ValueError("cap applies only to continuous outcomes")
        if self.type == "binary" and (self.margin or 0) >= 1:
            raise ValueError("a binary outcome's margin must be below 1: write 2 percentage points as 0.02")
        if self.type == "binary" and self.fill_value not in (None, 0, 1):
            raise ValueError('missing must be 0, 1 or "unknown" for a binary outcome')
        if self.type == "continuous" and self.success is not None:
            raise ValueError("success applies only to binary outcomes")
        if self.failure is not None and (
            self.success is None or compute_match_key(self.success) == compute_match_key(self.failure)
        ):
            raise ValueError("failure requires success, with a different value")
        return self
