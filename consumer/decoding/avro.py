"""Converts Avro messages with Schema Registry framing to JSON, so that both formats share one decoder."""

import io
from collections.abc import Sequence
from typing import Any

import fastavro
import pydantic_core

from consumer.config.input import RegistrySettings
from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.decoding.observations import RejectedRecord, RejectionReason
from consumer.decoding.schema_registry import InvalidMessageError, SchemaFetcher

_HEADER_BYTES = 5  # A zero byte, then the schema id.


class AvroReader:
    """Calls fastavro directly: Confluent's deserializer expands the schema for every message, which
    doubles the cost.
    """

    def __init__(self, registry: RegistrySettings) -> None:
        self._fetcher = SchemaFetcher(registry)
        self._schemas: dict[bytes, Any] = {}

    def convert_to_json(
        self, values: Sequence[bytes | None]
    ) -> tuple[list[bytes | None], dict[int, RejectedRecord]]:
        """Return ``values`` as JSON messages, and the rejects by index. A rejected message is None."""
        messages: list[bytes | None] = []
        rejects = {}
        # Cached for this batch only, because a missing schema may be registered later.
        schema_errors: dict[bytes, InvalidMessageError] = {}
        for index, value in enumerate(values):
            try:
                is_readable = value and len(value) <= MAX_MESSAGE_BYTES
                messages.append(
                    self._convert_message(value, schema_errors) if value and is_readable else value
                )
            except InvalidMessageError as error:
                messages.append(None)
                rejects[index] = RejectedRecord(index, *error.args)
        return messages, rejects

    def _convert_message(self, value: bytes, schema_errors: dict[bytes, InvalidMessageError]) -> bytes:
        if value[0] != 0 or len(value) < _HEADER_BYTES:
            raise InvalidMessageError(
                RejectionReason.WRONG_FORMAT,
                'the message has no Schema Registry framing, but input.format is "avro"',
            )
        stream = io.BytesIO(value)
        header = stream.read(_HEADER_BYTES)
        if header not in self._schemas and header not in schema_errors:
            try:
                self._schemas[header] = self._fetcher.fetch_schema(int.from_bytes(header))
            except InvalidMessageError as error:
                schema_errors[header] = error
        if header in schema_errors:
            raise InvalidMessageError(*schema_errors[header].args)
        try:
            record = fastavro.schemaless_reader(stream, self._schemas[header], None)
            message = pydantic_core.to_json(record, bytes_mode="base64", inf_nan_mode="constants")
        except Exception as error:  # Corrupt bytes can make fastavro raise any exception type.
            raise InvalidMessageError(
                RejectionReason.MALFORMED, f"the message does not match its Avro schema ({error!r:.100})"
            ) from None
        if stream.tell() < len(value):
            raise InvalidMessageError(
                RejectionReason.MALFORMED, "the message has trailing bytes after its Avro record"
            )
        return message
