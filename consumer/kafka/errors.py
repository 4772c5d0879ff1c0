"""The translation of Kafka errors into retriable and fatal errors of olos."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from consumer.errors import OlosError, UsageError

_AUTHORIZATION_ERRORS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class UnavailableError(OlosError):
    """The cluster did not respond. A worker retries; any other command exits."""


def create_authorization_error(permission: str) -> UsageError:
    """Return the error for a missing ACL. ``permission`` is an operation and a resource: "Read topic a"."""
    return UsageError(f"this Kafka user lacks the right to {permission}")


@contextmanager
def translate_kafka_errors(action: str, permission: str) -> Iterator[None]:
    """Raise a KafkaException as UsageError if ``permission`` is missing, and otherwise as UnavailableError.

    ``action`` completes the message "cannot ...".
    """
    try:
        yield
    except KafkaException as exception:
        error: KafkaError = exception.args[0]
        if error.code() in _AUTHORIZATION_ERRORS:
            raise create_authorization_error(permission) from None
        raise UnavailableError(f"cannot {action}: {error.str()}") from None
