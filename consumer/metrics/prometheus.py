"""All Prometheus metrics, computed from the worker status at scrape time. A ``None`` value has no series."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from consumer.decoding import RejectionReason
from consumer.metrics.worker_status import WorkerStatus
from consumer.reporting.formatting import find_harm_keys
from consumer.reporting.schemas import (
    Alarm,
    DriftKind,
    EstimateRecord,
    ExperimentReport,
    JoinReport,
    Problem,
    ProblemKind,
    Quantity,
    Verdict,
)
from estimators.inference.intervals import Interval

SampleValue = float | None
Labels = dict[str, str]


@dataclass(frozen=True)
class MetricDefinition[Source]:
    """A gauge, or a counter if ``name`` ends in ``_total``.

    ``get_value`` returns one value or, if there are ``label_names``, a mapping from label values to values.
    """

    name: str
    help: str
    get_value: Callable[[Source], SampleValue | Mapping[Any, SampleValue]]
    label_names: tuple[str, ...] = ()

    def build_family(self, sources: Iterable[tuple[Labels, Source]]) -> Metric:
        """Return the metric family with the samples of all ``sources``, each under its labels."""
        family_name = self.name.removesuffix("_total")
        family = Metric(family_name, self.help, "gauge" if family_name == self.name else "counter")
        for source_labels, source in sources:
            result = self.get_value(source)
            for key, value in result.items() if isinstance(result, Mapping) else [((), result)]:
                if value is not None:
                    label_values = map(str, key if isinstance(key, tuple) else [key])
                    sample_labels = dict(zip(self.label_names, label_values, strict=True))
                    family.add_sample(self.name, source_labels | sample_labels, float(value))
        return family


def _encode_verdict(record: EstimateRecord) -> dict[str, SampleValue]:
    return {verdict: verdict == record.verdict for verdict in get_args(Verdict)}


def _encode_kinds(
    record: EstimateRecord, kinds: Sequence[str], items: Iterable[Alarm | Problem]
) -> dict[str, SampleValue]:
    """Return, for each of ``kinds``, whether ``items`` contains it. Empty if ``record`` has a segment."""
    # Segments would multiply the cardinality, and mostly repeat the population's problems and alarms.
    active_kinds = {item.kind for item in items}
    return {kind: kind in active_kinds for kind in kinds} if record.segment is None else {}


def _get_rejection_counts(status: WorkerStatus) -> dict[tuple[str, str], SampleValue]:
    keys = [
        (experiment.name, reason) for experiment in status.settings.experiments for reason in RejectionReason
    ]
    return {key: status.metrics.rejection_counts[key] for key in keys}


def _get_timestamp(time: datetime | None) -> SampleValue:
    return time.timestamp() if time else None


def _define_estimate_metrics(
    name: str, help: str, get_quantity: Callable[[EstimateRecord], EstimateRecord | Quantity | None]
) -> list[MetricDefinition[EstimateRecord]]:
    """Return the definitions of the point estimate ``name`` and of its interval's two bounds."""

    def get_estimate(record: EstimateRecord) -> SampleValue:
        quantity = get_quantity(record)
        return quantity.estimate if quantity else None

    def get_interval(record: EstimateRecord) -> Interval | None:
        quantity = get_quantity(record)
        return quantity.interval if quantity else None

    return [
        MetricDefinition(name, f"{help}.", get_estimate),
        *_define_bound_metrics(name, name, get_interval),
    ]


def _define_bound_metrics(
    prefix: str, subject: str, get_interval: Callable[[EstimateRecord], Interval | None]
) -> list[MetricDefinition[EstimateRecord]]:
    """Return the definitions of ``{prefix}_lower`` and ``{prefix}_upper``. ``subject`` goes in their help."""

    def get_bound(record: EstimateRecord, index: int) -> SampleValue:
        interval = get_interval(record)
        return interval[index] if interval else None

    return [
        MetricDefinition(
            f"{prefix}_lower", f"Lower bound of {subject}.", lambda record: get_bound(record, 0)
        ),
        MetricDefinition(
            f"{prefix}_upper", f"Upper bound of {subject}.", lambda record: get_bound(record, 1)
        ),
    ]


