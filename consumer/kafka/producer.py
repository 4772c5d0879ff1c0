"""Asynchronous writes to one topic, with delivery callbacks and a bound on the bytes in flight."""

import time
from collections.abc import Callable
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from consumer.kafka.clients import DELIVERY_TIMEOUT_SECONDS, MAX_BATCH_BYTES
from consumer.kafka.errors import create_authorization_error

ANY_PARTITION = -1
SIZE_ERRORS = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_MAX_IN_FLIGHT_BYTES = 16 << 20
_MESSAGE_OVERHEAD_BYTES = 500

Headers = list[tuple[str, str | bytes | None]]
DeliveryCallback = Callable[[KafkaError | None], None]


class TopicProducer:
    """Writes to ``topic`` through ``producer``, which several instances may share without blocking another.

    ``send`` accepts every record, so callers must pause while ``is_full``.
    """

    def __init__(self, producer: Producer, topic: str) -> None:
        self.topic = topic
        self._producer = producer
        self._in_flight_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._in_flight_bytes > _MAX_IN_FLIGHT_BYTES

    @property
    def is_empty(self) -> bool:
        return not self._in_flight_bytes

    def send(
        self,
        key: bytes | None,
        value: bytes | None,
        on_delivery: DeliveryCallback,
        *,
        partition: int = ANY_PARTITION,
        headers: Headers | None = None,
        timestamp_ms: int = 0,
    ) -> None:
        """Queue a record without blocking. A ``timestamp_ms`` of 0 is the current time.

        ``on_delivery`` is called once, with the error or None, at the latest by the first poll of the
        producer after the delivery timeout.
        """
        byte_count = len(key or b"") + len(value or b"") + _MESSAGE_OVERHEAD_BYTES
        callback = partial(self._on_delivery, byte_count, on_delivery)
        try:
            self._producer.produce(
                self.topic, value, key, partition, callback, timestamp=timestamp_ms, headers=headers
            )
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError._FATAL:
                raise
            on_delivery(exception.args[0])
        else:
            self._in_flight_bytes += byte_count

    def flush(self, timeout_seconds: float = DELIVERY_TIMEOUT_SECONDS) -> bool:
        """Return whether every record was delivered or had failed within ``timeout_seconds``."""
        return self._poll_until(lambda: self.is_empty, timeout_seconds)

    def wait_for_capacity(self, timeout_seconds: float) -> bool:
        """Return whether ``is_full`` became false within ``timeout_seconds``."""
        return self._poll_until(lambda: not self.is_full, timeout_seconds)

    def _poll_until(self, condition: Callable[[], bool], timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        while not condition() and time.monotonic() <= deadline:
            self._producer.poll(0.05)
        return condition()

    def _on_delivery(
        self, byte_count: int, on_delivery: DeliveryCallback, error: KafkaError | None, _: Message
    ) -> None:
        self._in_flight_bytes -= byte_count
        on_delivery(error)


def format_delivery_error(error: KafkaError, topic: str) -> str:
    """Return the reason why a write to ``topic`` failed, with the remedy if one is known."""
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return str(create_authorization_error(f"Write topic {topic}"))
    if error.code() in SIZE_ERRORS:
        return (
            f"topic {topic} rejected it as too large: raise max.message.bytes to at least {MAX_BATCH_BYTES}"
        )
    return f"the write to topic {topic} failed ({error.str()})"
