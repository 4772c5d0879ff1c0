"""Columnar access to parsed JSON messages, through msgspec structs that have only the configured fields."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from functools import reduce
from itertools import groupby
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from consumer.decoding.key_paths import KeyPath
from consumer.decoding.lookup import MemoizedParser, create_item_getter
from consumer.decoding.table import Table
from consumer.decoding.values import parse_arrays, parse_numbers
from estimators.arrays import Floats, Integers

# With fewer fields, or a smaller fraction of the records, reading by column is faster than one full pass.
_MIN_MATRIX_FIELDS = 4
_MIN_MATRIX_RECORD_FRACTION = 0.5


class StructSchema:
    """The struct type for one JSON object on ``key_paths``. Leaves accept any type, and are validated later.

    ``numeric_paths`` are read only as numbers, so their integers can be parsed directly to floats.
    Keys are ordered as in ``sample``, because msgspec starts each key search after the previous match.
    """

    def __init__(
        self, key_paths: Collection[KeyPath], numeric_paths: Collection[KeyPath], sample: Any
    ) -> None:
        sample = sample if isinstance(sample, dict) else {}
        suffixes_by_key: dict[str, set[KeyPath]] = defaultdict(set)
        for key_path in key_paths:
            suffixes_by_key[key_path[0]].add(key_path[1:])
        keys = dict.fromkeys([*(key for key in sample if key in suffixes_by_key), *suffixes_by_key])
        self.key_indices = {key: index for index, key in enumerate(keys)}
        self.leaves = {key for key in keys if () in suffixes_by_key[key]}
        self.children = {
            key: StructSchema(
                suffixes,
                {key_path for key_path in suffixes if (key, *key_path) in numeric_paths},
                sample.get(key),
            )
            for key in keys
            if (suffixes := suffixes_by_key[key] - {()})
        }
        fields = [
            (f"f{index}", self._get_field_type(key, numeric_paths), None)
            for key, index in self.key_indices.items()
        ]
        names = {f"f{index}": key for key, index in self.key_indices.items()}
        self.struct_type = msgspec.defstruct("Record", fields, rename=names, gc=False, eq=False)
        self.empty_struct = self.struct_type()

    def convert_object(self, value: Any) -> msgspec.Struct:
        """Convert the parsed JSON ``value`` to a struct. For a non-object, all fields are None."""
        if not isinstance(value, dict):
            return self.empty_struct
        fields = list(map(value.get, self.key_indices))
        for key in self.children.keys() - self.leaves:
            fields[self.key_indices[key]] = self.children[key].convert_object(value.get(key))
        return self.struct_type(*fields)

    def _get_field_type(self, key: str, numeric_paths: Collection[KeyPath]) -> Any:
        if key not in self.leaves:
            return self.children[key].struct_type | None
        return float | str | bool | list[Any] | dict[str, Any] | None if (key,) in numeric_paths else Any


class StructBatch:
    """The objects at one key path in a batch of messages.

    Their values are stored in one row-major list, because a strided slice is the fastest column access.
    """

    def __init__(self, schema: StructSchema) -> None:
        self._schema = schema
        self._field_count = len(schema.key_indices)
        self._values: list[Any] = []
        self._children: dict[str, StructBatch | None] = {}

    def __len__(self) -> int:
        return len(self._values) // self._field_count

    def extend(self, records: Iterable[msgspec.Struct]) -> None:
        """Append ``records``. If the iterator raises, the records before the error are kept."""
        reduce(iadd, map(astuple, records), self._values)

    def get_nested(self, keys: KeyPath) -> StructBatch | None:
        """Return the nested objects at ``keys``, or None if no record has one."""
        if not keys:
            return self
        if keys[0] not in self._children:
            self._children[keys[0]] = self._build_child(keys[0])
        child = self._children[keys[0]]
        return None if child is None else child.get_nested(keys[1:])

    def pack_matrix(self, keys: Sequence[str]) -> Floats | None:
        """Return the values of ``keys`` in one row-major pass, or None if any is not a number."""
        indices = [self._schema.key_indices[key] for key in keys]
        # The other values are skipped by packing them as booleans, which accepts any object.
        runs = groupby(map(set(indices).__contains__, range(self._field_count)))
        run_lengths = [(is_requested, len(list(run))) for is_requested, run in runs]
        row_format = "".join(
            f"{count}d" if is_requested else f"{count}?{7 * count}x" for is_requested, count in run_lengths
        )
        try:
            data = struct.Struct(row_format * len(self)).pack(*self._values)
        except struct.error, OverflowError:
            return None
        return np.frombuffer(data).reshape(-1, self._field_count).take(indices, axis=1)

    def get_column(self, key_path: KeyPath) -> list[Any] | None:
        """Return the value at ``key_path`` in each record, or None if no record has one."""
        if len(key_path) > 1:
            nested = self.get_nested(key_path[:-1])
            return None if nested is None else nested.get_column(key_path[-1:])
        key = key_path[0]
        column = self._values[self._schema.key_indices[key] :: self._field_count]
        return column if column and (column[0] is not None or column != [None] * len(column)) else None

    def _build_child(self, key: str) -> StructBatch | None:
        column, schema = self.get_column((key,)), self._schema.children[key]
        if column is None:
            return None
        child = StructBatch(schema)
        if key in self._schema.leaves:
            child.extend(map(schema.convert_object, column))
        else:
            child.extend(column if all(column) else [record or schema.empty_struct for record in column])
        return child


class JsonTable(Table):
    def __init__(self, structs: StructBatch, key_paths: dict[str, list[KeyPath]]) -> None:
        self._structs = structs
        self._key_paths = key_paths
        self._index: Integers | None = None
        self._select_rows = create_item_getter(())
        # Caches columns of the whole batch, and is shared with the subsets that take returns.
        self._columns: dict[str, list[Any] | None] = {}

    def __len__(self) -> int:
        return len(self._structs if self._index is None else self._index)

    def take(self, index: Integers) -> JsonTable:
        subset = copy(self)
        subset._index = index if self._index is None else self._index[index]
        subset._select_rows = create_item_getter(subset._index.tolist())
        return subset

    def has_field(self, field: str) -> bool:
        return self._get_column(field) is not None

    def get_values(self, field: str) -> Sequence[Any]:
        column = self._get_column(field)
        if column is None:
            return [None] * len(self)
        return column if self._index is None else self._select_rows(column)

    def parse_numbers(self, fields: tuple[str, ...]) -> Floats:
        is_matrix_faster = len(fields) >= _MIN_MATRIX_FIELDS and len(
            self
        ) >= _MIN_MATRIX_RECORD_FRACTION * len(self._structs)
        if not is_matrix_faster or (matrix := self._pack_numeric_matrix(fields)) is None:
            return np.array([parse_numbers(self.get_values(field)) for field in fields]).T
        return matrix if self._index is None else matrix[self._index]

    def parse_arrays(self, field: str, size: int) -> Floats:
        return parse_arrays(self.get_values(field), size)

    def parse_labels(self, field: str, parser: MemoizedParser) -> Floats:
        return parser.parse_values(self.get_values(field))

    def _get_column(self, field: str) -> list[Any] | None:
        if field not in self._columns:
            columns = filter(None, map(self._structs.get_column, self._key_paths[field]))
            merged = next(columns, None)
            for column in columns:
                merged = [new if old is None else old for old, new in zip(merged or (), column, strict=True)]
            self._columns[field] = merged
        return self._columns[field]

    def _pack_numeric_matrix(self, fields: tuple[str, ...]) -> Floats | None:
        """Return ``fields`` as a matrix if they are in one object and always numeric, else None."""
        for key_paths in zip(*map(self._key_paths.__getitem__, fields), strict=False):
            if len({key_path[:-1] for key_path in key_paths}) > 1:
                break
            if (structs := self._structs.get_nested(key_paths[0][:-1])) is not None:
                return structs.pack_matrix([key_path[-1] for key_path in key_paths])
        return None
