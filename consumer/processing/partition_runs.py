"""Splits a batch of records from any partitions into runs of one partition each."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from consumer.decoding import DecodedBatch, ObservationBatch, RejectedRecord
from estimators.arrays import Integers


class PartitionRun(NamedTuple):
    """The run-order indices from ``start`` to ``stop``: records of one partition with increasing offsets."""

    partition: int
    start: int
    stop: int
    first_offset: int
    next_offset: int


class IndexedRejection(NamedTuple):
    """A rejected record, with its run-order index and the number of accepted rows that precede it."""

    record_index: int
    preceding_row_count: int
    record: RejectedRecord


class PartitionRuns:
    """The runs of a non-empty batch whose records have the given ``partitions`` and ``offsets``.

    Kafka delivers long runs, so run order is usually batch order and no row is copied. A batch with many
    short runs, such as one that is partitioned round-robin, is sorted by partition first.

    Attributes:
        runs: The runs. Those of one partition are in batch order.
        offsets: The offset of each record, in run order.
        boundaries: The ``start`` of each run, then the record count.
    """

    def __init__(self, partitions: Integers, offsets: Integers) -> None:
        self._run_order_indices: Integers | None = None
        run_starts = _find_run_starts(partitions, offsets)
        if len(run_starts) > max(len(offsets) // 100, 4):
            order = _compute_sort_order(partitions)
            partitions, offsets = partitions[order], offsets[order]
            self._run_order_indices = np.empty_like(order)
            self._run_order_indices[order] = np.arange(len(order))
            run_starts = _find_run_starts(partitions, offsets)
        self.offsets = offsets
        self.boundaries = [0, *run_starts.tolist(), len(offsets)]
        self.runs = [
            PartitionRun(int(partitions[start]), start, stop, int(offsets[start]), int(offsets[stop - 1]) + 1)
            for start, stop in pairwise(self.boundaries)
        ]

    def sort_rows(self, batch: DecodedBatch) -> tuple[ObservationBatch, Integers]:
        """Return the accepted rows of ``batch`` in run order, and the run-order indices of their records."""
        if self._run_order_indices is None:
            return batch.rows, batch.index
        record_indices = self._run_order_indices[batch.index]
        order = _compute_sort_order(record_indices)
        return batch.rows.take(order), record_indices[order]

    def group_rejections(
        self, rejected_records: list[RejectedRecord], accepted_indices: Integers
    ) -> dict[int, list[IndexedRejection]]:
        """Group ``rejected_records`` by run index. ``accepted_indices`` is from ``sort_rows``."""
        rejections_by_run: dict[int, list[IndexedRejection]] = defaultdict(list)
        if rejected_records:
            indices: Integers = np.array([record.index for record in rejected_records])
            if self._run_order_indices is not None:
                indices = self._run_order_indices[indices]
            run_indices = np.searchsorted(self.boundaries, indices, side="right") - 1
            row_counts = np.searchsorted(accepted_indices, indices)
            rejections = map(
                IndexedRejection, indices.tolist(), row_counts.tolist(), rejected_records, strict=True
            )
            for run_index, rejection in zip(run_indices.tolist(), rejections, strict=True):
                rejections_by_run[run_index].append(rejection)
        return rejections_by_run


def _find_run_starts(partitions: Integers, offsets: Integers) -> Integers:
    """Return the indices, other than 0, at which the partition changes or the offset does not increase."""
    return np.flatnonzero((partitions[1:] != partitions[:-1]) | (offsets[1:] <= offsets[:-1])) + 1


def _compute_sort_order(keys: Integers) -> Integers:
    """Return the stable sort order of non-negative ``keys``. NumPy radix-sorts keys of up to 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
