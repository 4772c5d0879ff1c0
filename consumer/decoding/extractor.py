"""Extracts an experiment's rows from a table: parses each field by its role, and rejects invalid records."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from consumer.config import ArrayField, Experiment, Outcome
from consumer.config.labels import compute_match_key
from consumer.config.limits import MAX_MAGNITUDE, MIN_PROBABILITY
from consumer.decoding import error_messages
from consumer.decoding.lookup import CategoryEncoder, MemoizedParser
from consumer.decoding.observations import DecodedBatch, ObservationBatch, RejectedRecord, RejectionReason
from consumer.decoding.table import Table
from consumer.decoding.unit_hashing import hash_unit_ids
from consumer.decoding.values import MISSING_WORDS, parse_binary_outcome, parse_choice
from estimators.arrays import Booleans, Floats


class _ColumnGroup(NamedTuple):
    """Adjacent matrix columns: their fields, their reader, and the description of a valid value."""

    fields: tuple[str, ...]
    read: Callable[[Table], Floats]
    describe_expected: Callable[[Any], str]


class RowExtractor:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        words = find_configured_words(experiment)
        self._unit_words = words.get(experiment.unit or "", ())
        arms = {compute_match_key(name): float(arm) for arm, name in enumerate(experiment.arm_names)}
        self._arms = MemoizedParser(partial(parse_choice, options=arms))
        self._allocation = (
            None
            if experiment.allocation_probabilities is None
            else np.array(experiment.allocation_probabilities)
        )
        self._segment_lookups = [CategoryEncoder(words.get(field, ())) for field in experiment.segments]
        self._segments = list(
            map(_build_lookup_column, experiment.segments, self._segment_lookups, strict=True)
        )
        self._outcomes = list(map(_build_outcome_column, experiment.outcomes))
        self._fill_values = np.array([outcome.fill_value for outcome in experiment.outcomes], float)
        self._covariates = list(_build_numeric_columns(experiment.numeric_entries))
        self._covariates += [
            _build_lookup_column(field, CategoryEncoder(words.get(field, ())))
            for field in experiment.categorical
        ]

    def extract_rows(self, table: Table) -> DecodedBatch:
        """Return every record in ``table`` as an accepted row or as a reject."""
        experiment = self._experiment
        arms = table.parse_labels(experiment.treatment, self._arms)
        validator = _RowValidator(table, arms)
        validator.reject_rows(
            np.isnan(arms), RejectionReason.MISSING_ARM, experiment.treatment, self._describe_expected_arm
        )
        validator.reject_rows(
            np.isinf(arms), RejectionReason.UNKNOWN_ARM, experiment.treatment, self._describe_expected_arm
        )
        outcomes = validator.read_columns(self._outcomes, RejectionReason.BAD_OUTCOME)
        is_filled = None
        if not np.isnan(self._fill_values).all():
            is_filled = np.isnan(outcomes) & ~np.isnan(self._fill_values)
            outcomes = np.where(is_filled, self._fill_values, outcomes)
        propensity = None
        if isinstance(experiment.propensity, str):
            propensity = table.parse_numbers((experiment.propensity,)).ravel()
            is_invalid = ~((propensity >= MIN_PROBABILITY) & (propensity <= 1))
            validator.reject_rows(
                is_invalid,
                RejectionReason.BAD_PROPENSITY,
                experiment.propensity,
                _describe_expected_probability,
            )
        covariates = validator.read_columns(self._covariates, RejectionReason.BAD_COVARIATE)
        segments = validator.read_columns(self._segments, RejectionReason.BAD_COVARIATE)
        treatment = (np.where(validator.is_accepted, arms, 0) if validator.rejects else arms).astype(np.intp)
        rows = ObservationBatch(
            covariates,
            treatment,
            outcomes,
            propensity if self._allocation is None else self._allocation[treatment],
            segments,
            hash_unit_ids(table.get_values(experiment.unit), self._unit_words) if experiment.unit else None,
            ChainMap(*(lookup.labels for lookup in self._segment_lookups)),
            is_filled,
        )
        if not validator.rejects:
            return DecodedBatch(rows, np.arange(len(table)), [])
        index = validator.is_accepted.nonzero()[0]
        return DecodedBatch(rows.take(index), index, sorted(validator.rejects))

    @cached_property
    def _formatted_arm_names(self) -> str:
        return ", ".join(map(repr, self._experiment.arm_names))

    def _describe_expected_arm(self, _: Any) -> str:
        return f"not one of {self._formatted_arm_names}"


class _RowValidator:
    """Tracks the accepted records of a table. A record's first error is its rejection reason."""

    def __init__(self, table: Table, arms: Floats) -> None:
        self._table = table
        self._arms = arms
        self.is_accepted = np.ones(len(table), bool)
        self.rejects: list[RejectedRecord] = []

    def read_columns(self, groups: list[_ColumnGroup], reason: RejectionReason) -> Floats:
        """Return the matrix of ``groups``. Reject each record with an invalid value, for ``reason``."""
        matrices = [group.read(self._table) for group in groups] or [np.empty((len(self._table), 0))]
        matrix = np.ascontiguousarray(matrices[0] if len(matrices) == 1 else np.concatenate(matrices, axis=1))
        is_invalid = (matrix > MAX_MAGNITUDE) | (matrix < -MAX_MAGNITUDE)
        if np.count_nonzero(is_invalid):
            columns = [(field, group.describe_expected) for group in groups for field in group.fields]
            for column in np.unique(is_invalid.argmax(axis=1)).tolist():
                self.reject_rows(is_invalid[:, column], reason, *columns[column])
        return matrix

    def reject_rows(
        self,
        is_invalid: Booleans,
        reason: RejectionReason,
        field: str,
        describe_expected: Callable[[Any], str],
    ) -> None:
        """Reject the records where ``is_invalid``, with a detail that shows the value of ``field``."""
        if not np.count_nonzero(is_invalid):
            return
        index = (is_invalid & self.is_accepted).nonzero()[0]
        self.is_accepted[index] = False
        values = self._table.take(index).get_values(field)
        for record_index, value, arm in zip(index.tolist(), values, self._arms[index].tolist(), strict=True):
            detail = f"{field} is {error_messages.format_value(value)}, {describe_expected(value)}"
            self.rejects.append(
                RejectedRecord(record_index, reason, detail, int(arm) if arm.is_integer() else None)
            )


