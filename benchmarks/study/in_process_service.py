"""Runs the service's pipeline and reporter in process, on rows built from arrays."""

import numpy as np

from benchmarks.designs import Design
from consumer.config import Settings
from consumer.decoding import DecodedBatch, ObservationBatch
from consumer.processing.processor import RecordProcessor
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import Alarm, EstimateRecord
from estimators.categories import category_code


def build_settings(covariate_count: int, outcome: str = "continuous", **overrides) -> Settings:
    """Return settings for one experiment with arm ``a`` and outcome ``y``. ``overrides`` replace its keys."""
    experiment = {
        "name": "study",
        "treatment": "a",
        "control": 0,
        "arms": [1],
        "numeric": [f"w{column}" for column in range(covariate_count)],
        "outcomes": [{"field": "y", "type": outcome}],
    }
    return Settings.model_validate({"experiments": [experiment | overrides]})


def build_rows(
    covariates, treatment, outcomes, propensity=None, *, segments=None, units=None
) -> ObservationBatch:
    """Return ``ObservationBatch`` for the arrays. ``segments`` is one column of labels."""
    row_count = len(treatment)
    labels, label_indices = np.unique(segments if segments is not None else [], return_inverse=True)
    codes = np.array([category_code(label) for label in labels])
    return ObservationBatch(
        covariates,
        treatment,
        np.reshape(outcomes, (row_count, -1)).astype(float),
        None if propensity is None else np.full(row_count, propensity),
        np.empty((row_count, 0)) if segments is None else codes[label_indices][:, None],
        units,
        dict(zip(codes.tolist(), labels.tolist(), strict=True)),
    )


def draw_rows(
    design: Design, rng: np.random.Generator, row_count: int, shift: float = 0.0
) -> ObservationBatch:
    """Draw ``row_count`` rows whose effect exceeds that of ``design`` by ``shift``."""
    sample = design.draw(rng, row_count)
    outcome = sample.outcome + shift * sample.treatment
    return build_rows(
        sample.covariates,
        sample.treatment,
        outcome,
        sample.propensity if design.is_propensity_logged else None,
    )


class InProcessService:
    """One experiment on ``partition_count`` partitions. ``alarms`` accumulates the alarms of all reports."""

    def __init__(self, settings: Settings, partition_count: int = 1, *, live: bool = False) -> None:
        self.pipeline, self.reporter = RecordProcessor(settings), Reporter(settings, is_live=live)
        self.states = [
            self.pipeline.open_task(settings.experiments[0].name, partition)
            for partition in range(partition_count)
        ]
        self.alarms: dict[str, Alarm] = {}
        self.sent_count = 0

    def send(self, rows: ObservationBatch, partition: int | None = None, rejects=()) -> None:
        """Send ``rows`` to ``partition``, or round-robin. Each of ``rejects`` has its index in the batch."""
        record_count = len(rows) + len(rejects)
        indices, partition_count = np.arange(record_count), len(self.states)
        partitions = (
            (self.sent_count + indices) % partition_count
            if partition is None
            else np.full(record_count, partition)
        )
        next_offsets = np.array([state.next_offset for state in self.states])
        offsets = next_offsets[partitions] + indices // (partition_count if partition is None else 1)
        accepted_indices = np.delete(indices, [reject.index for reject in rejects])
        self.pipeline.process_batch(
            [DecodedBatch(rows, accepted_indices, list(rejects))], partitions, offsets
        )
        self.sent_count += record_count

    def run_analysis(self, now: float = 0.0) -> list[EstimateRecord]:
        """Run an interim analysis at the time ``now``, and return the estimate records."""
        for state in self.states:
            self.reporter.add_summary(state.get_summary(), now)
        self.report = self.reporter.build_report(now, range(len(self.states)))
        self.alarms |= {alarm.id: alarm for record in self.report.records for alarm in record.drift}
        return self.report.records

    def count_alarms(self, kind: str) -> int:
        """Return the number of distinct alarms of ``kind`` so far."""
        return sum(alarm.kind == kind for alarm in self.alarms.values())
