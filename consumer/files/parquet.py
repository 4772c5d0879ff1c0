"""Reads Parquet files, with nested columns under their dotted paths."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from consumer.files.arrow_columns import Column, ColumnBatch, is_list_type
from consumer.files.projection import ColumnProjection

_VALUES_PER_BATCH = 400_000


def read_parquet_batches(
    stream: IO[bytes], projection: ColumnProjection
) -> Iterator[tuple[ColumnBatch, float]]:
    """Yield each batch of the seekable ``stream``, with the fraction of the rows read so far."""
    # Without these two settings a whole row group is held in memory, and it may be the whole file.
    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
    empty = {field.name: pa.nulls(0, field.type) for field in file.schema_arrow}  # type: ignore[call-overload]
    leaves = [(root, path) for root in empty for path in _flatten_column(root, empty[root], projection)]
    indices = projection.resolve_column_indices([path for _, path in leaves])
    roots = list(dict.fromkeys(leaves[index][0] for index in indices.values()))
    batch_size, row_count = max(500, _VALUES_PER_BATCH // max(_count_values_per_row(file), 20)), 0
    for batch in file.iter_batches(batch_size, columns=roots, use_threads=False):
        by_path = {
            path: column
            for root in roots
            for path, column in _flatten_column(root, batch[root], projection).items()
        }
        row_count += len(batch)
        columns = {name: _cast_to_json_type(by_path[leaves[index][1]]) for name, index in indices.items()}
        yield ColumnBatch(columns, projection, batch.nbytes), row_count / file.metadata.num_rows


def _count_values_per_row(file: pq.ParquetFile) -> int:
    """Return the mean number of values in a row of the first row group, counting list elements."""
    if not file.metadata.num_rows:
        return 1
    group = file.metadata.row_group(0)
    return sum(group.column(index).num_values for index in range(group.num_columns)) // max(group.num_rows, 1)


def _flatten_column(path: str, column: Column, projection: ColumnProjection) -> dict[str, Column]:
    """Return the leaves of ``column`` by dotted path. A map yields only the keys in ``projection``."""
    if pa.types.is_struct(column.type):
        children: Any = zip(column.type.names, column.flatten(), strict=True)
    elif pa.types.is_map(column.type):
        keys = [field.removeprefix(f"{path}.") for field in projection.fields if field.startswith(f"{path}.")]
        children = [
            (key, pc.map_lookup(column, pa.scalar(key).cast(column.type.key_type), "first")) for key in keys
        ]
    else:
        return {path: column}
    return {
        leaf_path: leaf
        for key, child in children
        for leaf_path, leaf in _flatten_column(f"{path}.{key}", child, projection).items()
    }


def _cast_to_json_type(column: Column) -> Column:
    """Return ``column`` in a type that JSON has. Decimals and times become strings."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type) or is_list_type(column.type):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # Bytes that are not UTF-8, such as a UUID.
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
