"""The merged summary of an experiment's partitions, and the report of its record counts and models."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from consumer.config import Experiment
from consumer.processing.partition_summary import PartitionSummary
from consumer.reporting.schemas import CandidateReport, ExperimentReport, OverlapReport
from estimators import merge
from estimators.aggregation.summary import Summary
from estimators.drift.snapshots import PyramidalSnapshots


class MergedSummary:
    """The ``summaries`` of ``experiment``, merged in partition order so that workers agree bit for bit.

    Attributes:
        partition_summaries: The summaries, sorted by partition.
        estimator_summary: The merged sufficient statistics.
        monitored_series, response_snapshots, covariate_snapshots: By partition, for those that have any.
        record_counts: The counts of each partition.
        consumed_count, accepted_by_arm, rejected_by_arm, rejected_by_reason: Their sums.
    """

    def __init__(self, experiment: Experiment, summaries: Mapping[int, PartitionSummary]) -> None:
        self.partition_summaries = summaries = dict(sorted(summaries.items()))
        arm_count = len(experiment.arm_names)
        empty_summary = Summary(tuple(outcome.type == "binary" for outcome in experiment.outcomes), arm_count)
        self.estimator_summary = merge(
            [empty_summary, *(summary.estimator_summary for summary in summaries.values())]
        )

        self.monitored_series = {
            partition: summary.monitored_series
            for partition, summary in summaries.items()
            if summary.monitored_series
        }
        self.response_snapshots = {
            partition: series.responses for partition, series in self.monitored_series.items()
        }
        self.covariate_snapshots = {
            partition: series.covariates
            for partition, series in self.monitored_series.items()
            if series.covariates
        }

        self.record_counts = [summary.counts for summary in summaries.values()]
        self.consumed_count = sum(counts.consumed_count for counts in self.record_counts)
        self.accepted_by_arm, self.rejected_by_arm = np.zeros(arm_count, int), np.zeros(arm_count, int)
        self.rejected_by_reason: Counter[str] = Counter()
        for counts in self.record_counts:
            self.accepted_by_arm += counts.accepted_by_arm
            self.rejected_by_arm += counts.rejected_by_arm
            self.rejected_by_reason.update(counts.rejected_by_reason)

    @property
    def accepted_count(self) -> int:
        """The number of accepted rows."""
        return int(self.accepted_by_arm.sum())

    def get_segment_labels(self, column: int) -> dict[float, str]:
        """Return the sorted labels, by code, of the segments of ``column`` that every partition tracked."""
        labels = {
            code: label
            for summary in self.partition_summaries.values()
            for code, label in summary.segment_labels[column].items()
        }
        tracked_codes = [
            code
            for segment_column, code in self.estimator_summary.segments()
            if segment_column == column and code in labels
        ]
        return {code: labels[code] for code in sorted(tracked_codes, key=labels.__getitem__)}

    def select_segment_snapshots(
        self, column: int, codes: list[float], effect_count: int
    ) -> dict[int, PyramidalSnapshots]:
        """Return each partition's snapshots of ``effect_count`` series for each of ``codes``, in order."""
        snapshots = {}
        for partition, series in self.monitored_series.items():
            labels = self.partition_summaries[partition].segment_labels[column]
            index_by_code = {code: index for index, code in enumerate(labels)}
            indices = np.array([index_by_code.get(code, len(labels)) for code in codes])
            snapshots[partition] = series.segments[column].select_series(
                (indices[:, None] * effect_count + np.arange(effect_count)).ravel()
            )
        return snapshots


def build_experiment_report(experiment: Experiment, summary: MergedSummary) -> ExperimentReport:
    """Return the record counts, the overlap and the candidate learners of ``summary``."""
    arm_names = experiment.arm_names
    return ExperimentReport(
        name=experiment.name,
        partitions_merged=len(summary.partition_summaries),
        partitions_expected=len(summary.partition_summaries),
        consumed=summary.consumed_count,
        accepted=summary.accepted_count,
        filtered=summary.consumed_count - summary.accepted_count - summary.rejected_by_reason.total(),
        rejected=summary.rejected_by_reason,
        accepted_by_arm=dict(zip(arm_names, summary.accepted_by_arm.tolist(), strict=True)),
        rejected_by_arm=dict(zip(arm_names, summary.rejected_by_arm.tolist(), strict=True)),
        overlap=[
            OverlapReport(arm=arm_names[arm], **vars(overlap))
            for arm in range(1, len(arm_names))
            if (overlap := summary.estimator_summary.overlap(arm))
        ],
        candidates=list(_build_candidate_reports(experiment, summary)),
    )


def _build_candidate_reports(experiment: Experiment, summary: MergedSummary) -> Iterator[CandidateReport]:
    """Yield a report for each candidate learner, under a name that is unique within its model.

    Candidates are stored under their class name, so repeats are numbered: ``Tree``, ``Tree #2``.
    """
    outcome_labels = [outcome.label for outcome in experiment.outcomes]
    targets = {"propensity": experiment.arm_names, "outcome": outcome_labels}
    name_counts: Counter[tuple[str, int, str]] = Counter()
    for candidate in summary.estimator_summary.candidates():
        key = (candidate.model, candidate.index, candidate.name)
        name_counts[key] += 1
        yield CandidateReport(
            model=candidate.model,
            target=targets[candidate.model][candidate.index],
            name=candidate.name if name_counts[key] == 1 else f"{candidate.name} #{name_counts[key]}",
            loss=candidate.loss,
            share=candidate.share,
        )
