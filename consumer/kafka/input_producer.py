"""Bulk writes to the input topic and to source topics."""

from collections import Counter
from collections.abc import Iterable
from itertools import repeat

from confluent_kafka import KafkaError, KafkaException, Message

from consumer.config.kafka import KafkaSettings
from consumer.errors import OlosError
from consumer.kafka.cluster import Cluster
from consumer.kafka.producer import format_delivery_error
from consumer.kafka.topics import ensure_topic

_MAX_QUEUE_KILOBYTES = 32 << 10
_MAX_QUEUE_RECORD_COUNT = 200_000
_POLL_INTERVAL_RECORD_COUNT = 1000


def send_input_records(settings: KafkaSettings, values: Iterable[bytes]) -> int:
    """Send value i to input partition i mod N, and return the record count once all are acknowledged."""
    name = settings.input_topic
    return send_records(settings, [name], zip(repeat(name), values))[name]


def send_records(
    settings: KafkaSettings, topics: Iterable[str], records: Iterable[tuple[str, bytes]]
) -> Counter[str]:
    """Send ``records``, each a name in ``topics`` and a value. A topic's record i goes to partition i mod N.

    Missing topics are created. Returns the record count of each topic once all records are acknowledged.
    """
    cluster = Cluster(settings)
    partition_counts = {name: ensure_topic(cluster, name, "Write").partition_count for name in topics}
    overrides = {
        "delivery.report.only.error": True,
        "on_delivery": _raise_delivery_error,
        "queue.buffering.max.kbytes": _MAX_QUEUE_KILOBYTES,
        "queue.buffering.max.messages": _MAX_QUEUE_RECORD_COUNT,
    }
    producer = cluster.clients.create_producer(overrides)
    produce, name, record_counts = producer.produce, "", dict.fromkeys(partition_counts, 0)
    try:
        for name, value in records:
            record_count = record_counts[name]
            while True:
                try:
                    produce(name, value, None, record_count % partition_counts[name])
                    break
                except BufferError:
                    producer.poll(0.01)
            record_counts[name] = record_count + 1
            if record_count % _POLL_INTERVAL_RECORD_COUNT == 0:
                producer.poll(0)
        producer.flush()
    except KafkaException as exception:
        error, *failed_topic = exception.args
        reason = format_delivery_error(error, failed_topic[0] if failed_topic else name)
        raise OlosError(
            f"a record was not sent, though up to {sum(record_counts.values()):,} others were: {reason}"
        ) from None
    return Counter(record_counts)


def _raise_delivery_error(error: KafkaError, message: Message) -> None:
    raise KafkaException(error, message.topic())