def find_configured_words(experiment: Experiment) -> dict[str, list[str]]:
    """Return, by field, the missing words that ``where`` names. In that field they are ordinary labels."""
    return {
        field: sorted(words)
        for field, values in experiment.where.items()
        if (words := MISSING_WORDS.intersection(map(compute_match_key, values)))
    }


def _build_numeric_columns(entries: Iterable[str | ArrayField]) -> Iterator[_ColumnGroup]:
    """Yield a group for each array field, and one for each run of adjacent scalar fields."""
    for array, run in groupby(entries, lambda entry: entry if isinstance(entry, ArrayField) else None):
        if isinstance(array, ArrayField):
            yield _build_array_columns(array)
        else:
            yield _build_scalar_columns(tuple(map(str, run)))


def _build_scalar_columns(fields: tuple[str, ...]) -> _ColumnGroup:
    return _ColumnGroup(
        fields, lambda table: table.parse_numbers(fields), error_messages.describe_expected_number
    )


def _build_array_columns(array: ArrayField) -> _ColumnGroup:
    return _ColumnGroup(
        (array.field,) * array.size,
        lambda table: table.parse_arrays(array.field, array.size),
        partial(error_messages.describe_expected_array, size=array.size),
    )


def _build_lookup_column(
    field: str,
    lookup: MemoizedParser,
    describe_expected: Callable[[Any], str] = error_messages.describe_expected_category,
) -> _ColumnGroup:
    return _ColumnGroup((field,), lambda table: table.parse_labels(field, lookup)[:, None], describe_expected)


def _build_outcome_column(outcome: Outcome) -> _ColumnGroup:
    if outcome.type == "continuous":
        return _build_scalar_columns((outcome.field,))
    lookup = MemoizedParser(partial(parse_binary_outcome, outcome=outcome))
    return _build_lookup_column(
        outcome.field, lookup, partial(error_messages.describe_expected_binary, outcome=outcome)
    )


def _describe_expected_probability(_: Any) -> str:
    return f"not a probability between {MIN_PROBABILITY:g} and 1"
