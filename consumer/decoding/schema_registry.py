"""Fetches Avro schemas from a Schema Registry, and classifies each failure by what can cure it."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from consumer.config.input import RegistrySettings
from consumer.decoding.avro_schema import AvroSchemaParser
from consumer.decoding.observations import RegistryUnavailableError, RejectionReason
from consumer.errors import OlosError, UsageError

_TIMEOUT_SECONDS = 3
# Schema ids are signed 32-bit integers. A registry answers a larger id as it answers an unknown URL.
_MAX_SCHEMA_ID = 2**31 - 1
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_INVALID_RESOURCE_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.GONE, HTTPStatus.UNPROCESSABLE_CONTENT)
# A registry's error codes are the HTTP status and two more digits. A proxy or a wrong URL gives none.
_NOT_FOUND_ERROR_CODES = range(40400, 40500)


class InvalidMessageError(Exception):
    """One message cannot be decoded. The arguments are the reject's reason and detail."""


class SchemaFetcher:
    def __init__(self, registry: RegistrySettings) -> None:
        # The caller retries, because it must keep polling to remain in the consumer group.
        options = {"url": registry.url.get_secret_value(), "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if registry.username:
            options["basic.auth.user.info"] = f"{registry.username}:{registry.password.get_secret_value()}"
        if registry.ca_file:
            options["ssl.ca.location"] = registry.ca_file
        try:
            self._client = SchemaRegistryClient(options)
        except (ValueError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else "give an http:// or https:// url"
            raise UsageError(f"input.registry cannot be used: {cause}") from None

    def fetch_schema(self, schema_id: int) -> Any:
        """Return the parsed schema with ``schema_id``.

        Raise ``InvalidMessageError`` if only this schema is unusable, ``RegistryUnavailableError`` if a
        retry may succeed, and ``UsageError`` if ``[input.registry]`` or the user's permissions must change.
        """
        description = f"schema {schema_id}"
        if schema_id > _MAX_SCHEMA_ID:
            raise InvalidMessageError(RejectionReason.UNKNOWN_SCHEMA, f"the registry has no {description}")
        with _translate_errors(description, is_reference=False):
            schema = self._client.get_schema(schema_id)
        if schema.schema_type not in (None, "AVRO"):
            raise InvalidMessageError(
                RejectionReason.WRONG_FORMAT, f"{description} is {schema.schema_type}, not Avro"
            )
        parser = AvroSchemaParser()
        try:
            for reference in self._fetch_references(schema, description, set()):
                parser.parse(reference.schema_str or "")
            return parser.parse(schema.schema_str or "")
        except ValueError as error:
            detail = f"{description} is not a valid Avro schema ({error!s:.200})"
            raise InvalidMessageError(RejectionReason.UNKNOWN_SCHEMA, detail) from None

    def _fetch_references(self, schema: Schema, description: str, visited: set[object]) -> Iterator[Schema]:
        """Yield the schemas that ``schema`` references, each once and after its dependencies."""
        for reference in schema.references or ():
            subject, version = reference.subject, reference.version
            if subject and version and (subject, version) not in visited:
                visited.add((subject, version))
                name = f"version {version} of subject {subject!r}, which {description} references"
                with _translate_errors(name, is_reference=True):
                    referenced = self._client.get_version(subject, version, deleted=True).schema
                yield from self._fetch_references(referenced, description, visited)
                yield referenced


@contextmanager
def _translate_errors(description: str, *, is_reference: bool) -> Iterator[None]:
    """Translate the failure of a request for ``description``.

    The client's error text is never repeated, because it may contain a URL with a password.
    """
    try:
        yield
    except SchemaRegistryError as error:
        raise _translate_status(error, description, is_reference=is_reference) from None
    except ValueError, TypeError, AttributeError, KeyError:
        raise _build_url_error(description, "the response is not a schema") from None
    except Exception as error:  # The transport errors of the client's HTTP library.
        if _is_certificate_error(error):
            raise UsageError(
                "the Schema Registry's TLS certificate failed verification: "
                "check input.registry.url and input.registry.ca_file"
            ) from None
        raise _build_outage_error(description, type(error).__name__) from None


def _translate_status(error: SchemaRegistryError, description: str, *, is_reference: bool) -> Exception:
    status = error.http_status_code
    cause = f"HTTP status {status}"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES:
        return _build_outage_error(description, cause)
    # A 403 does not say whether other schemas are readable, and stopping loses no record.
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return UsageError(
            f"the Schema Registry denied access to {description} ({cause}): check input.registry.username, "
            "input.registry.password and that user's permission to read the subject"
        )
    if error.error_code in _NOT_FOUND_ERROR_CODES:
        return InvalidMessageError(RejectionReason.UNKNOWN_SCHEMA, f"the registry has no {description}")
    # Before a reference is requested, the URL has returned a schema.
    if is_reference or status in _INVALID_RESOURCE_STATUSES:
        return InvalidMessageError(
            RejectionReason.UNKNOWN_SCHEMA, f"the registry answered {cause} for {description}"
        )
    return _build_url_error(description, cause)


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _build_url_error(description: str, cause: str) -> OlosError:
    return UsageError(f"the request for {description} failed ({cause}): check input.registry.url")


def _build_outage_error(description: str, cause: str) -> OlosError:
    return RegistryUnavailableError(
        f"the Schema Registry did not return {description} ({cause}): check its status and [input.registry]"
    )
