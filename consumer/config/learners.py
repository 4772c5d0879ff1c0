"""Weights and learners, selected by ``kind``. A table's other keys are the constructor's arguments."""

import inspect
import pkgutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self, get_type_hints

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError, model_validator

import estimators
from consumer.config.base import ConfigSection
from estimators import Learner, OneStep, SuperLearner
from estimators.statistics import weights

# Nested ensembles multiply their sizes, so per-learner limits do not bound the total.
MAX_NESTING_DEPTH = 8
MAX_MODELS = 1_000
MAX_HIDDEN_UNITS = 16 * 1024

WEIGHTS: dict[str, type[weights.Weight]] = {
    "equal": weights.EqualWeight,
    "exponential": weights.ExponentialWeight,
    "learning_rate": weights.LearningRate,
    "learning_rate2": weights.LearningRate2,
    "harmonic": weights.HarmonicWeight,
    "mcclain": weights.McclainWeight,
    "chapter": weights.ChapterRate,
}
LEARNERS: dict[str, type[Learner | SuperLearner]] = {
    "default": SuperLearner,
    "super_learner": SuperLearner,
    "newton": estimators.Newton,
    "gam": estimators.GAM,
    "sgd": estimators.SGD,
    "network": estimators.Network,
    "tree": estimators.Tree,
    "forest": estimators.Forest,
    "bagging": estimators.Bagging,
    "boosting": estimators.Boosting,
    "basis": estimators.BasisFunctions,
    "columns": estimators.Columns,
}


class KindSetting(ConfigSection):
    """``"name"``, or ``{ kind = "name", parameter = value }``."""

    model_config = ConfigDict(extra="allow")

    kind: str

    @model_validator(mode="before")
    @classmethod
    def _expand_kind_name(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    def _get_class[Instance](self, classes: Mapping[str, type[Instance]]) -> type[Instance]:
        if self.kind not in classes:
            raise ValueError(f"unknown kind {self.kind!r}; choose from {', '.join(classes)}")
        return classes[self.kind]

    def _create_instance[Instance](self, cls: type[Instance], **arguments: object) -> Instance:
        """Call ``cls`` with the non-None ``arguments`` and the extra keys, converted to its annotations."""
        arguments = {name: argument for name, argument in arguments.items() if argument is not None}
        extra_keys = self.model_extra or {}
        signature = inspect.signature(cls)
        try:
            signature.bind(**arguments, **extra_keys)
        except TypeError as error:
            raise ValueError(
                f"{self.kind}: {error}; its parameters are {list(signature.parameters)}"
            ) from None
        hints = get_type_hints(cls.__init__)
        for name, value in extra_keys.items():
            try:
                arguments[name] = TypeAdapter(hints.get(name, Any)).validate_python(value)
            except ValidationError as error:
                raise ValueError(f"{self.kind}: {name}: {error.errors()[0]['msg']}") from None
        return cls(**arguments)


class WeightSetting(KindSetting):
    """A ``weight`` or a ``rate``: a constant, or a table such as ``{ kind = "harmonic", a = 3 }``."""

    @model_validator(mode="before")
    @classmethod
    def _expand_constant(cls, value: object) -> object:
        return {"kind": "exponential", "smoothing": value} if isinstance(value, float | int) else value

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        self.build_weight()
        return self

    def build_weight(self) -> weights.Weight:
        return self._create_instance(self._get_class(WEIGHTS))


class LearnerSetting(KindSetting):
    """A built-in learner's name, or a custom learner as ``"module:Class"``."""

    rate: WeightSetting | None = None
    learner: LearnerSetting | None = None
    candidates: tuple[LearnerSetting, ...] | None = None
    columns: tuple[str, ...] | None = None

    @property
    def depth(self) -> int:
        base_learners = [self.learner] if self.learner else []
        return 1 + max((setting.depth for setting in [*base_learners, *(self.candidates or ())]), default=0)

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.depth > MAX_NESTING_DEPTH:
            raise ValueError(f"learners can be nested at most {MAX_NESTING_DEPTH} deep")
        return self

    def build_learner(self, covariates: Sequence[str], categories: Collection[str]) -> Learner | SuperLearner:
        """Return the learner for the inputs named ``covariates``, of which ``categories`` are categorical."""
        cls = self._import_class() if ":" in self.kind else self._get_class(LEARNERS)
        base_inputs = self._get_base_learner_inputs(covariates)
        learner = self._create_instance(
            cls,
            rate=self.rate and self.rate.build_weight(),
            learner=self.learner and self.learner.build_learner(base_inputs, categories),
            candidates=self._build_candidates(covariates, categories),
            columns=self.columns,
            names=covariates if cls in (estimators.Columns, estimators.BasisFunctions) else None,
        )
        if isinstance(learner, estimators.Columns | estimators.BasisFunctions) and learner.columns:
            if not covariates:
                raise ValueError(f"{self.kind}: there are no covariates to choose from")
            categorical_names = [
                covariates[column] for column in learner.columns if covariates[column] in categories
            ]
            if categorical_names and isinstance(learner, estimators.BasisFunctions):
                raise ValueError(
                    f"{self.kind}: terms must be numeric, but {categorical_names[0]!r} is categorical"
                )
        self._check_size(learner)
        return learner

    def _check_size(self, learner: Learner | SuperLearner) -> None:
        models = list(_iterate_base_learners(learner))
        model_count = sum(copy_count for _, copy_count in models)
        hidden_unit_count = sum(
            copy_count * sum(model.hidden)
            for model, copy_count in models
            if isinstance(model, estimators.Network)
        )
        for total, limit, noun in (
            (model_count, MAX_MODELS, "models"),
            (hidden_unit_count, MAX_HIDDEN_UNITS, "hidden units"),
        ):
            if total > limit:
                raise ValueError(f"{self.kind}: {total:,} {noun} in total exceed the maximum of {limit:,}")

    def _get_base_learner_inputs(self, covariates: Sequence[str]) -> Sequence[str]:
        """Return the names of the inputs that this wrapper passes to its base learner."""
        terms = (self.model_extra or {}).get("terms")
        if self.kind == "basis" and isinstance(terms, list | tuple):
            return [*map(str, terms), *covariates]
        return covariates if self.columns is None else self.columns

    def _build_candidates(
        self, covariates: Sequence[str], categories: Collection[str]
    ) -> list[Learner] | None:
        if self.candidates is None:
            return None
        learners: list[Learner] = []
        for candidate in self.candidates:
            learner = candidate.build_learner(covariates, categories)
            learners += learner.candidates if isinstance(learner, SuperLearner) else [learner]
        return learners

    def _import_class(self) -> type[Learner]:
        try:
            imported = pkgutil.resolve_name(self.kind)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"cannot import {self.kind!r} ({error}); install it or set PYTHONPATH") from None
        if not (isinstance(imported, type) and issubclass(imported, Learner)) or inspect.isabstract(imported):
            raise ValueError(f"{self.kind!r} is not a subclass of Learner with start, predict and learn")
        return imported


