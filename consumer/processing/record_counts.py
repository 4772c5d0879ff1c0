"""Counts of a task's consumed, accepted and rejected records."""

import copy
from typing import Self

import numpy as np

from consumer.decoding import RejectedRecord
from estimators.arrays import Integers
from estimators.serialization.storable import Storable

# The weight of a record decays with each later record, so that old valid records cannot mask new errors.
_DECAY_FACTOR = 1 - 1 / 2000


class RecordCounts(Storable):
    """The record counts of one task. A consumed record that is neither accepted nor rejected was filtered.

    Attributes:
        consumed_count, accepted_count: The numbers of records.
        accepted_by_arm, rejected_by_arm: The counts by arm index. A record whose arm could not be parsed is
            in neither.
        rejected_by_reason: The count for each ``RejectionReason`` value.
        error_count: The number of rejected records, except those that format 1 rejected as
            ``missing_outcome``, which are valid input.
        last_error_reason: The reason for the latest record in ``error_count``, or an empty string.
    """

    def __init__(self, arm_count: int) -> None:
        self.consumed_count = 0
        self.accepted_count = 0
        self.accepted_by_arm = np.zeros(arm_count, np.int64)
        self.rejected_by_arm = np.zeros(arm_count, np.int64)
        self.rejected_by_reason: dict[str, int] = {}
        self.error_count = 0
        self.last_error_reason = ""
        self._decayed_error_count = 0.0
        self._last_error_position = 0

    def add_accepted_rows(self, treatment: Integers) -> None:
        """Count one accepted row for each arm index in ``treatment``."""
        self.accepted_count += len(treatment)
        self.accepted_by_arm += np.bincount(treatment, minlength=len(self.accepted_by_arm))

    def add_rejected_record(self, record: RejectedRecord, preceding_row_count: int) -> None:
        """Count ``record``, which follows ``preceding_row_count`` accepted rows that are not counted yet."""
        reason = record.reason.value
        self.rejected_by_reason[reason] = self.rejected_by_reason.get(reason, 0) + 1
        if record.arm is not None:
            self.rejected_by_arm[record.arm] += 1
        self.error_count += 1
        self.last_error_reason = reason
        position = self.accepted_count + preceding_row_count + self.error_count
        self._decayed_error_count = self._get_decayed_error_count(position) + 1
        self._last_error_position = position

    def get_recent_error_counts(self) -> tuple[float, float]:
        """Return the exponentially weighted counts of errors, and of errors plus accepted records."""
        position = self.accepted_count + self.error_count
        return self._get_decayed_error_count(position), (1 - _DECAY_FACTOR**position) / (1 - _DECAY_FACTOR)

    def copy(self) -> Self:
        """Return a copy that later records do not modify."""
        counts = copy.copy(self)
        counts.accepted_by_arm = self.accepted_by_arm.copy()
        counts.rejected_by_arm = self.rejected_by_arm.copy()
        counts.rejected_by_reason = dict(self.rejected_by_reason)
        return counts

    def _get_decayed_error_count(self, position: int) -> float:
        return self._decayed_error_count * _DECAY_FACTOR ** (position - self._last_error_position)
