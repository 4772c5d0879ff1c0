"""Every difference between the embedded broker, librdkafka's mock cluster, and Apache Kafka."""

from typing import override

from confluent_kafka.admin import AdminClient, OffsetSpec

from consumer.errors import OlosError
from consumer.kafka.admin import Admin, Topic
from consumer.kafka.clients import ClientFactory


def is_embedded_broker(cluster_id: str) -> bool:
    return cluster_id.startswith("mockCluster")


class EmbeddedAdmin(Admin):
    """Sends no request that needs a controller. The mock cluster has none, so each would time out."""

    def __init__(self, client: AdminClient, clients: ClientFactory, state_topic: str) -> None:
        super().__init__(client)
        self._clients, self._state_topic = clients, state_topic
        self._topics: dict[str, Topic] = {}

    @override
    def describe_topic(self, name: str, timeout_seconds: float) -> Topic:
        """A producer's first metadata request creates the topic, which is never deleted or extended."""
        self._client.poll(0)
        if name not in self._topics:
            with self._clients.create_producer({"allow.auto.create.topics": True}) as producer:
                metadata = producer.list_topics(name, timeout_seconds).topics[name]
            self._topics[name] = Topic(name, "", len(metadata.partitions))
        return self._topics[name]

    @override
    def get_cleanup_policy(self, topic: str) -> str:
        """Topics have no configuration, so return the policy that olos requires of ``topic``."""
        return "compact" if topic == self._state_topic else "delete"

    @override
    def get_member_count(self, group: str) -> int:
        raise OlosError("the embedded broker cannot report whether workers are running")

    @override
    def create_timestamp_spec(self, timestamp_ms: int) -> OffsetSpec:
        """The mock cluster cannot search by time, so select the earliest offsets."""
        spec: OffsetSpec = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        return spec
