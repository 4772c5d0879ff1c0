"""Reads the state topic's shared partition, from which any process can build the group's report."""

import time
from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, Message

from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster
from consumer.kafka.consumer import SCAN_POLL_SECONDS, TopicScanner
from consumer.reporting.reporter import Reporter
from consumer.runtime.publisher_state import PublisherState
from consumer.runtime.summary_exchange import SummaryStore
from consumer.state.checkpoint import StateIdentity
from consumer.state.keys import (
    SHARED_PARTITION,
    AlarmsKey,
    CheckpointKey,
    PublishedKey,
    SegmentKey,
    StateKey,
    SummaryKey,
)
from consumer.state.topic_index import StateTopicIndex


class GlobalStateConsumer:
    """Keeps ``summary_store`` and ``publisher_state``, and through them ``reporter``, up to date."""

    def __init__(
        self, cluster: Cluster, state_topic: Topic, identities: dict[str, StateIdentity], reporter: Reporter
    ) -> None:
        self.summary_store = SummaryStore(identities, reporter)
        self.publisher_state = PublisherState(identities, reporter)
        self._scanner = TopicScanner(cluster, state_topic, {SHARED_PARTITION: OFFSET_BEGINNING})

    def close(self) -> None:
        self._scanner.close()

    def restore(self, on_progress: Callable[[], None] = lambda: None) -> float | None:
        """Apply the partition up to its end, calling ``on_progress`` after each poll. Blocks.

        Returns the Unix time of the latest summary, or None if there is none.
        """
        index = _create_index()
        while not self._scanner.has_reached_end:
            index.add_records(self._scanner.poll(SCAN_POLL_SECONDS))
            on_progress()
        self.summary_store.reset_generations = index.get_reset_generations()
        summary_times = []
        for key, record in index.records.items():
            # By the record's timestamp, so that a dead worker's summary does not count as current.
            record_time = min(record.timestamp()[1] / 1000, time.time())
            self._apply(key, record, record_time, is_live=False, is_publisher=False)
            if isinstance(key, SummaryKey):
                summary_times.append(record_time)
        return max(summary_times, default=None)

    def poll(self, *, is_publisher: bool) -> bool:
        """Apply the records that have arrived, and return whether the report may have changed."""
        # Only the last record of each key is deserialized, so a worker that was delayed catches up quickly.
        index = _create_index()
        while records := self._scanner.poll(0):
            index.add_records(records)
        has_changed = False
        for key, record in index.records.items():
            has_changed |= self._apply(key, record, time.time(), is_live=True, is_publisher=is_publisher)
        return has_changed

    def _apply(
        self, key: StateKey, record: Message, now: float, *, is_live: bool, is_publisher: bool
    ) -> bool:
        value = record.value() or b""
        if isinstance(key, SummaryKey):
            return self.summary_store.add_chunk(key, value, now, is_live=is_live)
        if isinstance(key, AlarmsKey | PublishedKey):
            return self.publisher_state.add_chunk(key, value, is_publisher=is_publisher)
        return False


def _create_index() -> StateTopicIndex:
    return StateTopicIndex(lambda key: not isinstance(key, CheckpointKey | SegmentKey))
