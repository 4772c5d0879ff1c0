"""Runs the service's join on the newest records of the source topics."""

import time
from collections.abc import Sequence
from itertools import batched

import numpy as np
lazy from confluent_kafka import Message

from consumer.config import Settings
from consumer.decoding import Decoder
from consumer.decoding.timestamps import SECOND
from consumer.inspection.sample import MAX_SAMPLE_EVENTS, TopicReader
from consumer.join.decoder import EventBatch, EventDecoder
from consumer.join.plan import JoinPlan
from consumer.join.repartition import Repartitioner
from consumer.join.statistics import EVENTS, EXPOSURES
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Report
from estimators.arrays import Integers

_SEARCH_RECORD_COUNT = 1_000_000
_SEARCH_BATCH_RECORD_COUNT = 20_000
# Longer than a worker waits before it treats a partition at its end as idle.
_IDLE_DURATION = 61 * SECOND


class _SourceTopic:
    """The newest records of one topic, and the ``batches`` that they decode to."""

    def __init__(self, settings: Settings, plans: Sequence[JoinPlan], name: str) -> None:
        sources = (source_plan.source for plan in plans for source_plan in plan.sources)
        self.reader = TopicReader(settings.kafka, name)
        self.records = list(self.reader.read_newest(MAX_SAMPLE_EVENTS))
        self.is_truncated = self.reader.exceeds(MAX_SAMPLE_EVENTS)
        source_names = {source.name for source in sources if source.topic == name}
        self.decoder = EventDecoder(settings, plans, source_names, now=_get_clock())
        self.batches = self.decode_records(self.records)

    def decode_records(self, records: Sequence[Message]) -> list[EventBatch]:
        if not records:
            return []
        return self.decoder.decode(
            [record.value() for record in records], _get_timestamps(records), _get_clock()
        )


class TopicJoin:
    """Samples the topics of ``plans``, and joins the samples in one task for each experiment.

    ``report`` is what a worker would publish after it had read only these records and found no more.
    """

    def __init__(self, settings: Settings, plans: Sequence[JoinPlan]) -> None:
        clock = _get_clock()
        names = dict.fromkeys(topic for plan in plans for topic in plan.topics)
        self.topics = {name: _SourceTopic(settings, plans, name) for name in names}
        self._plans = plans
        tasks = {plan.experiment.name: JoinEstimationTask(plan, 0) for plan in plans}
        repartitioners = [self._repartition(settings, name) for name in names]
        # Two rounds of heartbeats let each topic see the others at their end.
        for heartbeat_time in (clock - _IDLE_DURATION, clock - _IDLE_DURATION, clock, clock):
            for repartitioner, topic in zip(repartitioners, self.topics.values(), strict=True):
                end_offsets = {
                    partition: offset for (_, partition), offset in repartitioner.get_offsets().items()
                }
                for frame in repartitioner.flush(heartbeat_time, topic.reader.partition_count, end_offsets):
                    task = tasks[frame.experiment]
                    task.add_frames([(task.next_offset, frame.value)], task.next_offset + 1)
        experiments = tuple(plan.experiment for plan in plans)
        reporter = Reporter(settings.model_copy(update={"experiments": experiments}), is_live=False)
        for task in tasks.values():
            reporter.add_summary(task.get_summary(), time.time())
        self.report: Report = reporter.build_report(time.time(), [0])
        self.statistics = {
            name: statistics for name in tasks if (statistics := reporter.get_join_statistics(name))
        }

    def get_messages(self, source_name: str, max_count: int) -> Sequence[bytes | None]:
        """Return the newest events of ``source_name`` as JSON, or else any records of its topic."""
        plan, source_index = next(
            (plan, index)
            for plan in self._plans
            for index, source_plan in enumerate(plan.sources)
            if source_plan.source.name == source_name
        )
        topic = self._get_topic(plan, source_index)
        batches = _select_batches(topic.batches, plan, source_index)
        records = [topic.records[index] for batch in batches for index in batch.progress["index"].tolist()]
        values = [record.value() for record in (records or topic.records)[-max_count:]]
        return Decoder(topic.decoder.settings).convert_to_json(values)[0]

    def has_common_unit(self, plan: JoinPlan, source_index: int) -> bool:
        """Return whether a sampled unit of the exposures or of the source is in older records of the other.

        The newest records of two topics need not cover the same units.
        """
        sides = [(0, EXPOSURES), (source_index, EVENTS)]
        for (index, role), (other_index, other_role) in (sides, sides[::-1]):
            topic = self._get_topic(plan, index)
            if topic.is_truncated:
                units = _collect_units(
                    self._get_topic(plan, other_index).batches, plan, other_index, other_role
                )
                for records in batched(
                    topic.reader.read_newest(_SEARCH_RECORD_COUNT), _SEARCH_BATCH_RECORD_COUNT, strict=False
                ):
                    if np.isin(_collect_units(topic.decode_records(records), plan, index, role), units).any():
                        return True
        return False

    def _get_topic(self, plan: JoinPlan, source_index: int) -> _SourceTopic:
        return self.topics[plan.sources[source_index].source.topic]

    def _repartition(self, settings: Settings, name: str) -> Repartitioner:
        topic, repartitioner = self.topics[name], Repartitioner(settings, self._plans, name, task_count=1)
        for plan in self._plans:
            for partition in range(topic.reader.partition_count if name in plan.topics else 0):
                repartitioner.open_partition(plan.experiment.name, partition, 0)
        if records := topic.records:
            partitions, offsets = np.array([(record.partition(), record.offset()) for record in records]).T
            values = [record.value() for record in records]
            repartitioner.add_records(values, partitions, offsets, _get_timestamps(records), _get_clock())
        return repartitioner


def _get_clock() -> int:
    return time.time_ns() // 1000


def _get_timestamps(records: Sequence[Message]) -> Integers:
    return np.array([record.timestamp()[1] for record in records])


def _select_batches(batches: Sequence[EventBatch], plan: JoinPlan, source_index: int) -> list[EventBatch]:
    return [
        batch
        for batch in batches
        if (batch.experiment, batch.source_index) == (plan.experiment.name, source_index)
    ]


def _collect_units(batches: Sequence[EventBatch], plan: JoinPlan, source_index: int, role: str) -> Integers:
    units = [
        batch.tables[role]["unit"]
        for batch in _select_batches(batches, plan, source_index)
        if role in batch.tables
    ]
    return np.concatenate([np.empty(0, np.uint64), *units])
