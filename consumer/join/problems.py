"""Finds the data-quality problems of a join in its merged statistics."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import UNSET
from scipy.special import bdtrc

from consumer.config.durations import format_duration
from consumer.decoding.timestamps import MICROSECOND, NO_TIME, SECOND, to_datetime
from consumer.join.plan import JoinPlan
from consumer.join.statistics import Category, JoinStatistics, RecordCounts

MAX_LATE_FRACTION = 0.01
MAX_CROSSOVER_FRACTION = 0.01
MAX_WATERMARK_HOLD = 600 * SECOND
_MIN_AFFECTED_COUNT = 5
_MIN_REJECTED_COUNT = 20
_MIN_FILTERED_COUNT = 1000
_MIN_UNMATCHED_EVENT_COUNT = 100
_MIN_UNMATCHED_UNIT_COUNT = 100
# The counts are tested at every report, so one test must almost never pass by chance.
_IMBALANCE_P_VALUE = 1e-6
_MATCHED_CATEGORIES = (
    Category.IN_WINDOW,
    Category.LOOKBACK,
    Category.OUTSIDE_WINDOW,
    Category.DUPLICATE,
    Category.LATE,
)


class JoinProblem(NamedTuple):
    """A problem of the join.

    Attributes:
        kind, message: As in the published problem.
        affected_counts: For each arm, the most records that the problem has dropped or misread, or None if
            there is no limit.
        event_source_index: The source whose events are affected, or None if all outcomes are.
    """

    kind: Literal[
        "late_events", "stalled_source", "crossover", "unmatched_units", "rejects", "data_gap", "unmatched"
    ]
    message: str
    affected_counts: list[int] | None
    event_source_index: int | None = None


def find_join_problems(plan: JoinPlan, statistics: JoinStatistics) -> list[JoinProblem]:
    # Until a window has closed, the matching events of a backlog may still be unread.
    has_closed_windows = statistics.counts.scored_unit_counts[0] >= _MIN_UNMATCHED_UNIT_COUNT
    return [
        *_find_late_records(plan, statistics),
        *_find_stalled_sources(plan, statistics),
        *_find_late_starts(plan, statistics),
        *_find_crossovers(statistics),
        *(find_unmatched_sources(plan, statistics) if has_closed_windows else ()),
        *_find_absent_exposures(plan, statistics),
        *_find_rejected_records(plan, statistics),
        *_find_gaps(plan, statistics),
    ]


def find_held_watermark(statistics: JoinStatistics, clock: int) -> list[JoinProblem]:
    """Return a problem if, at ``clock``, no stalled source explains why the watermark has long been held."""
    blocking, progress_clock = statistics.blocking_partition, statistics.progress_clock
    if progress_clock == NO_TIME or clock - progress_clock < MAX_WATERMARK_HOLD or blocking is None:
        return []
    if any(source.is_stalled for source in statistics.sources):
        return []
    message = (
        f"The watermark has not advanced since {_format_time(progress_clock)}, so no window closes and the "
        f"result is out of date. The lowest is that of {blocking.description}: check that a worker reads it "
        "and can write to the repartition topic, and that its event times advance."
    )
    return [JoinProblem("stalled_source", message, [0] * statistics.counts.exposures.arm_count)]


def _format_time(time: int) -> str:
    return f"{to_datetime(time):%Y-%m-%dT%H:%M:%SZ}"


def _list_roles(plan: JoinPlan, statistics: JoinStatistics) -> list[tuple[int | None, str, RecordCounts]]:
    """Return the event source index, a noun and the counts of the exposures and of each source."""
    counts = statistics.counts
    return [
        (None, "rows" if plan.is_reorder_only else "exposures", counts.exposures),
        *((index, "events", events) for index, events in enumerate(counts.events)),
    ]


def _describe_source(plan: JoinPlan, source_index: int) -> str:
    source = plan.sources[source_index].source
    return f"source {source.name!r}" if source.name else f"topic {source.topic!r}"


def _find_late_records(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    for index, noun, records in _list_roles(plan, statistics):
        late_counts = records.get_arm_counts(Category.LATE)
        total_counts = records.sum_arm_counts(
            [Category.LATE, Category.FIRST, Category.IN_WINDOW, Category.LOOKBACK]
        )
        if _is_lateness_material(late_counts, total_counts):
            message = _describe_lateness(plan, index or 0, noun, records, total_counts)
            yield JoinProblem("late_events", message, late_counts, index)


def _is_lateness_material(late_counts: list[int], total_counts: list[int]) -> bool:
    """Whether lateness is frequent overall or in one arm, or is significantly concentrated in one arm."""
    late_total, total = sum(late_counts), sum(total_counts)
    return any(
        late_count >= _MIN_AFFECTED_COUNT
        and (
            late_count > MAX_LATE_FRACTION * count
            or bdtrc(late_count - 1, late_total, count / total) < _IMBALANCE_P_VALUE
        )
        for late_count, count in zip([*late_counts, late_total], [*total_counts, total], strict=True)
    )


def _describe_lateness(
    plan: JoinPlan, source_index: int, noun: str, records: RecordCounts, total_counts: list[int]
) -> str:
    arms = zip(plan.experiment.arm_names, records.get_arm_counts(Category.LATE), total_counts, strict=True)
    fractions = ", ".join(f"{arm} {late_count / count:.1%}" for arm, late_count, count in arms if count)
    effect = "were scored out of order" if plan.is_reorder_only else "were not counted"
    sufficient_grace = records.get_sufficient_grace() or plan.grace * MICROSECOND
    return (
        f"{records.get_count(Category.LATE):,} {noun} of {_describe_source(plan, source_index)} arrived too "
        f"late and {effect} ({fractions}). grace is {format_duration(plan.grace * MICROSECOND)}; "
        f'grace = "{format_duration(sufficient_grace)}" would have sufficed.'
    )


def _find_stalled_sources(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    for source_index, status in enumerate(statistics.sources):
        if status.is_stalled:
            silence = "has had no valid event, while another source has"
            if status.latest_time != NO_TIME:
                silence = (
                    f"has had no event after {_format_time(status.latest_time)}, but exposures continued"
                )
            remedy = (
                "Windows stay open until it resumes: check its producer, and its topic, where and time keys."
                if statistics.partitions
                else "Later units were scored without its events: check its file and its where key, or pass "
                "--until with the time at which the file ends."
            )
            message = f"The {_describe_source(plan, source_index)} {silence}. {remedy}"
            yield JoinProblem("stalled_source", message, [0] * statistics.counts.exposures.arm_count)
            if statistics.watermark > status.latest_time:  # Windows have closed without its events.
                yield JoinProblem("stalled_source", message, None, source_index)


def _find_late_starts(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    for source_index, status in enumerate(statistics.sources):
        if status.late_start_time is not UNSET:
            start = _format_time(status.late_start_time)
            message = (
                f"The {_describe_source(plan, source_index)} begins at {start}, long after the first "
                "exposures. Earlier units were scored without its events: check that no file is missing, or "
                f'set the experiment\'s start = "{start}".'
            )
            yield JoinProblem("stalled_source", message, None, source_index)


def _find_crossovers(statistics: JoinStatistics) -> Iterator[JoinProblem]:
    crossover_count, unit_count = (
        sum(statistics.counts.crossover_unit_counts),
        statistics.counts.exposed_unit_count,
    )
    if crossover_count >= _MIN_AFFECTED_COUNT and crossover_count > MAX_CROSSOVER_FRACTION * unit_count:
        yield JoinProblem(
            "crossover",
            f"{crossover_count:,} of {unit_count:,} units ({crossover_count / unit_count:.1%}) were exposed "
            "to more than one arm. Each counts in the arm of its first exposure, which dilutes the effect: "
            "check that the source's unit is the id that assignment uses.",
            statistics.counts.crossover_unit_counts,
        )


def find_unmatched_sources(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    """Find the sources of which no event read so far belongs to an exposed unit."""
    counts = statistics.counts
    if counts.exposed_unit_count < _MIN_UNMATCHED_UNIT_COUNT:
        return
    for source_index, events in enumerate(counts.events):
        if events.read_count >= _MIN_UNMATCHED_EVENT_COUNT and not any(
            map(events.get_count, _MATCHED_CATEGORIES)
        ):
            example_id = statistics.unit_ids[source_index].example_id or "null"
            yield JoinProblem(
                "unmatched_units",
                f"None of {events.read_count:,} events of {_describe_source(plan, source_index)} follows an "
                f"exposure of its unit. Its ids look like {example_id}, "
                f"and those of {_describe_source(plan, 0)} like {statistics.unit_ids[0].example_id}: check "
                "the unit and time keys of both.",
                None,
                source_index,
            )


def _find_absent_exposures(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    """Find a ``where`` of the experiment that keeps none of its source's records."""
    counts = statistics.counts
    offset_sum = sum(status.next_offset for status in statistics.partitions if status.source_index == 0)
    record_count = max(offset_sum, *(events.read_count for events in counts.events))
    has_started = statistics.sources[0].latest_time > plan.start_time
    if has_started and record_count >= _MIN_FILTERED_COUNT and not counts.exposures.read_count:
        yield JoinProblem(
            "unmatched",
            f"All records of {_describe_source(plan, 0)} were left out by the experiment's `where`. Run "
            "`olos check` to compare them. If the experiment has not begun, set its `start`.",
            None,
        )