# Exported by the publisher, for each estimate record.
ESTIMATE_METRICS: list[MetricDefinition[EstimateRecord]] = [
    *_define_estimate_metrics(
        "olos_effect", "Average treatment effect of the arm against control", lambda record: record
    ),
    *_define_bound_metrics("olos_decision", "the decision interval", lambda record: record.decision_interval),
    *_define_estimate_metrics("olos_recent_effect", "Recency-weighted effect", lambda record: record.recent),
    *_define_estimate_metrics(
        "olos_unadjusted_effect", "Raw difference in means", lambda record: record.unadjusted
    ),
    *_define_estimate_metrics("olos_lift", "Effect divided by the control mean", lambda record: record.lift),
    MetricDefinition(
        "olos_effect_standard_error", "Standard error of the effect.", lambda record: record.std_error
    ),
    MetricDefinition(
        "olos_observations", "Rows of all arms that have this outcome.", lambda record: record.n
    ),
    MetricDefinition(
        "olos_arm_observations", "Rows of this arm that have this outcome.", lambda record: record.n_arm
    ),
    MetricDefinition(
        "olos_control_observations", "Control rows that have this outcome.", lambda record: record.n_control
    ),
    MetricDefinition(
        "olos_verdict", "1 for the current verdict, 0 for the others.", _encode_verdict, ("verdict",)
    ),
    MetricDefinition(
        "olos_drift",
        "1 while an alarm of this kind is active.",
        lambda record: _encode_kinds(record, get_args(DriftKind), record.drift),
        ("kind",),
    ),
    MetricDefinition(
        "olos_problem",
        "1 while there is a problem of this kind.",
        lambda record: _encode_kinds(record, get_args(ProblemKind), record.problems),
        ("kind",),
    ),
]

# Exported by the publisher, for each estimate record that has a decision interval.
DECISION_HARM_METRIC: MetricDefinition[bool] = MetricDefinition(
    "olos_decision_harm", "1 while the decision interval shows harm, regardless of the verdict.", float
)

# Exported by the publisher, for each experiment. Counts decrease when a partition is missing, so are gauges.
EXPERIMENT_METRICS: list[MetricDefinition[ExperimentReport]] = [
    MetricDefinition(
        "olos_partitions_merged", "Partitions in the estimates.", lambda report: report.partitions_merged
    ),
    MetricDefinition(
        "olos_partitions_expected",
        "Partitions of the input topic, or of the repartition topic.",
        lambda report: report.partitions_expected,
    ),
    MetricDefinition(
        "olos_rows",
        "Records consumed from the merged partitions, by result.",
        lambda report: {
            "accepted": report.accepted,
            "filtered": report.filtered,
            "rejected": sum(report.rejected.values()),
        },
        ("result",),
    ),
    MetricDefinition(
        "olos_arm_rows", "Accepted rows of each arm.", lambda report: report.accepted_by_arm, ("arm",)
    ),
    MetricDefinition(
        "olos_overlap_clipped_ratio",
        "Fraction of rows whose propensity score was clipped.",
        lambda report: {overlap.arm: overlap.clipped_share for overlap in report.overlap},
        ("arm",),
    ),
    MetricDefinition(
        "olos_overlap_effective_rows",
        "Effective sample size after weighting.",
        lambda report: {overlap.arm: overlap.effective_sample_size for overlap in report.overlap},
        ("arm",),
    ),
    MetricDefinition(
        "olos_candidate_loss",
        "Out-of-sample loss of a candidate learner.",
        lambda report: {
            (candidate.model, candidate.target, candidate.name): candidate.loss
            for candidate in report.candidates
        },
        ("model", "target", "candidate"),
    ),
    MetricDefinition(
        "olos_candidate_share_ratio",
        "Weight of a candidate learner in its super learner.",
        lambda report: {
            (candidate.model, candidate.target, candidate.name): candidate.share
            for candidate in report.candidates
        },
        ("model", "target", "candidate"),
    ),
]

# Exported by the publisher, for each experiment on raw events. A record can move to another category.
JOIN_METRICS: list[MetricDefinition[JoinReport]] = [
    MetricDefinition(
        "olos_join_records",
        "Records of a source, by category or rejection reason.",
        lambda join: {
            (source.name, source.role, category): count
            for source in join.sources
            for category, count in source.counts.items()
        },
        ("source", "role", "category"),
    ),
    MetricDefinition("olos_join_exposed_units", "Units exposed.", lambda join: join.exposed_units),
    MetricDefinition(
        "olos_join_crossover_units", "Units exposed to several arms.", lambda join: join.crossover_units
    ),
    MetricDefinition(
        "olos_join_scored_units",
        "Units whose window has closed.",
        lambda join: {window.window: window.scored_units for window in join.windows},
        ("window",),
    ),
    MetricDefinition(
        "olos_join_pending_units",
        "Units whose window is open.",
        lambda join: {window.window: window.pending_units for window in join.windows},
        ("window",),
    ),
    MetricDefinition(
        "olos_join_next_result_timestamp_seconds",
        "The event time at which the next pending unit is due.",
        lambda join: {window.window: _get_timestamp(window.next_result_time) for window in join.windows},
        ("window",),
    ),
    MetricDefinition(
        "olos_join_watermark_timestamp_seconds", "The watermark.", lambda join: _get_timestamp(join.watermark)
    ),
    MetricDefinition(
        "olos_join_blocking_partition",
        "1 for the source partition with the lowest watermark.",
        lambda join: {join.blocked_by: 1} if join.blocked_by else {},
        ("partition",),
    ),
    MetricDefinition(
        "olos_join_source_timestamp_seconds",
        "The latest event time of a source.",
        lambda join: {source.name: _get_timestamp(source.latest_time) for source in join.sources},
        ("source",),
    ),
    MetricDefinition(
        "olos_join_source_stalled",
        "1 while a source is stalled.",
        lambda join: {source.name: source.is_stalled for source in join.sources},
        ("source",),
    ),
]

