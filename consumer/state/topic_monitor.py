"""Detects that a consumed topic or the state topic was deleted or recreated, which invalidates the state."""

import time
from collections.abc import Iterable

from consumer.errors import OlosError
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster

_REQUEST_TIMEOUT_SECONDS = 2
_RETRY_DELAY_SECONDS = 1


class TopicMonitor:
    """``topics`` holds, by name, the metadata as of the last check, with any new partitions."""

    def __init__(self, cluster: Cluster, topics: Iterable[Topic]) -> None:
        self._cluster = cluster
        self.topics = {topic.name: topic for topic in topics}

    @property
    def state_topic(self) -> Topic:
        return self.topics[self._cluster.settings.state_topic]

    def check_topic_ids(self) -> None:
        """Refresh the metadata. Raises OlosError if a topic has another id or no longer exists.

        Call this between reading records and writing anything derived from them, because librdkafka
        continues at the same offset in a recreated topic.
        """
        self.topics = {name: self._refresh_topic(topic) for name, topic in self.topics.items()}

    def _refresh_topic(self, expected: Topic) -> Topic:
        topic = self._cluster.describe_topic(expected.name, timeout_seconds=_REQUEST_TIMEOUT_SECONDS)
        if topic is None:
            # A broker's metadata may lack a topic just after its creation or the broker's restart.
            time.sleep(_RETRY_DELAY_SECONDS)
            topic = self._cluster.describe_topic(expected.name, timeout_seconds=_REQUEST_TIMEOUT_SECONDS)
        settings = self._cluster.settings
        if topic is None or topic.id != expected.id:
            role, remedy = {
                settings.repartition_topic: ("repartition", "restart to fill it again from the sources"),
                settings.state_topic: ("state", "restart to rebuild the state from the input"),
            }.get(expected.name, ("input", "reset each experiment that reads it with olos state reset"))
            change = "deleted" if topic is None else "recreated"
            raise OlosError(f"the {role} topic {expected.name} was {change}: {remedy}")
        if topic.name == settings.repartition_topic and topic.partition_count > expected.partition_count:
            raise OlosError(
                f"partitions were added to the repartition topic {topic.name}, which moves units to other "
                "tasks: restart to rebuild the state from the sources"
            )
        return topic
