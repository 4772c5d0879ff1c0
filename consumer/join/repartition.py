"""The first stage of the join for one source topic: polled records in, frames for the tasks out."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumer.config import Settings
from consumer.decoding import RejectedRecord
from consumer.join.decoder import EventDecoder
from consumer.join.frames import FrameWriter
from consumer.join.plan import JoinPlan
from estimators.arrays import Integers


class OutboundFrame(NamedTuple):
    """A record for partition ``task`` of the repartition topic."""

    experiment: str
    task: int
    value: bytes


class Repartitioner:
    """Decodes the records of ``topic`` once for all ``plans`` that read it, and buffers them until ``flush``.

    Each experiment has its own offset in each partition, and ignores the records below it.
    """

    def __init__(self, settings: Settings, plans: Sequence[JoinPlan], topic: str, task_count: int) -> None:
        self._topic, self._task_count = topic, task_count
        self._plans = {plan.experiment.name: plan for plan in plans if topic in plan.topics}
        sources = [source_plan.source for plan in plans for source_plan in plan.sources]
        source_names = {source.name for source in sources if source.topic == topic}
        self._decoder = EventDecoder(settings, plans, source_names, now=0)
        self._writers: dict[tuple[str, int], dict[int, FrameWriter]] = {}

    @property
    def buffered_bytes(self) -> int:
        return sum(writer.buffered_bytes for writers in self._writers.values() for writer in writers.values())

    def open_partition(self, experiment: str, partition: int, first_offset: int) -> None:
        """Start, or restart, at an offset up to which every task has frames: the committed offset, or 0."""
        plan = self._plans[experiment]
        self._writers[experiment, partition] = {
            source_index: FrameWriter(plan, source_index, partition, self._task_count, first_offset)
            for source_index, source_plan in enumerate(plan.sources)
            if source_plan.source.topic == self._topic
        }

    def close_partition(self, experiment: str, partition: int) -> None:
        """Discard the buffered records. The partition's next owner reads them again."""
        self._writers.pop((experiment, partition), None)

    def get_offset(self, experiment: str, partition: int) -> int:
        """Return the offset of the next record that ``experiment`` needs from ``partition``."""
        return next(iter(self._writers[experiment, partition].values())).next_offset

    def get_offsets(self) -> dict[tuple[str, int], int]:
        """Return the next offset of each (experiment, partition).

        The result directly after ``flush`` may be committed once all its frames are acknowledged.
        """
        return {key: self.get_offset(*key) for key in self._writers}

    def add_records(
        self,
        values: Sequence[bytes | None],
        partitions: Integers,
        offsets: Integers,
        timestamps_ms: Integers,
        now: int,
        members: Container[tuple[str, int]] | None = None,
    ) -> list[tuple[str, RejectedRecord]]:
        """Buffer polled records, and return the (experiment, reject) pairs for the dead-letter topic.

        Within a partition, ``offsets`` ascend. Raises RegistryUnavailableError before any record is consumed.
        ``members`` are the (experiment, partition) pairs that the records were fetched for; by default, all.
        """
        present_partitions = np.unique(partitions).tolist()
        rejects: dict[tuple[str, int], RejectedRecord] = {}
        for batch in self._decoder.decode(values, timestamps_ms, now):
            is_consumed = np.zeros(len(offsets), bool)
            for partition in present_partitions:
                key = batch.experiment, partition
                if (members is None or key in members) and (writers := self._writers.get(key)):
                    writer = writers[batch.source_index]
                    if (is_member := (partitions == partition) & (offsets >= writer.next_offset)).any():
                        writer.add_batch(batch, offsets, is_member)
                        is_consumed |= is_member
            rejects |= {
                (batch.experiment, reject.index): reject
                for reject in batch.rejects
                if is_consumed[reject.index]
            }
        return [(experiment, reject) for (experiment, _), reject in rejects.items()]

    def advance_to(self, experiment: str, partition: int, offset: int) -> None:
        """Record that no record below ``offset`` is needed: a transaction marker, or a start position."""
        for writer in self._writers[experiment, partition].values():
            writer.advance_to(offset)

    def skip_lost_records(
        self, experiment: str, partition: int, next_offset: int, clock: int, partition_count: int
    ) -> list[OutboundFrame]:
        """Return the frames that declare the records up to ``next_offset`` as expired unread."""
        return [
            OutboundFrame(experiment, *frame)
            for writer in self._writers[experiment, partition].values()
            for frame in writer.skip_lost_records(next_offset, clock, partition_count)
        ]

    def flush(self, clock: int, partition_count: int, end_offsets: Mapping[int, int]) -> list[OutboundFrame]:
        """Return frames for the buffered records, and a heartbeat for each partition that has none.

        ``end_offsets`` has the partitions whose end offset the broker reported at about ``clock``. Omit any
        other: a stale end offset would let the wall clock close windows whose events are still unread.
        """
        return [
            OutboundFrame(experiment, *frame)
            for (experiment, partition), writers in self._writers.items()
            for writer in writers.values()
            for frame in writer.flush(
                clock,
                partition_count,
                is_at_end=partition in end_offsets and writer.next_offset >= end_offsets[partition],
            )
        ]
