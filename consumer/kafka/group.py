"""Membership of the consumer group: partition assignment and offset commits."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from consumer.errors import OlosError
from consumer.kafka.cluster import Cluster, CommittedOffset
from consumer.kafka.errors import create_authorization_error
from consumer.log import logger

_CLOSE_TIMEOUT_SECONDS = 5
_STANDBY_DELAY_SECONDS = 3
_COORDINATOR_TIMEOUT_SECONDS = 1
# These errors would recur forever, leaving a member that looks alive and never gets a partition.
_FATAL_GROUP_ERRORS = (
    KafkaError._FATAL,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.GROUP_MAX_SIZE_REACHED,
)


class GroupMember:
    """Subscribes to ``topics`` and holds ``partitions`` of each, by topic, but fetches no records.

    Other consumers read those partitions, so a rebalance happens only within ``poll``, never in the middle
    of a batch. ``on_release`` receives a topic, its partitions that leave the assignment, and True if they
    were revoked, so that this member still owns them, or False if they were lost.
    """

    def __init__(
        self, cluster: Cluster, topics: Iterable[str], on_release: Callable[[str, set[int], bool], None]
    ) -> None:
        self.partitions: dict[str, set[int]] = {topic: set() for topic in sorted(topics)}
        self.has_joined = False
        self.rebalance_count = 0
        self._group = cluster.settings.group
        self._uses_classic_protocol = cluster.clients.uses_classic_protocol
        self._coordinator_available_since: float | None = None
        self._on_release = on_release
        self._needs_pause = self._is_closing = False
        self._consumer = cluster.clients.create_group_consumer(
            {"auto.offset.reset": "latest", "queued.min.messages": 1, "on_commit": _on_commit}
        )
        self._consumer.subscribe(
            list(self.partitions), on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def poll(self) -> None:
        """Run the rebalance callbacks. Blocks for as long as ``on_release`` does."""
        for event in self._consumer.consume(100, 0):
            if error := event.error():
                self._handle_error(error)
        # The client applies an assignment after the callback returns, so the callback cannot pause it.
        if self._needs_pause:
            self._consumer.pause(self._consumer.assignment())
            self._needs_pause = False

    def detect_empty_assignment(self) -> None:
        """Set ``has_joined`` once the coordinator has responded for a while without assigning partitions.

        Under the consumer group protocol, a member with an empty assignment gets no callback. Describing the
        group would be exact, but librdkafka may abort the process if that request meets an outage.
        """
        if self._uses_classic_protocol or self.has_joined:
            return
        if not self._is_coordinator_available():
            self._coordinator_available_since = None
        elif self._coordinator_available_since is None:
            self._coordinator_available_since = time.monotonic()
        else:
            self.has_joined = time.monotonic() - self._coordinator_available_since > _STANDBY_DELAY_SECONDS

    def commit_offsets(self, topic: str, offsets: Mapping[int, CommittedOffset]) -> None:
        """Commit ``offsets`` of ``topic``, by partition, asynchronously. Only ``close`` waits for it."""
        if offsets:
            commits = [TopicPartition(topic, partition, *commit) for partition, commit in offsets.items()]
            self._consumer.commit(offsets=commits, asynchronous=True)

    def close(self) -> None:
        """Leave the group without calling ``on_release``."""
        self._is_closing = True
        # With a pending commit and no broker, Consumer.close never returns, and it has no timeout.
        thread = threading.Thread(target=self._consumer.close, daemon=True)
        thread.start()
        thread.join(_CLOSE_TIMEOUT_SECONDS)
        if thread.is_alive():
            logger.warning("the group coordinator did not respond; this member's session will expire")

    def _is_coordinator_available(self) -> bool:
        try:
            self._consumer.committed([TopicPartition(min(self.partitions), 0)], _COORDINATOR_TIMEOUT_SECONDS)
        except KafkaException:
            return False
        return True

    def _on_assign(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        for topic_partition in assigned:
            self.partitions[topic_partition.topic].add(topic_partition.partition)
        self.has_joined = self._needs_pause = True
        self.rebalance_count += 1

    def _on_revoke(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        self._release_partitions(revoked, is_revoked=True)

    def _on_lost(self, _: Consumer, lost: list[TopicPartition]) -> None:
        logger.warning("the group has dropped this worker")
        self.has_joined, self._coordinator_available_since = False, None
        self._release_partitions(lost, is_revoked=False)

    def _release_partitions(self, released: list[TopicPartition], *, is_revoked: bool) -> None:
        for topic, owned_partitions in self.partitions.items():
            partitions = {entry.partition for entry in released if entry.topic == topic}
            if partitions and not self._is_closing:
                self._on_release(topic, partitions, is_revoked)
            owned_partitions.difference_update(partitions)

    def _handle_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise create_authorization_error(f"Read group {self._group}")
        if error.code() in _FATAL_GROUP_ERRORS or error.fatal():
            raise OlosError(f"cannot be a member of group {self._group}: {error.str()}")
        logger.warning("in group %s: %s", self._group, error.str())


def _on_commit(error: KafkaError | None, offsets: list[TopicPartition]) -> None:
    # ``error`` is None if the commit succeeded on any partition.
    if failure := error or next((offset.error for offset in offsets if offset.error), None):
        logger.warning("offsets were not committed, which affects only lag monitoring: %s", failure.str())