def _iterate_base_learners(
    learner: Learner | SuperLearner, copy_count: int = 1
) -> Iterator[tuple[Learner, int]]:
    """Yield each base learner in ``learner``, with the number of copies that will be trained."""
    match learner:
        case SuperLearner():
            for candidate in learner.candidates:
                yield from _iterate_base_learners(candidate, copy_count)
        case estimators.Bagging() | estimators.Boosting():
            yield from _iterate_base_learners(learner.learner, copy_count * learner.size)
        case estimators.Columns() | estimators.BasisFunctions():
            yield from _iterate_base_learners(learner.learner, copy_count)
        case _:
            yield learner, copy_count


class LearnersSettings(ConfigSection):
    """The ``learners`` table of an experiment. An omitted model takes the estimator's default."""

    outcome: LearnerSetting | None = None
    propensity: LearnerSetting | None = None
    chapter: bool = False
    discard: NonNegativeInt | None = None

    def build_estimator(
        self, covariates: Sequence[str], *, categorical: Sequence[int] = (), **settings: Any
    ) -> OneStep:
        """Return an estimator for the columns named ``covariates``. ``settings`` are passed to ``OneStep``.

        ``categorical`` lists column indices. Raise ``ValueError`` if a learner cannot use these covariates.
        """
        categories = {covariates[column] for column in categorical}
        for name, setting in ("outcome_learner", self.outcome), ("propensity_learner", self.propensity):
            settings[name] = setting and setting.build_learner(covariates, categories)
        build = OneStep.chapter if self.chapter else OneStep
        return build(categorical=categorical, discard=self.discard, **settings)
