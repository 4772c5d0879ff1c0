"""The exchange of task summaries through the state topic, which lets every worker merge all partitions."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import KafkaError

from consumer.join.statistics import JoinStatistics, merge_statistics
from consumer.kafka.producer import TopicProducer, format_delivery_error
from consumer.log import logger
from consumer.processing.join_estimation import JoinSummary
from consumer.processing.stream_task import TaskSummary
from consumer.reporting.reporter import Reporter
from consumer.state.checkpoint import StateIdentity
from consumer.state.chunks import ChunkAssembler, encode_chunks, load_value
from consumer.state.keys import SHARED_PARTITION, SummaryKey, TaskId
from consumer.state.serialization import serialize_value

_DELAY_WARNING_SECONDS = 2


@dataclass(slots=True)
class _SummaryEntry:
    """A task's latest summary. ``value`` is its serialized form, so a repeat needs no conversion."""

    summary: TaskSummary
    value: bytes


class JoinProgress(NamedTuple):
    """The merged ``statistics`` of an experiment's join tasks. ``is_rebuilt`` if they replace other state."""

    statistics: JoinStatistics
    is_rebuilt: bool


class SummarySender:
    """Writes the summaries of local tasks to the state topic, in the order in which the tasks were queued.

    A task has at most one entry in the queue, and keeps its turn when a newer summary replaces the entry.
    So memory is bounded by the task count, and a full producer delays every task equally.
    """

    def __init__(self, producer: TopicProducer, identities: dict[str, StateIdentity]) -> None:
        self.failure_count = 0
        self._producer, self._identities = producer, identities
        self._entries: dict[TaskId, _SummaryEntry] = {}
        self._enqueue_times: dict[TaskId, float] = {}

    def enqueue(self, summary: TaskSummary) -> None:
        """Queue ``summary`` for ``send_pending``, replacing any queued summary of the same task."""
        task_id = summary.experiment, summary.partition
        if (entry := self._entries.get(task_id)) is None or entry.summary is not summary:
            self._entries[task_id] = _SummaryEntry(summary, serialize_value(summary.to_state(binary=True)))
        self._enqueue_times.setdefault(task_id, time.monotonic())

    def remove_tasks(self, task_ids: Iterable[TaskId]) -> None:
        """Drop the summaries of ``task_ids``, queued or not."""
        for task_id in task_ids:
            self._entries.pop(task_id, None)
            self._enqueue_times.pop(task_id, None)

    def send_pending(self) -> None:
        """Send queued summaries, oldest first, until the producer is full. Never blocks."""
        for task_id, enqueue_time in list(self._enqueue_times.items()):
            if self._producer.is_full:
                if (delay_seconds := time.monotonic() - enqueue_time) >= _DELAY_WARNING_SECONDS:
                    logger.warning(
                        "topic %s is too slow: %d summaries are delayed, the oldest by %.0f s",
                        self._producer.topic,
                        len(self._enqueue_times),
                        delay_seconds,
                    )
                return
            del self._enqueue_times[task_id]
            self._send(task_id)

    def flush(self, timeout_seconds: float) -> None:
        """Hand every queued summary to the producer, blocking for at most ``timeout_seconds``."""
        deadline = time.monotonic() + timeout_seconds
        while self._enqueue_times and self._producer.wait_for_capacity(deadline - time.monotonic()):
            self.send_pending()

    def _send(self, task_id: TaskId) -> None:
        experiment, partition = task_id
        for chunk_index, chunk in enumerate(encode_chunks(self._entries[task_id].value)):
            key = SummaryKey(experiment, partition, self._identities[experiment].fingerprint, chunk_index)
            self._producer.send(key.encode(), chunk, self._on_delivery, partition=SHARED_PARTITION)

    def _on_delivery(self, error: KafkaError | None) -> None:
        if error:  # The next heartbeat sends the summary again.
            self.failure_count += 1
            logger.warning("a summary was not sent: %s", format_delivery_error(error, self._producer.topic))


class SummaryStore:
    """The only source of the reporter's summaries.

    A local task's summary is added directly. The state topic supplies those of all other tasks.
    ``reset_generations`` holds, by experiment, the generation below which summaries are invalid.
    """

    def __init__(self, identities: dict[str, StateIdentity], reporter: Reporter) -> None:
        self._identities, self._reporter = identities, reporter
        self.reset_generations: dict[str, int] = {}
        self.local_summaries: dict[TaskId, TaskSummary] = {}
        self._remote_entries: dict[TaskId, _SummaryEntry] = {}
        self._assemblers: dict[TaskId, ChunkAssembler] = defaultdict(ChunkAssembler)
        self._join_summaries: dict[str, dict[int, JoinSummary]] = defaultdict(dict)

    def get_join_progress(self, experiment: str, task_count: int) -> JoinProgress | None:
        """Return the progress of ``experiment``, or None unless all ``task_count`` tasks have a summary."""
        summaries = self._join_summaries[experiment].values()
        if len(summaries) < task_count:
            return None
        reset_generation = self.reset_generations.get(experiment, 0)
        return JoinProgress(
            merge_statistics([statistics for summary in summaries if (statistics := summary.statistics)]),
            any(summary.first_generation > reset_generation for summary in summaries),
        )

    def add_local_summary(self, summary: TaskSummary, now: float) -> None:
        """Add the ``summary`` of a local task, which is current at Unix time ``now``."""
        task_id = summary.experiment, summary.partition
        self.local_summaries[task_id] = summary
        self._remote_entries.pop(task_id, None)
        self._add_summary(summary, now)

    def remove_local_tasks(self, task_ids: Iterable[TaskId]) -> None:
        """Take the summaries of ``task_ids`` from the state topic from now on."""
        for task_id in task_ids:
            self.local_summaries.pop(task_id, None)

    def add_chunk(self, key: SummaryKey, chunk: bytes, now: float, *, is_live: bool) -> bool:
        """Apply a summary record of Unix time ``now``, and return whether the report may have changed.

        ``is_live`` is false for a record that was written before this process started. A summary that
        cannot be merged marks its partition stale, so that the previous one does not count as current.
        """
        task_id = key.experiment, key.partition
        if task_id in self.local_summaries:
            return False
        identity = self._identities.get(key.experiment)
        if identity is None or identity.fingerprint != key.fingerprint:
            if is_live:
                self._mark_stale(task_id, "its worker has other settings")
            return False
        previous = entry = self._remote_entries.get(task_id)
        try:
            value = self._assemblers[task_id].add_chunk(key.chunk, chunk)
            if value is None:
                return False
            if entry is None or entry.value != value:
                entry = _SummaryEntry(load_value(value, TaskSummary.from_state), value)
        except ValueError as error:
            self._mark_stale(task_id, f"its summary cannot be read: {error}")
            return True
        self._remote_entries[task_id] = entry
        self._add_summary(entry.summary, now)
        return entry is not previous

    def _add_summary(self, summary: TaskSummary, now: float) -> None:
        if summary.generation >= self.reset_generations.get(summary.experiment, 0):
            self._reporter.add_summary(summary, now)
            if isinstance(summary, JoinSummary):
                self._join_summaries[summary.experiment][summary.partition] = summary

    def _mark_stale(self, task_id: TaskId, reason: str) -> None:
        logger.warning("experiment %s: partition %d is not merged, because %s", *task_id, reason)
        self._reporter.mark_stale(*task_id)
