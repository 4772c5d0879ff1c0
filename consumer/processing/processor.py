"""Routes each decoded record to the task of its experiment and partition, exactly once."""

import numpy as np

from consumer.config import Settings
from consumer.decoding import DecodedBatch, RejectedRecord
from consumer.processing.estimation_task import EstimationTask
from consumer.processing.partition_runs import PartitionRuns
from estimators.arrays import Integers


class RecordProcessor:
    """The open tasks of one process. Their state does not depend on how records are split into batches.

    No method blocks or performs I/O. ``tasks`` is keyed by task id.
    """

    def __init__(self, settings: Settings) -> None:
        self.tasks: dict[tuple[str, int], EstimationTask] = {}
        self._experiments = {experiment.name: experiment for experiment in settings.experiments}

    def open_task(
        self, experiment: str, partition: int, task: EstimationTask | None = None
    ) -> EstimationTask:
        """Route records to ``task``, or to a new empty task, and return it. Any previous task is replaced."""
        if task is None:
            task = EstimationTask(self._experiments[experiment], partition)
        self.tasks[experiment, partition] = task
        return task

    def close_task(self, task: EstimationTask) -> None:
        """Stop routing records to ``task``, if it is open."""
        self.tasks.pop(task.task_id, None)

    def advance_partition(self, partition: int, offset: int) -> None:
        """Advance the tasks of ``partition``, which has no unread record below ``offset``."""
        for experiment in self._experiments:
            if task := self.tasks.get((experiment, partition)):
                task.advance_to(offset)

    def process_batch(
        self, batches: list[DecodedBatch], partitions: Integers, offsets: Integers
    ) -> list[tuple[str, RejectedRecord]]:
        """Apply one batch of records to the open tasks.

        A record is skipped if its task is not open or is past its offset, so redelivery is safe. Invalid
        records do not raise. After an exception, restore the tasks from their checkpoints.

        Args:
            batches: The records as decoded for each experiment, in the order of the settings.
            partitions, offsets: The partition and the offset of each record.

        Returns:
            The experiment name and the record for each rejection that was not skipped.
        """
        if not len(offsets):
            return []
        runs = PartitionRuns(partitions, offsets)
        return [
            (experiment, record)
            for experiment, batch in zip(self._experiments, batches, strict=True)
            for record in self._process_experiment(experiment, batch, runs)
        ]

    def _process_experiment(
        self, experiment: str, batch: DecodedBatch, runs: PartitionRuns
    ) -> list[RejectedRecord]:
        """Apply ``batch`` to the tasks of ``experiment``, and return the newly rejected records."""
        rows, record_indices = runs.sort_rows(batch)
        rejections_by_run = runs.group_rejections(batch.rejects, record_indices)
        row_boundaries = np.searchsorted(record_indices, runs.boundaries).tolist()
        rejected_records: list[RejectedRecord] = []
        for run_index, run in enumerate(runs.runs):
            task = self.tasks.get((experiment, run.partition))
            if task is None or task.next_offset >= run.next_offset:
                continue
            start, row_start, row_stop = run.start, row_boundaries[run_index], row_boundaries[run_index + 1]
            if task.next_offset > run.first_offset:
                start += int(np.searchsorted(runs.offsets[run.start : run.stop], task.next_offset))
                row_start = int(np.searchsorted(record_indices, start))
            rejections = [
                (rejection.record, rejection.preceding_row_count - row_start)
                for rejection in rejections_by_run.get(run_index, ())
                if rejection.record_index >= start
            ]
            task.add_records(
                rows.take(slice(row_start, row_stop)),
                rejections,
                record_count=run.stop - start,
                next_offset=run.next_offset,
            )
            rejected_records += [record for record, _ in rejections]
        return rejected_records
