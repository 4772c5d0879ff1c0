"""Assigns a worker's tasks to consumers, so that a task that is backfilling does not delay the others."""

from collections.abc import Callable

from consumer.runtime.task_consumer import PartitionTask, TaskConsumer

_BACKLOG_RECORD_COUNT = 20_000
# While the main consumer has records, it must not wait for the backfill consumer.
_BUSY_BACKFILL_TIMEOUT_SECONDS = 0.01


class TaskManager[Task: PartitionTask]:
    """The running tasks of one topic, whose consumers ``create_consumer`` provides.

    The tasks at the head of each partition share the main consumer. Tasks behind the head share a backfill
    consumer, and move to the main consumer when they catch up.
    """

    def __init__(self, create_consumer: Callable[[], TaskConsumer[Task]]) -> None:
        self._create_consumer = create_consumer
        self._main_consumer = create_consumer()
        self._backfill_consumer: TaskConsumer[Task] | None = None

    @property
    def _consumers(self) -> list[TaskConsumer[Task]]:
        return [consumer for consumer in (self._main_consumer, self._backfill_consumer) if consumer]

    @property
    def tasks(self) -> list[Task]:
        return [task for consumer in self._consumers for task in consumer.tasks]

    @property
    def partitions(self) -> set[int]:
        return {partition for consumer in self._consumers for partition in consumer.partitions}

    @property
    def has_backlog(self) -> bool:
        """Whether the main consumer's total lag exceeds ``_BACKLOG_RECORD_COUNT``."""
        return sum(filter(None, self._main_consumer.get_lag().values())) > _BACKLOG_RECORD_COUNT

    @property
    def has_full_batch(self) -> bool:
        """Whether the last poll left fetched records unprocessed."""
        return any(consumer.has_full_batch for consumer in self._consumers)

    @property
    def is_blocked(self) -> bool:
        return any(consumer.is_blocked for consumer in self._consumers)

    def close(self) -> None:
        for consumer in self._consumers:
            consumer.close()

    def add_tasks(self, restored_tasks: list[Task], new_tasks: list[Task]) -> None:
        """Start the tasks, each on the main consumer unless it is behind the head of its partition."""
        # The head of a new partition is the highest restored offset. Without one it needs no backfill.
        head_offsets: dict[int, int] = {}
        for task in restored_tasks:
            head_offsets[task.partition] = max(task.next_offset, head_offsets.get(task.partition, 0))
        head_offsets |= self._main_consumer.get_next_offsets()
        tasks = restored_tasks + new_tasks
        self._main_consumer.add_tasks([task for task in tasks if _is_at_head(task, head_offsets)])
        if backfill_tasks := [task for task in tasks if not _is_at_head(task, head_offsets)]:
            self._backfill_consumer = self._backfill_consumer or self._create_consumer()
            self._backfill_consumer.add_tasks(backfill_tasks)

    def remove_tasks(self, tasks: list[Task]) -> None:
        for consumer in self._consumers:
            consumer.remove_tasks(tasks)

    def poll(self, timeout_seconds: float) -> int:
        """Process a batch of each consumer, blocking at most ``timeout_seconds``. Return the record count."""
        main, backfill = self._main_consumer, self._backfill_consumer
        if backfill is None:
            return main.poll_batch(timeout_seconds)
        record_count = main.poll_batch(0)
        if record_count:
            timeout_seconds = min(timeout_seconds, _BUSY_BACKFILL_TIMEOUT_SECONDS)
        record_count += backfill.poll_batch(timeout_seconds)
        head_offsets = main.get_next_offsets()
        if caught_up_tasks := [task for task in backfill.tasks if _is_at_head(task, head_offsets)]:
            backfill.remove_tasks(caught_up_tasks)
            main.add_tasks(caught_up_tasks)
        if not backfill.tasks:
            backfill.close()
            self._backfill_consumer = None
        return record_count

    def get_lag(self) -> dict[int, int | None]:
        """Return, by partition, the lag of the slowest task, or None if it is not known yet."""
        return {
            partition: lag for consumer in self._consumers for partition, lag in consumer.get_lag().items()
        }


def _is_at_head(task: PartitionTask, head_offsets: dict[int, int]) -> bool:
    return task.next_offset >= head_offsets.get(task.partition, 0)
