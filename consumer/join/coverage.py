"""Estimates the interval that a source's files cover, from event times that are added in any order."""

from typing import NamedTuple

import numpy as np

from consumer.decoding.timestamps import MAX_TIME, NO_TIME, SECOND
from consumer.join.watermarks import is_silence_improbable
from estimators.arrays import Integers

MAX_OUTLIER_COUNT = 10
_LOCAL_INTERVAL_COUNT = 20
_EXTREME_COUNT = MAX_OUTLIER_COUNT + _LOCAL_INTERVAL_COUNT + 1
_HOUR = 3600 * SECOND
# A silence up to this multiple of another one may be part of a daily or weekly cycle.
_CYCLE_FACTOR = 2


class Coverage(NamedTuple):
    """``event_count`` events lie in [``start``, ``end``]. The others are outliers before or after it.

    A silence of up to ``max_cyclic_silence`` is comparable to one within the interval.
    """

    start: int = MAX_TIME
    end: int = NO_TIME
    event_count: int = 0
    leading_outlier_count: int = 0
    trailing_outlier_count: int = 0
    max_cyclic_silence: int = 0

    def is_silence_improbable(self, silence: int) -> bool:
        """Whether ``silence`` is an outage at the mean event rate of the interval."""
        return silence > 0 and is_silence_improbable(silence, self.end - self.start, self.event_count - 1)


class TimeSummary:
    """The count, the extremes and the distinct hours of one source's event times."""

    def __init__(self) -> None:
        self._count = 0
        self._earliest: Integers = np.empty(0, np.int64)
        self._latest: Integers = np.empty(0, np.int64)
        self._hours: set[int] = set()

    def add_times(self, times: Integers) -> None:
        times = np.sort(times)
        self._count += len(times)
        self._earliest = np.sort(np.append(self._earliest, times[:_EXTREME_COUNT]))[:_EXTREME_COUNT]
        self._latest = np.sort(np.append(self._latest, times[-_EXTREME_COUNT:]))[-_EXTREME_COUNT:]
        self._hours.update(np.unique(times // _HOUR).tolist())

    def estimate_coverage(self, min_silence: int) -> Coverage:
        """Exclude from each end up to MAX_OUTLIER_COUNT times beyond an improbable silence.

        A silence of at most ``min_silence`` excludes nothing.
        """
        if not self._count:
            return Coverage()
        hours = np.array(sorted(self._hours)) * _HOUR
        # The inner times bound the reference interval, so an outlier at one end cannot mask one at the other.
        margin = min(MAX_OUTLIER_COUNT, self._count // 4)
        inner_start, inner_end = int(self._earliest[margin]), int(self._latest[-1 - margin])
        trailing_count = self._count_outliers(self._latest, inner_start, hours, margin, min_silence)
        leading_count = self._count_outliers(
            -self._earliest[::-1], -inner_end, -hours[::-1] - _HOUR, margin, min_silence
        )
        start, end = int(self._earliest[leading_count]), int(self._latest[-1 - trailing_count])
        event_count = self._count - leading_count - trailing_count
        max_cyclic_silence = _compute_max_cyclic_silence(hours, start, end)
        return Coverage(start, end, event_count, leading_count, trailing_count, max_cyclic_silence)

    def _count_outliers(
        self, times: Integers, start: int, hours: Integers, max_count: int, min_silence: int
    ) -> int:
        """Return how many of the ascending ``times``, at most ``max_count``, follow an improbable silence.

        The silence must be improbable at the mean rate since ``start``, and at the local rate, which is
        lower in a decaying tail.
        """
        for count in range(max_count, 0, -1):
            preceding = times[:-count][-_LOCAL_INTERVAL_COUNT - 1 :]
            end = int(preceding[-1])
            silence = int(times[-count]) - end
            if (
                silence > max(min_silence, _compute_max_cyclic_silence(hours, start, end))
                and is_silence_improbable(silence, end - start, self._count - count - max_count - 1)
                and is_silence_improbable(silence, end - int(preceding[0]), len(preceding) - 1)
            ):
                return count
        return 0


def _compute_max_cyclic_silence(hours: Integers, start: int, end: int) -> int:
    """Scale the longest run of empty hours in [``start``, ``end``]. ``hours`` start the non-empty ones."""
    hours = hours[(hours > start - _HOUR) & (hours <= end)]
    return _CYCLE_FACTOR * (int(np.diff(hours).max(initial=_HOUR)) - _HOUR)
