"""Decides which values of a segment column are tracked."""

from collections.abc import Collection
from typing import NamedTuple

from estimators.arrays import Floats
from estimators.categories import find_new_codes


class SegmentAdmission(NamedTuple):
    """The newly admitted ``codes``, and whether any other new code exceeded the capacity."""

    codes: list[float]
    has_overflow: bool


def admit_segment_codes(codes: Floats, tracked: Collection[float], max_count: int) -> SegmentAdmission:
    """Admit the ``codes`` that are not in ``tracked``, by first occurrence, up to ``max_count`` in all.

    >>> import numpy as np
    >>> admit_segment_codes(np.array([7.0, np.nan, 2, 5, 7]), [2.0], max_count=2)
    SegmentAdmission(codes=[7.0], has_overflow=True)
    """
    candidates, capacity = find_new_codes(codes, tracked), max_count - len(tracked)
    return SegmentAdmission(candidates[:capacity], len(candidates) > capacity)
