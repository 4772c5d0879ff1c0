"""Splits values of the state topic into chunk records, reassembles them, and loads them."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from consumer.errors import OlosError
from consumer.state.serialization import (
    CorruptRecordError,
    NewerFormatError,
    deserialize_value,
    serialize_value,
    split_chunks,
)


class UnreadableStateError(ValueError):
    """A value that is not corrupt, but that this process cannot load. It must never be discarded."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause) if isinstance(cause, ValueError) else f"{type(cause).__name__}: {cause}")
        self.is_newer_format = isinstance(cause, NewerFormatError)

    def to_fatal_error(self, experiment: str, description: str) -> OlosError:
        """Return the error that stops a worker which needs this value, named by ``description``."""
        remedy = (
            "upgrade olos"
            if self.is_newer_format
            else "run the olos version and the learner modules that wrote it, or delete it with: "
            f"olos state reset {experiment}"
        )
        return OlosError(
            f"experiment {experiment}: {description} cannot be read: {self}. Nothing was deleted; {remedy}"
        )


def load_value[Value](data: bytes, convert: Callable[[Any], Value]) -> Value:
    """Deserialize ``data`` and return the result of ``convert`` on its contents.

    Raises DamagedError if the header or the CRC-32 proves corruption, and UnreadableStateError for any
    other failure, including one in a user's learner.
    """
    try:
        return convert(deserialize_value(data))
    except CorruptRecordError:
        raise
    except Exception as error:
        raise UnreadableStateError(error) from error


class _Chunk(NamedTuple):
    """``checksum`` is the CRC-32 of the whole value, which has ``chunk_count`` chunks."""

    checksum: int
    chunk_count: int
    data: bytes


def encode_chunks(value: bytes) -> list[bytes]:
    """Return the record values that carry ``value``, in order of chunk index."""
    checksum, parts = zlib.crc32(value), split_chunks(value)
    return [serialize_value(_Chunk(checksum, len(parts), part)) for part in parts]


class ChunkAssembler:
    """Reassembles the values of one key from chunks in any order.

    Each value overwrites the chunks of the previous one. Only chunks with the same checksum are joined, so
    those of earlier values, interrupted writes and other writers are ignored.
    """

    def __init__(self) -> None:
        self._chunks: dict[int, _Chunk] = {}

    def add_chunk(self, chunk_index: int | None, record_value: bytes) -> bytes | None:
        """Return the value that this record completes, or None. Raises as ``load_value`` does.

        A record whose ``chunk_index`` is None holds a whole value.
        """
        if chunk_index is None:
            return record_value
        added = self._chunks[chunk_index] = load_value(record_value, _Chunk._make)
        parts = {index: part.data for index, part in self._chunks.items() if part.checksum == added.checksum}
        if len(parts) < added.chunk_count:
            return None
        self._chunks.clear()
        return b"".join(parts[index] for index in sorted(parts))
