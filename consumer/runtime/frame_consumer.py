"""The second stage of the join: passes the frames of the repartition topic to the tasks."""

from collections import defaultdict
from collections.abc import Mapping
from typing import override

from confluent_kafka import Message

from consumer.errors import OlosError
from consumer.kafka.cluster import Cluster
from consumer.log import logger
from consumer.processing.join_estimation import JoinEstimationTask
from consumer.runtime.task_consumer import TaskConsumer, extract_column
from consumer.state.checkpoint import StateIdentity
from consumer.state.topic_monitor import TopicMonitor
from estimators.serialization.errors import NewerFormatError, StateFormatError


def encode_frame_key(experiment: str, identity: StateIdentity) -> bytes:
    """Return the Kafka key of an experiment's frames. A task ignores every other key."""
    return f"{experiment} {identity.fingerprint}".encode()


class FrameConsumer(TaskConsumer[JoinEstimationTask]):
    """A consumer of the repartition topic."""

    def __init__(
        self, cluster: Cluster, identities: Mapping[str, StateIdentity], topic_monitor: TopicMonitor
    ) -> None:
        super().__init__(cluster, cluster.settings.repartition_topic, topic_monitor)
        self._frame_keys = {name: encode_frame_key(name, identity) for name, identity in identities.items()}

    @override
    def _process_records(self, records: list[Message]) -> None:
        partitions = extract_column(Message.partition, records).tolist()
        offsets = extract_column(Message.offset, records).tolist()
        last_offsets = dict(zip(partitions, offsets, strict=True))
        frames: dict[tuple[bytes | None, int], list[tuple[int, bytes]]] = defaultdict(list)
        for record, partition, offset in zip(records, partitions, offsets, strict=True):
            frames[record.key(), partition].append((offset, record.value() or b""))
        for task in self.tasks:
            if task.partition not in last_offsets:
                continue
            task_frames = frames[self._frame_keys[task.experiment], task.partition]
            try:
                task.add_frames(task_frames, last_offsets[task.partition] + 1)
            except (NewerFormatError, StateFormatError) as error:
                remedy = "upgrade olos" if isinstance(error, NewerFormatError) else "recreate the topic"
                raise OlosError(
                    f"experiment {task.experiment}: a frame in partition {task.partition} of topic "
                    f"{self._consumer.topic} cannot be read ({error}): {remedy}"
                ) from None

    @override
    def _recover_task(self, task: JoinEstimationTask, log_start_offset: int, *, is_truncated: bool) -> None:
        """Lost frames are no gap: the task's summary reports them missing, and they are sent again."""
        logger.warning(
            "experiment %s: partition %d of topic %s has lost frames; they will be rebuilt from the sources",
            *task.task_id,
            self._consumer.topic,
        )
        task.restart_at(log_start_offset)
