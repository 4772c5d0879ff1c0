"""Writes frames to the repartition topic, and tracks which source offsets they make durable."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError

from consumer.join.repartition import OutboundFrame
from consumer.kafka.producer import TopicProducer, format_delivery_error
from consumer.log import logger
from consumer.runtime.frame_consumer import encode_frame_key
from consumer.runtime.source_consumer import SourceTask
from consumer.state.checkpoint import StateIdentity


@dataclass
class _FrameBatch:
    """``offsets`` become durable when ``pending_count`` reaches 0, in this and all earlier batches."""

    offsets: dict[SourceTask, int]
    pending_count: int
    has_failed: bool = False


class FrameProducer:
    """Sends the frames of one source topic. ``failure_count`` counts the batches that were not delivered."""

    def __init__(self, producer: TopicProducer, identities: Mapping[str, StateIdentity]) -> None:
        self.failure_count = 0
        self._producer = producer
        self._frame_keys = {name: encode_frame_key(name, identity) for name, identity in identities.items()}
        self._batches: deque[_FrameBatch] = deque()

    @property
    def is_full(self) -> bool:
        return self._producer.is_full

    def send_frames(self, frames: list[OutboundFrame], tasks: Iterable[SourceTask]) -> None:
        """Queue ``frames``, which must cover the records of ``tasks`` up to their next offsets."""
        batch = _FrameBatch({task: task.next_offset for task in tasks}, len(frames))
        self._batches.append(batch)
        on_delivery = partial(self._on_delivery, batch)
        for frame in frames:
            key = self._frame_keys[frame.experiment]
            self._producer.send(key, frame.value, on_delivery, partition=frame.task)

    def apply_acknowledgements(self) -> bool:
        """Advance the tasks' ``acknowledged_offset``. Return False if the tasks must rewind to it."""
        while self._batches and not self._batches[0].pending_count:
            batch = self._batches.popleft()
            if batch.has_failed:
                self._batches.clear()  # Join tasks ignore the frames that follow a missing one.
                return False
            for task, offset in batch.offsets.items():
                task.acknowledged_offset = offset
        return True

    def remove_task(self, task: SourceTask) -> None:
        """Keep the frames in flight from advancing the ``acknowledged_offset`` of ``task``."""
        for batch in self._batches:
            batch.offsets.pop(task, None)

    def flush(self, timeout_seconds: float) -> None:
        """Block until every frame is delivered or has failed, for at most ``timeout_seconds``."""
        self._producer.flush(timeout_seconds)

    def _on_delivery(self, batch: _FrameBatch, error: KafkaError | None) -> None:
        batch.pending_count -= 1
        if error and not batch.has_failed:
            batch.has_failed = True
            self.failure_count += 1
            logger.warning(
                "events will be read again: %s", format_delivery_error(error, self._producer.topic)
            )
