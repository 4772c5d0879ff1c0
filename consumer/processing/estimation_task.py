"""The task of one experiment on one partition: its estimator, its record counts and its offset."""

from collections.abc import Iterable

import numpy as np

from consumer.config import Experiment
from consumer.config.limits import MAX_SEGMENT_VALUES
from consumer.decoding import ObservationBatch, RejectedRecord
from consumer.processing.partition_summary import PartitionSummary
from consumer.processing.record_counts import RecordCounts
from consumer.processing.stream_task import StreamTask
from estimators.aggregation.segments import admit_segment_codes
from estimators.arrays import Floats
from estimators.drift.series import SeriesRecorder
from estimators.quality.duplicate_units import UnitSketch

# Scores are biased until the propensity model converges, and the decay of that bias must not count as drift.
_WARM_UP_ROW_COUNT = 400


class EstimationTask(StreamTask):
    """The estimator of ``experiment`` on one partition of finished rows.

    An exception from ``add_records`` or ``add_rows`` is a bug or a failure of a user's learner. It leaves a
    partial update, so the task must then be discarded.

    Attributes:
        counts: The record counts.
        estimator: The one-step estimator.
        series_recorder: Records the series for drift detection and the recent effect.
        unit_sketch: The sketch that detects repeated units, if the experiment has a ``unit``.
        segment_labels: For each segment column, the label of each tracked code, in order of admission.
    """

    transient = ("_summary",)

    def __init__(
        self, experiment: Experiment, partition: int, *, offset: int = 0, generation: int = 0
    ) -> None:
        super().__init__(experiment.name, partition, offset, generation)
        self.counts = RecordCounts(len(experiment.arm_names))
        self.estimator = experiment.learners.build_estimator(
            experiment.covariate_names,
            outcome=[outcome.type for outcome in experiment.outcomes],
            arms=len(experiment.arm_names),
            categorical=experiment.categorical_columns,
            caps=tuple(outcome.cap for outcome in experiment.outcomes),
            minibatch_size=experiment.minibatch_size,
            max_segments=MAX_SEGMENT_VALUES,
        )
        self.series_recorder = SeriesRecorder(
            step_size=experiment.minibatch_size,
            categorical_count=len(experiment.categorical),
            warm_up_rows=_WARM_UP_ROW_COUNT if experiment.propensity is None else 0,
            sums_weights=isinstance(experiment.propensity, str),
        )
        self.unit_sketch = UnitSketch() if experiment.unit else None
        self.segment_labels: list[dict[float, str]] = [{} for _ in experiment.segments]
        self._summary: PartitionSummary | None = None

    def add_records(
        self,
        rows: ObservationBatch,
        rejections: Iterable[tuple[RejectedRecord, int]],
        *,
        record_count: int,
        next_offset: int,
    ) -> None:
        """Apply consecutive records that the task has not seen, and advance its offset past them.

        Args:
            rows: The accepted rows, which may be empty.
            rejections: Each rejected record, in order, with the number of ``rows`` that precede it.
            record_count: The number of records, whether accepted, rejected or filtered.
            next_offset: The offset that follows the last record.
        """
        for record, preceding_row_count in rejections:
            self.counts.add_rejected_record(record, preceding_row_count)
        if len(rows):
            self.add_rows(rows)
        self.counts.consumed_count += record_count
        self.advance_to(next_offset)

    def add_rows(self, rows: ObservationBatch) -> None:
        """Update the estimator with non-empty ``rows``. Call ``advance_to`` before the next summary."""
        self.counts.add_accepted_rows(rows.treatment)
        if self.unit_sketch and rows.units is not None:
            self.unit_sketch = self.unit_sketch.add_hashes(rows.units[rows.units != 0])
        if self.segment_labels:
            self._add_segment_labels(rows)
        self.estimator.update(
            rows.covariates,
            rows.treatment,
            rows.outcomes,
            propensity=rows.propensity,
            segments=rows.segments,
            on_scored=lambda block: self.series_recorder.add_block(block, self._get_segment_codes()),
        )

    def get_summary(self) -> PartitionSummary:
        """Return an immutable summary that includes the buffered rows. It is cached for each ``position``."""
        if self._summary is None or self._summary.position != self.position:
            self._summary = PartitionSummary(
                **self._get_summary_fields(),
                counts=self.counts.copy(),
                estimator_summary=self.estimator.summary(),
                monitored_series=self.series_recorder.preview_series(
                    self.estimator.pending(), self._get_segment_codes()
                ),
                unit_sketch=self.unit_sketch,
                segment_labels=[dict(labels) for labels in self.segment_labels],
            )
        return self._summary

    def _get_segment_codes(self) -> list[Floats]:
        return [np.array(list(labels)) for labels in self.segment_labels]

    def _add_segment_labels(self, rows: ObservationBatch) -> None:
        """Store the labels of the segments that the estimator will admit when it scores ``rows``."""
        for labels, codes in zip(self.segment_labels, rows.segments.T, strict=True):
            if len(labels) < MAX_SEGMENT_VALUES:
                admitted_codes = admit_segment_codes(codes, labels, MAX_SEGMENT_VALUES).codes
                labels.update({code: rows.labels[code] for code in admitted_codes})
