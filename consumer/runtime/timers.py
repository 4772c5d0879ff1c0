"""The schedules of a worker's periodic jobs. ``now`` is always an argument, as a Unix time in seconds."""

import math

from consumer.config import Settings

_HEARTBEAT_SECONDS = 5.0
_MAX_REPORT_INTERVAL_SECONDS = 30.0
_DEBOUNCE_SECONDS = 0.1
_MAX_DUTY_CYCLE = 0.02
_MAX_COOLDOWN_SECONDS = 10.0


class PeriodicTimer:
    """Fires on the first poll, and then whenever the clock enters a new period of ``period_seconds``.

    So workers on different machines fire together, and a clock adjustment delays nothing.
    """

    def __init__(self, period_seconds: float) -> None:
        self._period_seconds = period_seconds
        self._period_index: int | None = None

    def poll(self, now: float) -> bool:
        """Return whether the timer fires."""
        previous_index, self._period_index = self._period_index, math.floor(now / self._period_seconds)
        return previous_index != self._period_index

    def get_remaining_seconds(self, now: float) -> float:
        return self._period_seconds - now % self._period_seconds


class ReportTimer:
    """Fires shortly after ``mark_dirty``, once the other workers' summaries of the period have arrived.

    It fires at most twice in ``period_seconds``, and repeats a report that has not changed every 5 to 30 s.
    """

    def __init__(self, period_seconds: float) -> None:
        self._min_interval_seconds = period_seconds / 2
        self._max_interval_seconds = min(
            max(period_seconds, _HEARTBEAT_SECONDS), _MAX_REPORT_INTERVAL_SECONDS
        )
        self._fire_time = -math.inf
        self._dirty_time = math.inf

    def mark_dirty(self, now: float) -> None:
        """Record that the report's inputs have changed."""
        self._dirty_time = min(self._dirty_time, now)

    def get_remaining_seconds(self, now: float) -> float:
        if now < self._fire_time:  # The clock was set back.
            return 0
        debounced_time = self._dirty_time + min(_DEBOUNCE_SECONDS, self._min_interval_seconds)
        earliest_time = max(debounced_time, self._fire_time + self._min_interval_seconds)
        return max(min(earliest_time, self._fire_time + self._max_interval_seconds) - now, 0)

    def poll(self, now: float) -> bool:
        """Return whether the timer fires."""
        if self.get_remaining_seconds(now):
            return False
        self._fire_time, self._dirty_time = now, math.inf
        return True


class DutyCycleLimiter:
    """Gives a job a cooldown that limits it to 2% of the time, but that never exceeds 10 s."""

    def __init__(self) -> None:
        self._end_time = self._cooldown_seconds = 0.0

    def record_run(self, now: float, duration_seconds: float) -> None:
        """Start the cooldown of a run that took ``duration_seconds`` and ended at ``now``."""
        self._end_time = now
        self._cooldown_seconds = min(duration_seconds / _MAX_DUTY_CYCLE, _MAX_COOLDOWN_SECONDS)

    def is_cooling_down(self, now: float) -> bool:
        return self._end_time <= now < self._end_time + self._cooldown_seconds


def get_heartbeat_seconds(settings: Settings) -> float:
    """Return the interval at which an idle task repeats its summary: three times before it would be stale."""
    stale_seconds = min(experiment.monitoring.stale_seconds for experiment in settings.experiments)
    return min(_HEARTBEAT_SECONDS, stale_seconds / 3)
