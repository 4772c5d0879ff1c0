"""The compact, mergeable result of one or more estimators."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from estimators.aggregation.sufficient_statistics import Segment, SufficientStatistics
from estimators.aggregation.sums import Sum
from estimators.arrays import Floats
from estimators.estimands.ate import AverageTreatmentEffect
from estimators.estimands.base import Estimand
from estimators.inference.effect import Effect
from estimators.learners.candidate_metrics import CandidateMetrics, CandidateReport, average_candidate_metrics
from estimators.quality.assignment import Overlap, Problem, compute_overlap
from estimators.quality.diagnosis import Diagnosis
from estimators.serialization.storable import Storable
from estimators.validation import require_alpha


@dataclass(frozen=True)
class PartitionStatistics(Storable):
    """One estimator's contribution to a summary.

    Attributes:
        statistics: The sufficient statistics, re-scored with the current outcome models.
        is_propensity_learned: Whether the propensity was learned rather than given.
        candidate_metrics: The losses and weights of each super learner's candidates.
        is_order_free: Whether the estimate is independent of the order of the rows.
    """

    statistics: SufficientStatistics
    is_propensity_learned: bool
    candidate_metrics: list[CandidateMetrics]
    is_order_free: bool


@dataclass(frozen=True, repr=False)
class Summary(Storable):
    """The sufficient statistics of one or more partitions, which must hold different units.

    Merging keeps the partitions' statistics apart, because the arms must overlap within every partition. They
    are pooled for each query. Arm 0 is control. A segment is a column index and a code in that column.

    Attributes:
        binary: For each outcome, whether it is binary.
        arms: The number of arms, control included.
        partitions: The statistics of each partition that has rows.
    """

    estimand: ClassVar[Estimand] = AverageTreatmentEffect()

    binary: tuple[bool, ...]
    arms: int
    partitions: tuple[PartitionStatistics, ...] = ()

    def __repr__(self) -> str:
        row_count = sum(partition.statistics.row_count for partition in self.partitions)
        return f"Summary(rows={row_count}, streams={len(self.partitions)})"

    def merge(self, other: Summary) -> Summary:
        """Return the summary of the partitions of both this summary and ``other``."""
        if (self.binary, self.arms) != (other.binary, other.arms):
            raise ValueError("summaries merge only if they have the same arms and outcomes")
        return Summary(self.binary, self.arms, self.partitions + other.partitions)

    def effect(
        self, arm: int = 1, outcome: int = 0, segment: Segment | None = None, *, alpha: float = 0.05
    ) -> Effect:
        """Return the effect of ``arm`` against control on ``outcome``, in ``segment`` or in all rows.

        ``alpha`` is the error rate of the intervals. Check ``problems`` before you act on the result.
        """
        require_alpha(alpha)
        if not 0 < arm < self.arms:
            raise ValueError(f"arm must be from 1 to {self.arms - 1}, not {arm}")
        if not self.partitions:
            return Effect()
        centers = np.array([partition.statistics.centers[outcome] for partition in self.partitions])
        sums = self.get_sums(segment)[:, outcome]
        return self.estimand.estimate_effect(sums, centers, arm, is_binary=self.binary[outcome], alpha=alpha)

    def counts(self, outcome: int = 0) -> list[int]:
        """Return, for each arm, the number of rows that have ``outcome``."""
        return [round(count) for count in self.get_sums(None)[:, outcome, Sum.ROWS].sum(axis=0).tolist()]

    def segments(self) -> list[Segment]:
        """Return the segments whose rows were all tracked, sorted by column and code."""
        segments = {segment for partition in self.partitions for segment in partition.statistics.segments}
        return sorted(filter(self._is_tracked, segments))

    def overlap(self, arm: int = 1, segment: Segment | None = None) -> Overlap | None:
        """Return the overlap of ``arm`` and control in ``segment``, or ``None`` before any scored row."""
        return compute_overlap(self.get_most_complete_sums(segment), arm)

    def problems(self, arm: int = 1, segment: Segment | None = None) -> list[Problem]:
        """Return the reasons, if any, why the effect of ``arm`` on some outcome must not be trusted."""
        diagnosis = Diagnosis(self)
        problems = [
            problem
            for outcome in range(len(self.binary))
            for problem in diagnosis.find_problems(arm, outcome, segment)
        ]
        return list({problem.kind: problem for problem in problems}.values())

    def candidates(self) -> list[CandidateReport]:
        """Return each candidate's loss and ensemble weight, averaged over partitions by row count."""
        return average_candidate_metrics(
            [metrics for partition in self.partitions for metrics in partition.candidate_metrics]
        )

    def _is_tracked(self, segment: Segment) -> bool:
        return all(
            segment[0] not in partition.statistics.overflowed_columns
            or segment in partition.statistics.segments
            for partition in self.partitions
        )

    def get_sums(self, segment: Segment | None) -> Floats:
        """Return the sums of ``segment``, or of all rows; shape (partitions, outcomes, ``Sum``, arms)."""
        if segment is not None and not self._is_tracked(segment):
            raise ValueError(f"some partition had too many segments to track {segment}; raise max_segments")
        sums = np.zeros((len(self.partitions), len(self.binary), Sum.COUNT, self.arms))
        for index, statistics in enumerate(partition.statistics for partition in self.partitions):
            if segment is None:
                sums[index] = statistics.sums[0]
            elif segment in statistics.segments:
                sums[index] = statistics.sums[1 + statistics.segments.index(segment)]
        return sums

    def get_most_complete_sums(self, segment: Segment | None) -> Floats:
        """Return the sums in ``segment`` of the outcome with the most values: (partitions, ``Sum``, arms)."""
        sums = self.get_sums(segment)
        return sums[:, sums[:, :, Sum.ROWS].sum(axis=(0, 2)).argmax()]
