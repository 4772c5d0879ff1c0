"""The losses and ensemble weights of the super learners' candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from estimators.serialization.storable import Storable

ModelKind = Literal["propensity", "outcome"]


@dataclass(frozen=True)
class CandidateReport:
    """One candidate's performance.

    Attributes:
        model: The kind of nuisance model.
        index: The arm of a propensity model, or the outcome of an outcome model.
        name: The candidate's name.
        loss: The recent mean out-of-sample loss: the log loss of a binary target, or else the squared error
            in the outcome's units.
        share: The candidate's ensemble weight.
    """

    model: ModelKind
    index: int
    name: str
    loss: float
    share: float


@dataclass(frozen=True)
class CandidateMetrics(Storable):
    """The candidates of one model in one partition, with the lists in the same order."""

    model: ModelKind
    index: int
    row_count: float
    names: list[str]
    losses: list[float]
    ensemble_weights: list[float]


def average_candidate_metrics(all_metrics: Sequence[CandidateMetrics]) -> list[CandidateReport]:
    """Return each candidate's loss and weight in ``all_metrics``, averaged over partitions by row count."""
    by_model: dict[tuple[ModelKind, int, tuple[str, ...]], list[CandidateMetrics]] = {}
    for metrics in all_metrics:
        if metrics.row_count:
            by_model.setdefault((metrics.model, metrics.index, tuple(metrics.names)), []).append(metrics)
    reports = []
    for (model, index, names), partitions in by_model.items():
        values = [[metrics.losses, metrics.ensemble_weights] for metrics in partitions]
        losses, weights = np.average(
            values, axis=0, weights=[metrics.row_count for metrics in partitions]
        ).tolist()
        reports += [CandidateReport(model, index, *row) for row in zip(names, losses, weights, strict=True)]
    return reports
