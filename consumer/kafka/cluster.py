"""A connection to a Kafka cluster, with queries for topics, offsets and the consumer group."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from consumer.config.kafka import KafkaSettings
from consumer.errors import OlosError, UsageError
from consumer.kafka.admin import REQUEST_TIMEOUT_SECONDS, Admin, Topic
from consumer.kafka.clients import ClientFactory
from consumer.kafka.embedded import EmbeddedAdmin, is_embedded_broker
from consumer.kafka.errors import UnavailableError, translate_kafka_errors
from consumer.log import logger

_CONNECT_TIMEOUT_SECONDS = 10
_BROKERS_DOWN_TIMEOUT_SECONDS = 3
_COORDINATOR_TIMEOUT_SECONDS = 5
_RETRY_DELAY_SECONDS = 0.1
_NO_RESPONSE_HINT = 'no response; if it expects SSL or SASL, set "security.protocol" in [kafka.client]'
_CREDENTIAL_ERRORS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
# These occur while a coordinator is being elected or is loading, as on a cluster that has just started.
_COORDINATOR_ERRORS = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


class CommittedOffset(NamedTuple):
    """A group's offset on one partition, and the text that was committed with it."""

    offset: int
    metadata: str


class Cluster:
    """Connects on construction. Requests block, and raise UnavailableError if no broker responds."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._is_connected = False
        self._connect_errors: dict[int, str] = {}
        self.clients = ClientFactory(settings, self._on_error)
        client = self.clients.create_admin_client()
        is_embedded = is_embedded_broker(self._wait_for_cluster_id(client))
        self._is_connected = True
        self.admin = (
            EmbeddedAdmin(client, self.clients, settings.state_topic) if is_embedded else Admin(client)
        )

    def describe_topic(
        self, name: str, *, acl_operation: str = "Read", timeout_seconds: float = REQUEST_TIMEOUT_SECONDS
    ) -> Topic | None:
        """Return the metadata of topic ``name``, or None if it does not exist.

        If this user may not describe the topic, the error names ``acl_operation`` as the one to grant.
        """
        with translate_kafka_errors(f"reach Kafka to describe topic {name}", f"{acl_operation} topic {name}"):
            return self.admin.describe_topic(name, timeout_seconds)

    def get_existing_topic(self, name: str) -> Topic:
        """Return the metadata of topic ``name``. Raises OlosError if it does not exist."""
        if topic := self.describe_topic(name):
            return topic
        raise OlosError(f"topic {name} does not exist; olos run creates it")

    def get_log_start_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """Return the log start offset of each of ``partitions``."""
        return self.admin.list_offsets(topic, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def get_end_offsets(
        self, topic: str, partitions: Iterable[int], timeout_seconds: float = REQUEST_TIMEOUT_SECONDS
    ) -> dict[int, int]:
        """Return the high watermark of each of ``partitions``."""
        return self.admin.list_offsets(topic, partitions, OffsetSpec.latest(), timeout_seconds)  # type: ignore[no-untyped-call]

    def get_offsets_for_time(
        self, topic: str, partitions: Iterable[int], timestamp_ms: int
    ) -> dict[int, int]:
        """Return, for each of ``partitions``, an offset below which all records precede ``timestamp_ms``."""
        # The end offsets come first, so that a record which arrives between the requests is not skipped.
        end_offsets = self.get_end_offsets(topic, partitions)
        offsets = self.admin.list_offsets(topic, end_offsets, self.admin.create_timestamp_spec(timestamp_ms))
        return end_offsets | {partition: offset for partition, offset in offsets.items() if offset >= 0}

    def get_committed_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, CommittedOffset]:
        """Return the group's offsets on those of ``partitions`` that have one, once it has a coordinator."""
        group = self.settings.group
        requested = [TopicPartition(topic, partition) for partition in partitions]
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        with translate_kafka_errors(f"read the offsets of group {group}", f"Read group {group}"):
            while True:
                try:
                    commits = self._fetch_commits(requested)
                    break
                except KafkaException as exception:
                    if exception.args[0].code() not in _COORDINATOR_ERRORS or time.monotonic() > deadline:
                        raise
                time.sleep(_RETRY_DELAY_SECONDS)
        return {
            commit.partition: CommittedOffset(commit.offset, commit.metadata or "")
            for commit in commits
            if commit.offset >= 0
        }

    def get_member_count(self, topic: str) -> int:
        """Return the number of members of the consumer group, which consumes ``topic``."""
        # This waits for the coordinator: librdkafka may crash on an admin request while that is loading.
        self.get_committed_offsets(topic, [0])
        return self.admin.get_member_count(self.settings.group)

    def _fetch_commits(self, requested: list[TopicPartition]) -> list[TopicPartition]:
        """Request the group's offsets once. Raises KafkaException, also for an error on one partition."""
        # An admin client caches a coordinator that has failed, and then times out forever.
        with self.clients.create_assigned_consumer({}, {}) as consumer:
            try:
                commits = consumer.committed(requested, _COORDINATOR_TIMEOUT_SECONDS)
            except KafkaException as timeout:
                # A rejected coordinator lookup arrives as an event, while the request only times out.
                event = consumer.poll(0)
                raise timeout if event is None else KafkaException(event.error()) from None
        for error in filter(None, (commit.error for commit in commits)):
            raise KafkaException(error)
        return commits

    def _wait_for_cluster_id(self, client: AdminClient) -> str:
        start_time, errors = time.monotonic(), self._connect_errors
        while time.monotonic() - start_time < self._get_connect_timeout_seconds():
            with suppress(KafkaException):
                return client.cluster_id(0.1)
            client.poll(0)
            for code in errors.keys() & _CREDENTIAL_ERRORS:
                raise UsageError(f"cannot authenticate to Kafka; check [kafka.client]: {errors[code]}")
        reasons = (text for code, text in errors.items() if code != KafkaError._ALL_BROKERS_DOWN)
        reason = next(reasons, _NO_RESPONSE_HINT)
        raise UnavailableError(f"cannot reach Kafka at {self.settings.bootstrap_servers}: {reason}")

    def _get_connect_timeout_seconds(self) -> float:
        are_brokers_down = KafkaError._ALL_BROKERS_DOWN in self._connect_errors
        return _BROKERS_DOWN_TIMEOUT_SECONDS if are_brokers_down else _CONNECT_TIMEOUT_SECONDS

    def _on_error(self, code: int, text: str) -> None:
        if self._is_connected:
            logger.warning("%s: %s", KafkaError(code).str(), text)
        else:
            self._connect_errors.setdefault(code, text)
