"""Writes rejected input records to the dead-letter topic, retrying until each is stored."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, Message

from consumer.decoding import RejectedRecord
from consumer.kafka.producer import SIZE_ERRORS, Headers, TopicProducer, format_delivery_error
from consumer.log import logger


@dataclass(slots=True)
class _DeadLetterRecord:
    key: bytes | None
    value: bytes | None
    headers: Headers


class DeadLetterProducer:
    """``rejection_counts`` is by experiment and reason. ``failure_count`` counts failed deliveries."""

    def __init__(self, producer: TopicProducer) -> None:
        self.rejection_counts: Counter[tuple[str, str]] = Counter()
        self.failure_count = 0
        self._producer = producer
        self._failed_records: list[_DeadLetterRecord] = []
        self._is_retrying = False

    @property
    def has_backpressure(self) -> bool:
        """Whether consumption must pause, because memory would otherwise grow without bound."""
        return self._producer.is_full or self._is_retrying

    def send_rejected_records(
        self, records: list[Message], rejections: list[tuple[str, RejectedRecord]]
    ) -> None:
        """Send one dead letter for each of ``records`` that at least one experiment rejected.

        ``rejections`` pairs the name of an experiment with a rejection that has an index into ``records``.
        """
        headers_by_index: dict[int, Headers] = {}
        for experiment, rejection in rejections:
            reason = str(rejection.reason)
            self.rejection_counts[experiment, reason] += 1
            headers_by_index.setdefault(rejection.index, []).extend(
                [
                    ("olos.experiment", experiment),
                    ("olos.reason", reason),
                    ("olos.detail", rejection.detail.encode(errors="backslashreplace")),
                ]
            )
        for index, reason_headers in headers_by_index.items():
            record = records[index]
            origin_headers: Headers = [
                ("olos.topic", record.topic()),
                ("olos.partition", str(record.partition())),
                ("olos.offset", str(record.offset())),
            ]
            self._send(_DeadLetterRecord(record.key(), record.value(), origin_headers + reason_headers))

    def retry_failed_records(self) -> None:
        records, self._failed_records = self._failed_records, []
        for record in records:
            self._send(record)

    def flush(self, timeout_seconds: float) -> bool:
        """Retry failures, and return whether every dead letter was stored within ``timeout_seconds``."""
        self.retry_failed_records()
        return self._producer.flush(timeout_seconds) and not self._failed_records

    def _send(self, record: _DeadLetterRecord) -> None:
        on_delivery = partial(self._on_delivery, record)
        self._producer.send(record.key, record.value, on_delivery, headers=record.headers)

    def _on_delivery(self, record: _DeadLetterRecord, error: KafkaError | None) -> None:
        if error and error.code() in SIZE_ERRORS:
            topic = self._producer.topic
            logger.warning("a dead letter is too large for topic %s, so only its headers are kept", topic)
            headers: Headers = [*record.headers, ("olos.omitted", str(len(record.value or b"")))]
            self._producer.send(None, None, partial(self._record_result, record), headers=headers)
        else:
            self._record_result(record, error)

    def _record_result(self, record: _DeadLetterRecord, error: KafkaError | None) -> None:
        if error:
            self.failure_count += 1
            reason = format_delivery_error(error, self._producer.topic)
            logger.warning("reading has paused until a dead letter is stored: %s", reason)
            self._failed_records.append(record)
        self._is_retrying = bool(self._failed_records) or (self._is_retrying and not self._producer.is_empty)
