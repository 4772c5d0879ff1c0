"""Merges the summaries or statistics of separate streams."""

import copy
from collections.abc import Iterable
from typing import Protocol, Self


class Mergeable(Protocol):
    def merge(self, other: Self, /) -> Self: ...


def merge[Part: Mergeable](parts: Iterable[Part]) -> Part:
    """Return a new summary or statistic of the rows of all ``parts``, which are left unchanged."""
    remaining = iter(parts)
    first = merged = next(remaining, None)
    if merged is None:
        raise ValueError("parts is empty: merge needs at least one summary or statistic")
    for part in remaining:
        merged = merged.merge(part)
    return copy.deepcopy(merged) if merged is first else merged
