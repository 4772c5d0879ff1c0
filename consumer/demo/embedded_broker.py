"""The embedded broker: librdkafka's mock cluster, which other processes can reach on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def run_embedded_broker() -> Iterator[str]:
    """Start the broker and yield its address. It retains 5 MiB per partition in memory, uncompacted."""
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as producer:
        (broker,) = producer.list_topics(timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}"
