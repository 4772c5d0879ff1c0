"""The schemas of the output: the estimate record of the topic and of ``--json``, and the full report."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from estimators.inference.intervals import Interval

Verdict = Literal["warming_up", "inconclusive", "benefit", "harm", "within_margin", "unhealthy"]
DriftKind = Literal["effect", "outcome", "treatment", "covariate"]
ProblemKind = Literal[
    "overlap",
    "assignment",
    "confounding",
    "row_order",
    "sample_ratio",
    "repeated_units",
    "rejects",
    "missing_outcomes",
    "rescaled_outcome",
    "unmatched",
    "incomplete",
    "data_gap",
    "late_events",
    "stalled_source",
    "crossover",
    "unmatched_units",
]


class OutputModel(BaseModel):
    """An immutable published value. A field that cannot be computed yet is ``None``."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


class Quantity(OutputModel):
    """A point estimate with its standard error and interval."""

    estimate: float
    std_error: float
    interval: Interval


class SinceChange(OutputModel):
    """The effect on the ``n`` rows since the latest change point, from which the verdict is computed."""

    n: int
    estimate: float | None


class Problem(OutputModel):
    """A data quality problem. ``message`` states the symptom and the remedy."""

    kind: ProblemKind
    message: str


class Alarm(OutputModel):
    """A shift in a mean from ``before`` to ``after``, which is ``size`` standard deviations of one row.

    ``changed_at`` and ``changed_offset`` (a sum of offsets) estimate when the change was consumed.
    """

    id: str
    kind: DriftKind
    message: str
    outcome: str | None = None
    arm: str | None = None
    covariate: str | None = None
    before: float
    after: float
    size: float
    changed_at: datetime
    changed_offset: int
    raised_at: datetime
    raised_offset: int


class RecordKey(NamedTuple):
    """Identifies a record in the key on the output topic and in the labels of metrics."""

    experiment: str
    outcome: str
    arm: str
    segment: str | None


class EstimateRecord(OutputModel):
    """The effect of one arm on one outcome, overall or in a segment. docs/output.md defines the fields."""

    group: str | None = None
    experiment: str
    outcome: str
    arm: str
    segment: str | None = None
    n: int
    n_scored: int
    n_arm: int | None = None
    n_control: int | None = None
    n_units: int | None = None
    n_pending: int | None = None
    estimate: float | None = None
    std_error: float | None = None
    interval: Interval | None = None
    decision_interval: Interval | None = None
    fixed_interval: Interval | None = None
    unadjusted: Quantity | None = None
    lift: Quantity | None = None
    recent: Quantity | None = None
    control_mean: Quantity | None = None
    arm_mean: Quantity | None = None
    since_change: SinceChange | None = None
    verdict: Verdict
    problems: list[Problem] = []
    drift: list[Alarm] = []
    time: datetime
    event_time: datetime | None = None
    generation: int
    offsets: dict[str, int]

    @property
    def key(self) -> RecordKey:
        return RecordKey(self.experiment, self.outcome, self.arm, self.segment)

    @property
    def position(self) -> tuple[int, int]:
        """The generation and the offset sum. Readers drop a record below the highest position of its key."""
        return self.generation, sum(self.offsets.values())


class OverlapReport(OutputModel):
    """The overlap of ``arm`` with control. ``clipped_share`` is the fraction of clipped propensity scores."""

    arm: str
    clipped_share: float
    effective_sample_size: float


class CandidateReport(OutputModel):
    """One candidate of a super learner. ``target`` is the arm or the outcome that it predicts."""

    model: Literal["propensity", "outcome"]
    target: str
    name: str
    loss: float | None
    share: float


class WindowReport(OutputModel):
    """The units of the ``outcomes`` that share ``window``, and the event time when the next one is due."""

    window: str
    outcomes: list[str]
    scored_units: int
    pending_units: int
    next_result_time: datetime | None


class SourceReport(OutputModel):
    """The records that one source supplied in one ``role``.

    ``counts`` divides ``read`` by category and rejection reason. ``frequent_ids`` holds lower bounds on the
    record counts of the source's most frequent unit ids.
    """

    name: str
    topic: str
    role: Literal["exposures", "events"]
    read: int
    counts: dict[str, int]
    latest_time: datetime | None
    is_stalled: bool
    frequent_ids: dict[str, int]


class JoinReport(OutputModel):
    """The progress and the reconciliation counts of an event join.

    ``blocked_by`` names the source partition with the lowest watermark. ``max_unit_events`` is the most
    events that one source held for one scored unit.
    """

    watermark: datetime | None
    blocked_by: str | None
    exposed_units: int
    crossover_units: int
    max_unit_events: int
    windows: list[WindowReport]
    sources: list[SourceReport]


class ExperimentReport(OutputModel):
    """Diagnostics over the merged partitions, in which consumed = accepted + filtered + rejected.

    With an event ``join``, these count the exposures, and only a unit's first is accepted.
    """

    name: str
    partitions_merged: int
    partitions_expected: int
    consumed: int
    accepted: int
    filtered: int
    rejected: dict[str, int]
    accepted_by_arm: dict[str, int] = Field(default_factory=dict)
    rejected_by_arm: dict[str, int] = Field(default_factory=dict)
    overlap: list[OverlapReport] = Field(default_factory=list)
    candidates: list[CandidateReport] = Field(default_factory=list)
    cleared: list[Alarm] = Field(default_factory=list)
    join: JoinReport | None = None


class Report(OutputModel):
    """The estimate records and the diagnostics of all experiments at ``time``."""

    time: datetime
    records: list[EstimateRecord]
    experiments: list[ExperimentReport]