# Exported by every worker.
WORKER_METRICS: list[MetricDefinition[WorkerStatus]] = [
    MetricDefinition(
        "olos_ready", "1 once the worker has restored its partitions.", lambda status: status.is_ready
    ),
    MetricDefinition(
        "olos_publisher", "1 on the publishing worker.", lambda status: status.published_report is not None
    ),
    MetricDefinition(
        "olos_messages_total", "Messages consumed.", lambda status: status.metrics.message_count
    ),
    MetricDefinition(
        "olos_rejects_total", "Messages rejected.", _get_rejection_counts, ("experiment", "reason")
    ),
    MetricDefinition(
        "olos_partitions_assigned",
        "Input, source and repartition partitions assigned.",
        lambda status: len(status.metrics.lag_by_partition),
    ),
    MetricDefinition(
        "olos_lag_messages",
        "Consumer lag.",
        lambda status: status.metrics.lag_by_partition.copy(),
        ("partition",),
    ),
    MetricDefinition(
        "olos_rebalances_total", "Assignment changes.", lambda status: status.metrics.rebalance_count
    ),
    MetricDefinition(
        "olos_last_checkpoint_timestamp_seconds",
        "When Kafka last acknowledged a checkpoint.",
        lambda status: status.metrics.last_checkpoint_time,
    ),
    MetricDefinition(
        "olos_last_checkpoint_duration_seconds",
        "Duration of the last checkpoint.",
        lambda status: status.metrics.checkpoint_duration_seconds,
    ),
    MetricDefinition(
        "olos_last_checkpoint_size_bytes",
        "Size of the last checkpoint.",
        lambda status: status.metrics.checkpoint_size_bytes,
    ),
    MetricDefinition(
        "olos_checkpoint_failures_total",
        "Failed checkpoints.",
        lambda status: status.metrics.checkpoint_failure_count,
    ),
    MetricDefinition(
        "olos_last_publish_timestamp_seconds",
        "When Kafka last acknowledged an estimate.",
        lambda status: status.metrics.last_publish_time,
    ),
    MetricDefinition(
        "olos_publish_failures_total",
        "Estimates, summaries and dead letters whose delivery failed or timed out.",
        lambda status: status.metrics.publish_failure_count,
    ),
]


def create_registry(status: WorkerStatus) -> CollectorRegistry:
    """Return a registry that exports the metrics of ``status`` and of the process."""
    registry = CollectorRegistry()
    registry.register(_WorkerStatusCollector(status))
    ProcessCollector(registry=registry)
    return registry


class _WorkerStatusCollector(Collector):
    def __init__(self, status: WorkerStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        # Not `group`: scrape configurations often attach a target label of that name, which takes precedence.
        group_labels = {"consumer_group": self._status.settings.kafka.group}
        yield from (metric.build_family([(group_labels, self._status)]) for metric in WORKER_METRICS)
        if (report := self._status.published_report) is None:
            return
        records = [(group_labels | _get_record_labels(record), record) for record in report.records]
        yield from (metric.build_family(records) for metric in ESTIMATE_METRICS)
        harm_keys = find_harm_keys(report.records, self._status.settings)
        yield DECISION_HARM_METRIC.build_family(
            (labels, record.key in harm_keys) for labels, record in records if record.decision_interval
        )
        experiments = [
            (group_labels | {"experiment": experiment.name}, experiment) for experiment in report.experiments
        ]
        yield from (metric.build_family(experiments) for metric in EXPERIMENT_METRICS)
        joins = [(labels, experiment.join) for labels, experiment in experiments if experiment.join]
        yield from (metric.build_family(joins) for metric in JOIN_METRICS)


def _get_record_labels(record: EstimateRecord) -> Labels:
    return {
        "experiment": record.experiment,
        "outcome": record.outcome,
        "arm": record.arm,
        "segment": record.segment or "",
    }
