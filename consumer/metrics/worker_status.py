"""The worker state that the poll loop writes and the HTTP server reads."""

import time

from consumer.config import Settings
from consumer.metrics.chart_history import ChartHistory
from consumer.metrics.worker_metrics import WorkerMetrics
from consumer.reporting.schemas import Report

# Longer than any single step of a healthy poll loop, so that a busy worker passes its liveness probe.
LIVENESS_TIMEOUT_SECONDS = 120


class WorkerStatus:
    """Shared between the poll loop (writer) and the HTTP threads (readers).

    No method blocks or takes a lock, so an HTTP client cannot delay the poll loop.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = WorkerMetrics()
        self.history = ChartHistory(settings)
        self._published_report: Report | None = None
        self._is_restored = False
        self._last_heartbeat_time = time.monotonic()

    def update_report(self, report: Report, is_publisher: bool) -> None:
        """Add ``report`` to the status page, and export it as metrics if ``is_publisher``.

        Only the publisher exports estimates, so that a group has no duplicate series.
        """
        self.history.add_report(report)
        self._published_report = report if is_publisher else None

    def stop_publishing(self) -> None:
        """Stop exporting estimates until the next report that this worker publishes."""
        self._published_report = None

    def record_heartbeat(self) -> None:
        """Record an iteration of the poll loop, with or without messages or a broker connection."""
        self._last_heartbeat_time = time.monotonic()

    def set_ready(self, is_restored: bool) -> None:
        """Record whether the state of every assigned partition is restored."""
        self._is_restored = is_restored

    @property
    def is_alive(self) -> bool:
        """Whether the last heartbeat is within ``LIVENESS_TIMEOUT_SECONDS``."""
        return time.monotonic() - self._last_heartbeat_time < LIVENESS_TIMEOUT_SECONDS

    @property
    def is_ready(self) -> bool:
        """Whether the worker is alive and its state is restored."""
        return self._is_restored and self.is_alive

    @property
    def published_report(self) -> Report | None:
        """The report to export. ``None`` after a liveness timeout, when another worker has taken over."""
        return self._published_report if self.is_alive else None
