"""Adapts Arrow columns to the decoder's table interface, and encodes them as JSON messages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from consumer.decoding import RejectedRecord, Table
from consumer.decoding.key_paths import wrap_in_envelope
from consumer.decoding.lookup import MemoizedParser
from consumer.decoding.values import parse_arrays, parse_numbers
from consumer.files.batch import BatchDecoder, FileBatch
from consumer.files.projection import ColumnProjection
from estimators.arrays import Floats, Integers

_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$"
_SMALL_INTEGER = r"^(0|-?[1-9]\d{0,14})$"

_FLOAT = pa.float64()

Column = Any  # A pyarrow.Array, whose element type is known only at run time.


class ArrowTable(Table):
    """The rows of ``columns`` at ``indices``, or all rows if that is None."""

    def __init__(self, columns: dict[str, Column], indices: Integers | None = None) -> None:
        self._columns = columns
        self._indices = indices

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())) if self._indices is None else self._indices)

    def take(self, index: Integers) -> ArrowTable:
        return ArrowTable(self._columns, index if self._indices is None else self._indices[index])

    def has_field(self, field: str) -> bool:
        return field in self._columns

    def get_values(self, field: str) -> list[Any]:
        return _convert_to_list(self._get_column(field))

    def parse_numbers(self, fields: tuple[str, ...]) -> Floats:
        return np.array([_convert_to_floats(self._get_column(field)) for field in fields]).T

    def parse_arrays(self, field: str, size: int) -> Floats:
        column = self._get_column(field)
        if is_list_type(column.type) and pc.list_value_length(column).unique().to_pylist() == [size]:
            return _convert_to_floats(column.flatten()).reshape(-1, size)
        return parse_arrays(_convert_to_list(column), size)

    def parse_labels(self, field: str, rule: MemoizedParser) -> Floats:
        column = self._get_column(field)
        if is_list_type(column.type):
            return rule.parse_values(_convert_to_list(column))
        encoded = column.dictionary_encode(null_encoding="encode")
        codes: Floats = rule.parse_values(_convert_to_list(encoded.dictionary))[
            _convert_to_numpy(encoded.indices)
        ]
        return codes

    def _get_column(self, field: str) -> Column:
        return self._columns[field] if self._indices is None else self._columns[field].take(self._indices)


@dataclass
class ColumnBatch(FileBatch):
    """Rows of a CSV or Parquet file. A rejected line has empty cells here, and text in ``rejected_lines``."""

    columns: dict[str, Column]
    projection: ColumnProjection
    byte_count: int
    rejected_lines: dict[RejectedRecord, bytes] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(ArrowTable(self.columns))

    def decode[Result](self, decoder: BatchDecoder[Result]) -> Result:
        return decoder.decode_table(ArrowTable(self.columns), list(self.rejected_lines))

    def encode_messages(self) -> list[bytes]:
        fragments: list[Any] = []
        for name, column in self.columns.items():
            # As a label, 1.10 differs from 1.1 and must stay a string.
            number_pattern = _SMALL_INTEGER if name in self.projection.label_fields else _JSON_NUMBER
            prefix = (b"," if fragments else b"{") + to_json(name) + b":"
            fragments += [prefix, _encode_cells(column, number_pattern)]
        fragments += [b"}", b""]  # The last argument is the separator.
        rows: list[Any] = pc.binary_join_element_wise(*fragments).to_pylist()
        messages = [wrap_in_envelope(row, self.projection.envelope) for row in rows]
        for reject, line in self.rejected_lines.items():
            messages[reject.index] = line
        return messages


def is_list_type(data_type: pa.DataType) -> bool:
    return (
        pa.types.is_list(data_type)
        or pa.types.is_large_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    )


def match_pattern(column: Column, pattern: str) -> Column:
    """Return whether each cell of ``column`` contains the RE2 ``pattern``. A null cell does not."""
    is_match: Column = pc.match_substring_regex(column, pattern)
    return is_match.fill_null(False)


def _convert_to_numpy(column: Column) -> Any:
    # to_numpy imports pandas if it is installed, which takes longer than reading most files.
    return column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)


def _convert_to_list(column: Column) -> list[Any]:
    if pa.types.is_floating(column.type):  # In a table, NaN means a missing number.
        column = pc.if_else(pc.is_nan(column), None, column)
    values: list[Any] = column.to_pylist()
    return values


def _convert_to_floats(column: Column) -> Floats:
    """Parse plain numbers with Arrow, which rounds as Python does, and other cells with the value rules."""
    if column.type == _FLOAT:
        return _convert_to_numpy(column)  # type: ignore[no-any-return]
    try:
        parsed = column.cast(_FLOAT, safe=False)
    except pa.ArrowNotImplementedError:  # For example lists and dates.
        return parse_numbers(column.to_pylist())
    except pa.ArrowInvalid:
        parsed = pc.if_else(match_pattern(column, _JSON_NUMBER), column, None).cast(_FLOAT)
    floats: Floats = _convert_to_numpy(parsed)
    if parsed.null_count > column.null_count:
        floats, is_unparsed = floats.copy(), np.isnan(floats)
        floats[is_unparsed] = parse_numbers(column.filter(is_unparsed).to_pylist())
    return floats


def _encode_cells(column: Column, number_pattern: str) -> Column:
    """Return each cell of ``column`` as JSON. Text that matches ``number_pattern`` is not quoted."""
    if not pa.types.is_string(column.type):
        return _encode_values(_convert_to_list(column))
    is_number = match_pattern(column, number_pattern)
    strings: Column = pc.if_else(pc.or_(is_number, match_pattern(column, "^$")), None, column)
    distinct = strings.dictionary_encode(null_encoding="encode")
    quoted = _encode_values(_convert_to_list(distinct.dictionary)).take(distinct.indices)
    return pc.if_else(is_number, column.cast(pa.binary()), quoted)


def _encode_values(values: list[Any]) -> Column:
    encoded = [to_json(value, inf_nan_mode="strings", bytes_mode="base64") for value in values]
    return pa.array(encoded, pa.binary())
