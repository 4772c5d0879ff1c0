"""Tables as dictionaries of equally long arrays, and their encoding as plain data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from estimators.arrays import Booleans, Integers

type Columns = dict[str, NDArray[Any]]
type EncodedColumns = dict[str, tuple[str, tuple[int, ...], memoryview]]


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def take_rows(columns: Columns, index: Integers | Booleans | slice) -> Columns:
    """Return the rows at ``index``: views for a slice, and otherwise copies."""
    if isinstance(index, slice):
        return {name: column[index] for name, column in columns.items()}
    positions = index.nonzero()[0] if index.dtype == bool else index
    return {name: column.take(positions, axis=0) for name, column in columns.items()}


def filter_rows(columns: Columns, is_selected: Booleans) -> Columns:
    """Return the rows where ``is_selected``. If that is every row, the arrays are shared and not copied."""
    return dict(columns) if is_selected.all() else take_rows(columns, is_selected)


def concatenate_rows(parts: Sequence[Columns]) -> Columns:
    """Return the rows of one or more tables with the same columns."""
    if len(parts) == 1:
        return dict(parts[0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def count_bytes(columns: Columns) -> int:
    return sum(column.nbytes for column in columns.values())


def release_free_memory() -> None:
    """Return the free pages of the C heap, where numpy allocates arrays, to the operating system.

    glibc otherwise keeps every free page that lies below a live allocation.
    """
    default_pool = pa.default_memory_pool()
    # release_unused acts on the default pool, regardless of the pool on which it is called.
    pa.set_memory_pool(system_pool := pa.system_memory_pool())
    system_pool.release_unused()
    pa.set_memory_pool(default_pool)


def encode_columns(columns: Columns) -> EncodedColumns:
    """Return each column's type, shape and bytes. The bytes of a contiguous column are not copied."""
    return {name: (column.dtype.str, column.shape, column.ravel().data) for name, column in columns.items()}


def decode_columns(encoded: EncodedColumns) -> Columns:
    """Return read-only arrays over the bytes of ``encoded``."""
    return {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in encoded.items()}


def expand_ranges(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Return, for every position in the ranges [start, stop), the index of its range and the position.

    >>> [array.tolist() for array in expand_ranges(np.array([5, 0, 2]), np.array([7, 0, 3]))]
    [[0, 0, 2], [5, 6, 2]]
    """
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(lengths)), lengths)
    return range_indices, np.arange(len(range_indices)) + (stops - lengths.cumsum())[range_indices]


def mark_group_starts(*sorted_keys: NDArray[Any]) -> Booleans:
    """Return which rows differ from the preceding row in any of ``sorted_keys``."""
    is_start = np.zeros(len(sorted_keys[0]), bool)
    is_start[:1] = True
    for key in sorted_keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def argsort_rows(primary_key: NDArray[Any], *tie_breakers: NDArray[Any]) -> Integers:
    """Return the order by ``primary_key`` and then ``tie_breakers``. Only tied rows pay for the latter."""
    order = np.argsort(primary_key)
    is_start = mark_group_starts(primary_key[order])
    is_tied = ~is_start
    is_tied[:-1] |= ~is_start[1:]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort([key[tied] for key in (*reversed(tie_breakers), primary_key)])]
    return order


def mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a bijective hash of each value: the 64-bit finalizer of MurmurHash3."""
    values = (values ^ (values >> 33)) * np.uint64(0xFF51AFD7ED558CCD)
    values = (values ^ (values >> 33)) * np.uint64(0xC4CEB9FE1A85EC53)
    return values ^ (values >> 33)
