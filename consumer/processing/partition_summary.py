"""The summary that a task sends to the reporter."""

from dataclasses import dataclass

from consumer.processing.record_counts import RecordCounts
from consumer.processing.stream_task import TaskSummary
from estimators.aggregation.summary import Summary
from estimators.drift.series import MonitoredSeries
from estimators.quality.duplicate_units import UnitSketch


@dataclass(frozen=True)
class PartitionSummary(TaskSummary):
    """An immutable snapshot of an ``EstimationTask``, without its models.

    The attributes are those of the task, and:

    Attributes:
        estimator_summary: The mergeable sufficient statistics of the estimator.
        monitored_series: The series for drift detection, or ``None`` before the first rows are scored. Its
            segments are in the order of ``segment_labels``.
    """

    counts: RecordCounts
    estimator_summary: Summary
    monitored_series: MonitoredSeries | None
    unit_sketch: UnitSketch | None
    segment_labels: list[dict[float, str]]
