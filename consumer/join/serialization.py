"""The binary format of frames, manifests and segments: MessagePack behind a version and a checksum."""

import struct
import zlib
from typing import Any

import msgspec

from estimators.serialization.errors import NewerFormatError, StateFormatError

FORMAT_VERSION = 1
_MAGIC = b"oloj"
_HEADER = struct.Struct(">4sHI")


def serialize_value(value: Any) -> bytes:
    body = msgspec.msgpack.encode(value)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def deserialize_value[Value](data: bytes, value_type: type[Value]) -> Value:
    """Return the ``value_type`` in ``data``. Raises StateFormatError or NewerFormatError."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateFormatError("the join record has no header")
    _, version, expected_checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"the join record has format {version}; this olos reads up to {FORMAT_VERSION}"
        )
    body = memoryview(data)[_HEADER.size :]
    if (checksum := zlib.crc32(body)) != expected_checksum:
        raise StateFormatError(f"CRC-32 mismatch: expected {expected_checksum:#x}, got {checksum:#x}")
    try:
        return msgspec.msgpack.decode(body, type=value_type)
    except msgspec.DecodeError as error:
        raise StateFormatError(f"the join record does not match its schema: {error}") from None