def _find_rejected_records(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    """Compare the overall and the recent rejection rate of each source with ``max_rejected_share``."""
    max_ratio = plan.experiment.monitoring.max_rejected_share
    for role_index, (index, noun, records) in enumerate(_list_roles(plan, statistics)):
        count_by_reason = records.get_rejected_counts()
        rejected_count = sum(count_by_reason.values())
        counts_by_scope: dict[str, tuple[float, float]] = {
            "all": (rejected_count, records.read_count - records.get_count(Category.BEFORE_START))
        }
        if statistics.recent_counts:
            recent = statistics.recent_counts[role_index]
            counts_by_scope["the latest"] = recent.rejected_count, recent.read_count
        symptoms = [
            f"{count / read_count:.1%} of {scope} {noun} of {_describe_source(plan, index or 0)}"
            for scope, (count, read_count) in counts_by_scope.items()
            if count >= _MIN_REJECTED_COUNT and count > max_ratio * read_count
        ]
        if not symptoms:
            continue
        arm_counts, reason = (
            records.sum_arm_counts(count_by_reason),
            max(count_by_reason, key=records.get_count),
        )
        yield JoinProblem(
            "rejects",
            f"{symptoms[0]} were rejected, mostly as {reason}. Run `olos check` to see why. Leave out "
            "records that cannot belong to the experiment with `where`.",
            # A record whose arm is unknown may belong to any arm.
            [count + rejected_count - sum(arm_counts) for count in arm_counts],
            index,
        )


def _find_gaps(plan: JoinPlan, statistics: JoinStatistics) -> Iterator[JoinProblem]:
    arm_count = statistics.counts.exposures.arm_count
    for index, source_plan in enumerate(plan.sources):
        statuses = [status for status in statistics.partitions if status.source_index == index]
        if not (lost_count := sum(status.lost_offset_count for status in statuses)):
            continue
        message = (
            f"Up to {lost_count:,} records of {_describe_source(plan, index)} were deleted before they were "
            "read. Increase the topic's retention, then run `olos state reset`."
        )
        # A lost exposure removes a unit whatever its arm and outcome, but a lost event changes an outcome.
        if index == 0:
            yield JoinProblem("data_gap", message, [0] * arm_count)
        if source_plan.measures:
            yield JoinProblem("data_gap", message, [lost_count] * arm_count, index)
