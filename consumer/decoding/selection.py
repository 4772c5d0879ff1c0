"""Filters records for each experiment: by ``where``, and by the type of change event."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial, reduce
from itertools import starmap
from operator import and_, or_

import numpy as np

from consumer.config import Settings
from consumer.config.labels import Scalar, compute_match_key
from consumer.decoding.key_paths import DELETED_FIELD, OPERATION_FIELD
from consumer.decoding.lookup import MemoizedParser
from consumer.decoding.table import Table
from consumer.decoding.values import parse_choice
from estimators.arrays import Booleans

# Debezium's updates, deletes, truncations and messages. Creations and snapshot reads are new units.
_IGNORED_CHANGE_EVENTS = {OPERATION_FIELD: ("u", "d", "t", "m"), DELETED_FIELD: (True,)}


class RecordSelector:
    """Parses each filter field once per batch, regardless of the number of experiments."""

    def __init__(self, settings: Settings) -> None:
        self._options: dict[str, dict[str, float]] = defaultdict(dict)
        self._ignored_changes = self._encode_conditions(_IGNORED_CHANGE_EVENTS)
        self._conditions = [self._encode_conditions(experiment.where) for experiment in settings.experiments]
        self._lookups = {
            field: MemoizedParser(partial(parse_choice, options=options))
            for field, options in self._options.items()
        }

    def select_records(self, table: Table, is_parsed: Booleans) -> list[Booleans]:
        """Return, for each experiment, a mask of the ``is_parsed`` records that pass its filters."""
        codes = {
            field: table.parse_labels(field, field_lookup)
            for field, field_lookup in self._lookups.items()
            if table.has_field(field)
        }

        def match_field(field: str, options: list[float]) -> Booleans:
            if field not in codes:
                return np.zeros(len(table), bool)
            matches: list[Booleans] = [codes[field] == option for option in options]
            return reduce(or_, matches)

        is_new_unit = is_parsed
        for field in self._ignored_changes.keys() & codes.keys():
            is_new_unit = is_new_unit & ~match_field(field, self._ignored_changes[field])
        return [reduce(and_, starmap(match_field, where.items()), is_new_unit) for where in self._conditions]

    def _encode_conditions(self, conditions: Mapping[str, tuple[Scalar, ...]]) -> dict[str, list[float]]:
        """Return ``conditions`` with each value replaced by a code that is unique within its field."""
        encoded = {}
        for field, values in conditions.items():
            options = self._options[field]
            encoded[field] = [options.setdefault(compute_match_key(value), len(options)) for value in values]
        return encoded
