"""Serializes the values of the state topic: a format version and a CRC-32, then MessagePack."""

import struct
import zlib
from typing import Any

import msgspec

from consumer.kafka.clients import MAX_BATCH_BYTES
from estimators.serialization.errors import NewerFormatError as NewerFormatError
from estimators.serialization.storable import FORMAT_VERSION, require_readable_version

# The remaining bytes of a producer batch are for the record's key and framing.
CHUNK_BYTES = MAX_BATCH_BYTES - 4000
_MAGIC = b"olos"
_HEADER = struct.Struct(">4sHI")


class CorruptRecordError(ValueError):
    """The header or the CRC-32 proves that a value differs from the one that was written."""


def serialize_value(plain: Any) -> bytes:
    """Return the plain data ``plain`` as a value of the current format."""
    body = msgspec.msgpack.encode(plain)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def deserialize_value(data: bytes) -> Any:
    """Return the plain data in the value ``data``, unconverted: ``from_state`` converts earlier formats.

    Raises ``NewerFormatError`` if ``data`` has a later format, and ``CorruptRecordError`` if it is corrupt.
    """
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise CorruptRecordError(f"the {len(data)}-byte value has no header")
    _, version, expected_checksum = _HEADER.unpack_from(data)
    require_readable_version(version)
    body = memoryview(data)[_HEADER.size :]
    if (checksum := zlib.crc32(body)) != expected_checksum:
        raise CorruptRecordError(f"checksum mismatch: expected {expected_checksum:#x}, got {checksum:#x}")
    return msgspec.msgpack.decode(body)


def split_chunks(data: bytes) -> list[bytes]:
    """Return ``data`` in consecutive chunks of at most ``CHUNK_BYTES``, so that each fits one record."""
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
