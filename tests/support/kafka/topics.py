"""Creates, fills and reads topics, independently of the code under test."""

import uuid
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import TIMEOUT_SECONDS, wait_until


class TopicClient:
    """One test's client of a cluster. As a context manager, deletes the topics with its prefix on exit."""

    def __init__(self, address):
        self.address = address
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.client_config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.client_config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_):
        self.delete(*(name for name in self._fetch_metadata() if name.startswith(self.prefix)))

    def build_topic_name(self, suffix):
        return f"{self.prefix}-{suffix}"

    def _fetch_metadata(self):
        return self.admin.list_topics(timeout=TIMEOUT_SECONDS).topics

    def fetch_partition_ids(self, topic):
        """Return the ids of the partitions of ``topic`` that have a leader; empty if the topic is absent."""
        metadata = self._fetch_metadata().get(topic)
        return (
            sorted(index for index, partition in metadata.partitions.items() if partition.leader >= 0)
            if metadata
            else []
        )

    def create(self, topic, partition_count=1, config=None):
        self.admin.create_topics([NewTopic(topic, partition_count, config=config or {})])[topic].result()
        wait_until(lambda: len(self.fetch_partition_ids(topic)) == partition_count, f"leaders for {topic}")

    def delete(self, *topics):
        for topic in topics:
            self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not set(topics) & set(self._fetch_metadata()), "topics to be deleted")

    def send(self, topic, values, *, start_index=0, key=None):
        """Produce ``values`` round-robin from partition ``start_index``, as `olos replay` splits a file."""
        partition_count = len(self.fetch_partition_ids(topic))
        failures = []
        delivery_config = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        producer = Producer(
            self.client_config | delivery_config | {"enable.idempotence": True, "linger.ms": 20}
        )
        for index, value in enumerate(values, start_index):
            if index % 50_000 == 0:
                producer.flush()
            producer.produce(topic, value, key, partition=index % partition_count)
        producer.flush()
        assert not failures, failures[0]

    def create_consumer(self, topic):
        """Return a consumer assigned to the beginning of every partition. The caller closes the consumer."""
        partitions = wait_until(lambda: self.fetch_partition_ids(topic), f"the topic {topic}")
        options = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 50}
        consumer = Consumer(
            self.client_config | options | {"group.id": self.prefix, "fetch.queue.backoff.ms": 10}
        )
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        return consumer

    def read(self, topic):
        """Return every message that ``topic`` currently contains."""
        messages = []
        with self.create_consumer(topic) as consumer:
            unfinished_partitions = {assigned.partition for assigned in consumer.assignment()}
            while unfinished_partitions:
                message = consumer.poll(TIMEOUT_SECONDS)
                assert message is not None, f"timed out after {TIMEOUT_SECONDS} s reading {topic}"
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished_partitions.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        return messages
