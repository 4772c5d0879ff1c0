"""Writes estimate records to the output topic, after the state that the next publisher needs."""

import time
from functools import partial

import msgspec
from confluent_kafka import KafkaError
from msgspec.structs import replace

from consumer.kafka.producer import TopicProducer, format_delivery_error
from consumer.log import logger
from consumer.reporting.schemas import EstimateRecord, Report
from consumer.runtime.publisher_state import PublisherState, PublisherStateKey
from consumer.state.chunks import encode_chunks
from consumer.state.keys import SHARED_PARTITION

_STATE_WRITE_TIMEOUT_SECONDS = 2


def encode_output_key(record: EstimateRecord) -> bytes:
    """Return the Kafka key of ``record``. It includes the group, so compaction keeps each group's result."""
    return msgspec.json.encode(record.key._asdict() | {"group": record.group})


class Publisher:
    """Publishes reports through ``output_producer``, and stores ``state`` through ``state_producer``.

    ``failure_count`` counts failed writes and skipped reports. ``last_publish_time`` is the Unix time at
    which the broker last acknowledged an estimate.
    """

    def __init__(
        self, output_producer: TopicProducer, state_producer: TopicProducer, state: PublisherState
    ) -> None:
        self._output_producer, self._state_producer = output_producer, state_producer
        self._state = state
        self.failure_count = 0
        self.last_publish_time: float | None = None

    def publish_report(self, report: Report, withheld_experiments: set[str]) -> None:
        """Send the records of ``report``, and a tombstone for each output key that it no longer has.

        Nothing is sent for ``withheld_experiments``. The report is skipped while a producer is full.
        """
        for producer in (self._output_producer, self._state_producer):
            if producer.is_full:
                self.failure_count += 1
                logger.warning("estimates are being skipped: topic %s is too slow", producer.topic)
                return
        records = {
            encode_output_key(record): record
            for record in report.records
            if record.experiment not in withheld_experiments
        }
        for key, record in records.items():
            self._state.output_keys[record.experiment].add(key)
        self._store_state()
        # With one timestamp for the report, a reader that seeks by time gets all of its records or none.
        send = partial(self._output_producer.send, timestamp_ms=round(report.time.timestamp() * 1000))
        # Tombstones go first, so that a reader which ignores the group in a key keeps the current record.
        for experiment, keys in self._state.output_keys.items():
            if experiment not in withheld_experiments:
                for key in keys - records.keys():
                    send(key, None, partial(self._on_tombstone_delivery, keys, key))
        for key, record in records.items():
            send(key, record.model_dump_json().encode(), self._on_estimate_delivery)

    def _store_state(self) -> None:
        """Write the publisher state first, so that a successor knows every key and alarm that readers saw."""
        changed_values = self._state.take_changed_values()
        for key, value in changed_values.items():
            on_delivery = partial(self._on_state_delivery, key)
            for chunk_index, chunk in enumerate(encode_chunks(value)):
                chunk_key = replace(key, chunk=chunk_index).encode()
                self._state_producer.send(chunk_key, chunk, on_delivery, partition=SHARED_PARTITION)
        if changed_values:
            self._state_producer.flush(_STATE_WRITE_TIMEOUT_SECONDS)

    def _on_state_delivery(self, key: PublisherStateKey, error: KafkaError | None) -> None:
        if error:
            self._state.invalidate_stored_value(key)
            self._record_failure("the publisher state was not stored", error, self._state_producer)

    def _on_estimate_delivery(self, error: KafkaError | None) -> None:
        if error:
            self._record_failure("an estimate was not published", error, self._output_producer)
        else:
            self.last_publish_time = time.time()

    def _on_tombstone_delivery(self, output_keys: set[bytes], key: bytes, error: KafkaError | None) -> None:
        if error:
            self._record_failure("an estimate was not tombstoned", error, self._output_producer)
        else:
            output_keys.discard(key)

    def _record_failure(self, description: str, error: KafkaError, producer: TopicProducer) -> None:
        self.failure_count += 1
        logger.warning("%s: %s", description, format_delivery_error(error, producer.topic))
