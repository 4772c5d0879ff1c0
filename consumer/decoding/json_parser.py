"""Parses JSON messages. Each is parsed separately, so a malformed one cannot misalign the others."""

import codecs
import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from consumer.config import Settings
from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.decoding.json_table import JsonTable, StructBatch, StructSchema
from consumer.decoding.key_paths import build_key_paths
from consumer.decoding.observations import RejectedRecord, RejectionReason
from consumer.decoding.table import ParseResult
from consumer.decoding.values import INVALID

_TOMBSTONE_ERROR = (RejectionReason.TOMBSTONE, "the message has no value")
_EMPTY_ERROR = (RejectionReason.EMPTY, "the message is empty")
_TOO_LARGE_ERROR = (RejectionReason.TOO_LARGE, f"the message exceeds {MAX_MESSAGE_BYTES // 2**20} MiB")
_NOT_UTF8_ERROR = (RejectionReason.NOT_UTF8, "the message is not UTF-8 text")
_FRAMING_ERROR = (
    RejectionReason.WRONG_FORMAT,
    "the message begins with a zero byte, as Schema Registry framing does: "
    'for Avro, set input.format = "avro" and input.registry.url',
)
# Tokens that real producers write and msgspec rejects: NaN, Infinity and lone surrogates.
_NONSTANDARD_JSON = re.compile(rb"NaN|Infinity|\\u[dD]")
_LENIENT_DECODER = json.JSONDecoder(
    parse_constant=lambda _: INVALID, parse_int=lambda text: int(text) if len(text) < 4000 else INVALID
)


class JsonParser:
    def __init__(self, settings: Settings) -> None:
        self._key_paths = build_key_paths(settings)
        label_fields = {field for experiment in settings.experiments for field in experiment.label_fields}
        self._numeric_paths = {
            key_path for field in self._key_paths.keys() - label_fields for key_path in self._key_paths[field]
        }
        self._batch_count = 0

    def parse_messages(self, messages: Sequence[bytes | None]) -> ParseResult:
        """Return a table with one record per message, and the parse errors in index order."""
        self._batch_count += 1
        if self._batch_count.bit_count() == 1:  # At powers of two: key order affects only speed.
            self._build_schema(max(filter(None, messages), key=len, default=b""))
        structs = StructBatch(self._schema)
        parse_errors: list[RejectedRecord] = []
        remaining: Any = iter(_mask_invalid_messages(messages))
        while len(structs) < len(messages):
            try:
                structs.extend(map(self._decode, remaining))
            except (msgspec.DecodeError, TypeError, RecursionError) as error:
                parsed = _parse_leniently(messages[len(structs)], error)
                if isinstance(parsed, tuple):
                    parse_errors.append(RejectedRecord(len(structs), *parsed))
                structs.extend([self._schema.convert_object(parsed)])
        return JsonTable(structs, self._key_paths), parse_errors

    def _build_schema(self, message: bytes) -> None:
        key_paths = [key_path for key_paths in self._key_paths.values() for key_path in key_paths]
        self._schema = StructSchema(key_paths, self._numeric_paths, parse_object(message))
        self._decode = msgspec.json.Decoder(self._schema.struct_type).decode


def parse_object(message: bytes | None) -> dict[str, Any] | tuple[RejectionReason, str]:
    """Return the object in ``message``, or a rejection reason and detail. NaN and Infinity become inf."""
    if not message or message.isspace():
        return _TOMBSTONE_ERROR if message is None else _EMPTY_ERROR
    if len(message) > MAX_MESSAGE_BYTES:
        return _TOO_LARGE_ERROR
    if message[0] == 0:
        return _FRAMING_ERROR
    try:
        parsed = _LENIENT_DECODER.decode(message.removeprefix(codecs.BOM_UTF8).decode())
    except UnicodeDecodeError:
        return _NOT_UTF8_ERROR
    except (ValueError, RecursionError) as error:
        return _build_malformed_error(error)
    return (
        parsed
        if isinstance(parsed, dict)
        else (RejectionReason.MALFORMED, "the message is not a JSON object")
    )


def _parse_leniently(message: bytes | None, error: Exception) -> dict[str, Any] | tuple[RejectionReason, str]:
    """Parse a ``message`` that msgspec rejected with ``error``, independently of the struct schema."""
    is_syntax_error = type(error) is msgspec.DecodeError and message and message.startswith(b"{")
    return (
        _build_malformed_error(error)
        if is_syntax_error and not _NONSTANDARD_JSON.search(message or b"")
        else parse_object(message)
    )


def _build_malformed_error(error: Exception) -> tuple[RejectionReason, str]:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return RejectionReason.MALFORMED, f"the message is not one JSON object ({cause})"


def _mask_invalid_messages(messages: Sequence[bytes | None]) -> Sequence[bytes | None]:
    """Replace with None what msgspec accepts: oversized messages, and invalid UTF-8 in skipped fields."""
    joined = b"\n".join(filter(None, messages))
    if len(joined) > MAX_MESSAGE_BYTES:
        messages = [None if message and len(message) > MAX_MESSAGE_BYTES else message for message in messages]
    if joined.isascii() or _is_utf8(joined):
        return messages
    return [message if message and (message.isascii() or _is_utf8(message)) else None for message in messages]


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
