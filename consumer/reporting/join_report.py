"""The report of an event join: its reconciliation counts and its progress."""

from datetime import datetime
from typing import Any, Literal

from consumer.config.durations import format_duration
from consumer.decoding.timestamps import MICROSECOND, to_datetime
from consumer.join.plan import JoinPlan
from consumer.join.statistics import Category, JoinStatistics, RecordCounts
from consumer.reporting.schemas import JoinReport, SourceReport, WindowReport


def build_join_fields(plan: JoinPlan, statistics: JoinStatistics) -> dict[str, Any]:
    """Return the fields of ``ExperimentReport`` that come from the join: its report and the exposures."""
    exposures, arm_names = statistics.counts.exposures, plan.experiment.arm_names
    rejected_by_reason = exposures.get_rejected_counts()
    # A row that is only reordered is scored even if it is late.
    accepted_categories = [Category.FIRST, *([Category.LATE] if plan.is_reorder_only else [])]
    accepted_count = statistics.counts.exposed_unit_count
    return {
        "consumed": exposures.read_count,
        "accepted": accepted_count,
        "filtered": exposures.read_count - accepted_count - sum(rejected_by_reason.values()),
        "rejected": rejected_by_reason,
        "accepted_by_arm": dict(zip(arm_names, exposures.sum_arm_counts(accepted_categories), strict=True)),
        "rejected_by_arm": dict(zip(arm_names, exposures.sum_arm_counts(rejected_by_reason), strict=True)),
        "join": _build_join_report(plan, statistics),
    }


def convert_event_time(time: int | None) -> datetime | None:
    """Return ``time``, in microseconds, as a datetime, or ``None`` if it is unknown."""
    return None if time is None or time <= 0 else to_datetime(time)


def _build_join_report(plan: JoinPlan, statistics: JoinStatistics) -> JoinReport:
    counts, blocking = statistics.counts, statistics.blocking_partition
    return JoinReport(
        watermark=convert_event_time(statistics.watermark),
        blocked_by=blocking and blocking.description,
        exposed_units=counts.exposed_unit_count,
        crossover_units=sum(counts.crossover_unit_counts),
        max_unit_events=counts.max_unit_event_count,
        windows=[
            WindowReport(
                window=format_duration(window.length * MICROSECOND),
                outcomes=[outcome.label for outcome in window.experiment.outcomes],
                scored_units=counts.scored_unit_counts[index],
                pending_units=counts.pending_unit_counts[index],
                next_result_time=convert_event_time(statistics.next_result_times[index]),
            )
            for index, window in enumerate(plan.windows)
        ],
        sources=[
            _build_source_report(plan, statistics, 0, "exposures", counts.exposures),
            *(
                _build_source_report(plan, statistics, index, "events", counts.events[index])
                for index, source_plan in enumerate(plan.sources)
                if source_plan.measures
            ),
        ],
    )


def _build_source_report(
    plan: JoinPlan,
    statistics: JoinStatistics,
    index: int,
    role: Literal["exposures", "events"],
    records: RecordCounts,
) -> SourceReport:
    source, status = plan.sources[index].source, statistics.sources[index]
    valid_counts = {category.value: count for category in Category if (count := records.get_count(category))}
    return SourceReport(
        name=source.name or source.topic,
        topic=source.topic,
        role=role,
        read=records.read_count,
        counts=valid_counts | records.get_rejected_counts(),
        latest_time=convert_event_time(status.latest_time),
        is_stalled=status.is_stalled,
        frequent_ids=statistics.unit_ids[index].frequent_id_counts,
    )
