"""One-hot encoding of a categorical covariate whose levels are discovered online."""

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.serialization.storable import Storable

_MIN_LEVEL_OCCURRENCES, _MAX_PENDING_CODES = 5, 4096


class OneHotEncoder(Storable):
    """``input_indices`` maps each encoded level to its input. ``level_counts`` has its rows so far."""

    def __init__(self, max_levels: int) -> None:
        self.max_levels = max_levels
        self.input_indices: dict[float, int] = {}
        self.level_counts = np.zeros(0)
        self.pending_codes: Floats = np.zeros(0)

    def write_indicators(self, inputs: Floats, values: Floats) -> None:
        """Write the indicators of ``values`` into ``inputs``."""
        inputs[list(self.input_indices.values())] = (
            _replace_missing(values) == np.array(list(self.input_indices))[:, None]
        )

    def add_levels(self, values: Floats, first_index: int) -> int:
        """Assign inputs from ``first_index`` to recurring levels, by frequency. Return their number."""
        codes, previous_level_count = _replace_missing(values), len(self.input_indices)
        has_capacity = previous_level_count < self.max_levels
        if has_capacity and len(new_codes := codes[~np.isin(codes, list(self.input_indices))]):
            pending_codes = np.append(self.pending_codes, new_codes)
            levels, first_occurrences, counts = np.unique(
                pending_codes, return_index=True, return_counts=True
            )
            most_frequent = np.lexsort((first_occurrences, -counts))[: self.max_levels - previous_level_count]
            new_levels = levels[most_frequent[counts[most_frequent] >= _MIN_LEVEL_OCCURRENCES]].tolist()
            self.input_indices |= {level: index for index, level in enumerate(new_levels, first_index)}
            self.level_counts = np.pad(self.level_counts, (0, len(new_levels)))
            self.pending_codes = pending_codes[~np.isin(pending_codes, new_levels)][-_MAX_PENDING_CODES:]
        return len(self.input_indices) - previous_level_count

    def count_levels(self, inputs: Floats) -> Floats:
        """Return the number of rows of each encoded level in ``inputs``."""
        return np.asarray(inputs[list(self.input_indices.values())].sum(axis=1))

    def find_emerging_levels(self, inputs: Floats, values: Floats) -> tuple[Integers, Integers]:
        """Find the levels that recur in this batch more often than they were encoded before it.

        Return the indices of their rows, grouped by level, and each level's row count.
        """
        counts = self.count_levels(inputs)
        is_established = counts <= self.level_counts
        if counts[is_established].sum() > len(values) - _MIN_LEVEL_OCCURRENCES:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        codes = _replace_missing(values)
        row_indices = np.flatnonzero(~np.isin(codes, np.array(list(self.input_indices))[is_established]))
        level_sizes = np.unique(codes[row_indices], return_counts=True)[1]
        is_recurring = level_sizes >= _MIN_LEVEL_OCCURRENCES
        return row_indices[codes[row_indices].argsort(kind="stable")][
            is_recurring.repeat(level_sizes)
        ], level_sizes[is_recurring]


def _replace_missing(values: Floats) -> Floats:
    """Return ``values`` with NaN replaced by a sentinel, so that a missing value is an ordinary level."""
    return np.fmin(values, np.finfo(np.float64).max)
