"""Counters and gauges of one worker process, as opposed to the estimates of its group."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class WorkerMetrics:
    """Written by the poll loop and read at scrape time. Times are Unix seconds, or ``None`` until known."""

    message_count: int = 0
    rejection_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Rejected records by experiment and reason."""
    lag_by_partition: dict[int | str, int | None] = field(default_factory=dict)
    """Consumer lag of each assigned partition: its index in the input topic, and otherwise TOPIC-INDEX.

    Assign a new dict, so that revoked partitions are removed.
    """
    rebalance_count: int = 0

    last_checkpoint_time: float | None = None
    """When the broker last acknowledged a complete checkpoint."""
    checkpoint_duration_seconds: float | None = None
    checkpoint_size_bytes: int | None = None
    checkpoint_failure_count: int = 0

    last_publish_time: float | None = None
    """When the broker last acknowledged an estimate."""
    publish_failure_count: int = 0
    """Estimates, summaries and dead letters whose delivery failed or timed out."""
