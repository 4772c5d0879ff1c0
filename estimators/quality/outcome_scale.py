"""Detects a continuous outcome whose unit changes, such as from milliseconds to seconds."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from estimators.arrays import Floats
from estimators.serialization.storable import Storable

_CHUNK_SIZE, _REFERENCE_SIZE = 40, 10
# The smallest common change of unit is by 60. An incident can slow a service twentyfold.
_MIN_LOG_SHIFT, _MIN_SHIFT_Z = math.log(40), 5


@dataclass(frozen=True)
class OutcomeScale(Storable):
    """The geometric mean of the nonzero magnitudes of one outcome in one arm, in consecutive chunks.

    Attributes:
        reference: The mean logarithm of the first chunk; ``None`` before it, or if it was sorted.
        min_shift: The least distance from ``reference`` that is another scale.
        chunk_count: The number of complete chunks.
        shifted_count: The number of those whose mean is on another scale than the reference.
        latest_shift: The latest chunk's mean logarithm less ``reference``.
        buffered: The nonzero values since the last complete chunk.
    """

    reference: float | None = None
    min_shift: float = _MIN_LOG_SHIFT
    chunk_count: int = 0
    shifted_count: int = 0
    latest_shift: float = 0.0
    buffered: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def is_shifted_now(self) -> bool:
        return abs(self.latest_shift) > self.min_shift

    def add_values(self, values: Floats) -> Self:
        """Return the statistics after ``values``, of which NaN and 0 are ignored."""
        values = np.append(self.buffered, values[np.abs(values) > 0])
        chunk_count = len(values) // _CHUNK_SIZE
        chunks = values[: chunk_count * _CHUNK_SIZE].reshape(chunk_count, _CHUNK_SIZE)
        scale = self._set_reference(chunks[0]) if chunk_count and not self.chunk_count else self
        if chunk_count and scale.reference is not None:
            shifts = np.log(np.abs(chunks)).mean(axis=1) - scale.reference
            shifted_count = self.shifted_count + int(np.count_nonzero(np.abs(shifts) > scale.min_shift))
            scale = replace(scale, shifted_count=shifted_count, latest_shift=float(shifts[-1]))
        return replace(
            scale, chunk_count=self.chunk_count + chunk_count, buffered=values[chunks.size :].copy()
        )

    def _set_reference(self, first_chunk: Floats) -> Self:
        if (np.diff(first_chunk) >= 0).all() or (np.diff(first_chunk) <= 0).all():
            return self
        logarithms = np.log(np.abs(first_chunk))
        steps, first_values = np.diff(logarithms), logarithms[:_REFERENCE_SIZE]
        # Steps measure the spread even if the unit changes within the chunk.
        spread = float(np.abs(steps).mean()) * math.sqrt(math.pi) / 2
        std_error = spread * math.sqrt(1 / _REFERENCE_SIZE + 1 / _CHUNK_SIZE)
        return replace(
            self,
            reference=float(first_values.mean()),
            min_shift=max(_MIN_LOG_SHIFT, _MIN_SHIFT_Z * std_error),
        )
