"""Explains how an experiment on events fits some records, for ``olos check`` and ``olos replay``."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from consumer.config.fields import Conditions
from consumer.config.labels import Scalar
from consumer.decoding import RejectionReason
from consumer.errors import UsageError
from consumer.inspection.event_observer import EventObserver, SourceObserver
from consumer.inspection.sample import Sample
from consumer.inspection.validation_report import (
    describe_absent_fields,
    describe_absent_values,
    describe_missing_covariates,
    explain_counts,
)
from consumer.join.plan import JoinPlan
from consumer.join.problems import find_unmatched_sources
from consumer.join.statistics import JoinStatistics
from consumer.reporting.formatting import describe_join
from consumer.reporting.schemas import EstimateRecord, ExperimentReport, Problem, SourceReport

# A sample of the newest records lacks the events of older units, which distorts every outcome.
_KINDS_INDEPENDENT_OF_OUTCOMES = (
    "crossover",
    "late_events",
    "overlap",
    "rejects",
    "sample_ratio",
    "stalled_source",
)


def build_event_report(
    report: ExperimentReport, observer: EventObserver, get_sample: Callable[[str], Sample]
) -> list[str]:
    """Return lines with the join's counts and progress, and the causes of rejected or missing values.

    ``get_sample`` returns records of the source with the given name. Raises UsageError if no exposure or no
    event of a source is valid, or if a field, an arm or a ``success`` is misspelled.
    """
    assert report.join is not None
    get_sample = cache(get_sample)
    observer.exposures.reject_examples = observer.sources[0].reject_examples
    get_exposure_sample = partial(get_sample, observer.plan.sources[0].source.name)
    causes = explain_counts(report, observer.exposures, get_exposure_sample, is_required=True)
    event_counts = {counts.name: counts for counts in report.join.sources if counts.role == "events"}
    for source_observer in observer.sources:
        source = source_observer.plan.source
        prefix = f"source {source.name!r}: " if source.name else ""
        source_causes: list[str] = []
        if counts := event_counts.get(source.name):
            try:
                source_causes += _explain_events(counts, source_observer, partial(get_sample, source.name))
            except UsageError as error:
                raise UsageError(f"{report.name}: {prefix}{error}") from None
            if counts.read and observer.sources[0].has_time_of_day and not source_observer.has_time_of_day:
                source_causes.append(
                    f"every {source.time} is midnight in UTC, so an event on the day of its exposure "
                    "counts as before it: give all sources a time of day, or none"
                )
        if naive_count := source_observer.naive_time_count:
            source_causes.append(
                f"{naive_count:,} values of {source.time} have no time zone, and are read as UTC"
            )
        causes += [prefix + cause for cause in source_causes]
    causes += describe_missing_covariates(observer.plan.experiment)
    return [f"{report.name}:", *(f"  {line}" for line in (*describe_join(report.join), *causes))]


def select_sample_problems(
    plan: JoinPlan,
    records: list[EstimateRecord],
    statistics: JoinStatistics,
    *,
    is_truncated: bool = False,
    has_common_unit: Callable[[int], bool] = lambda _: False,
) -> list[EstimateRecord]:
    """Return ``records`` with the problems that a sample shows, including ids that never match.

    The service waits for closed windows before it reports ``unmatched_units``, and a sample may have none.
    ``is_truncated`` means that older records exist, and ``has_common_unit`` searches them for a source.
    """
    unmatched = [
        Problem(kind="unmatched_units", message=problem.message)
        for problem in find_unmatched_sources(plan, statistics)
        if not has_common_unit(problem.event_source_index or 0)
    ]

    def is_reliable(problem: Problem) -> bool:
        return (
            problem.kind in _KINDS_INDEPENDENT_OF_OUTCOMES
            if is_truncated
            else problem.kind != "unmatched_units"
        )

    return [
        record.model_copy(update={"problems": [*filter(is_reliable, record.problems), *unmatched]})
        for record in records
    ]


def _explain_events(
    counts: SourceReport, observer: SourceObserver, get_sample: Callable[[], Sample]
) -> Iterator[str]:
    """Yield the causes of a source's unused events. Raises UsageError for what would pass as no events."""
    source = observer.plan.source
    rejected = {
        reason: count for reason, count in counts.counts.items() if reason in RejectionReason and count
    }
    causes = [
        f"{count:,} rejected as {reason}, the first because {observer.reject_examples[reason]}"
        if reason in observer.reject_examples
        else f"{count:,} rejected as {reason}, for a null or placeholder {source.unit}"
        for reason, count in sorted(rejected.items(), key=lambda item: -item[1])
    ]
    key_fields = [field for field in (*source.where, source.unit, source.time) if field]
    if counts.read == sum(rejected.values()):
        absent = describe_absent_fields(get_sample, key_fields)
        if counts.read and set(rejected) - {RejectionReason.MALFORMED}:
            raise UsageError(f"none of {counts.read:,} events is valid: {(absent + causes)[0]}")
        yield from absent or describe_absent_values(get_sample, _list_conditions(source.where))
    elif errors := [
        *describe_absent_fields(get_sample, [source.id] if source.id and not observer.has_id else []),
        *describe_absent_fields(get_sample, _list_unread_fields(observer)),
        *(
            f"{message} (if that is right, name failure too)"
            for message in describe_absent_values(
                get_sample,
                [
                    (field.field, field.success)
                    for field in observer.unseen_successes
                    if field.success is not None
                ],
            )
        ),
    ]:
        raise UsageError(errors[0])
    yield from causes
    for measure in observer.unmatched_measures:
        if measure.where:
            hints = describe_absent_fields(get_sample, list(measure.where)) or describe_absent_values(
                get_sample, _list_conditions(measure.where)
            )
            yield ": ".join([f"no event matches the where of {measure.name}", *hints[:1]])
    yield from (f"{field} has no value in any event" for field in _list_unread_fields(observer))


def _list_unread_fields(observer: SourceObserver) -> list[str]:
    """Return the fields that had no value, although events matched a measure that aggregates them."""
    fields = (
        observer.plan.value_fields[measure.value_index]
        for measure in observer.plan.measures
        if measure.value_index is not None and measure not in observer.unmatched_measures
    )
    return list(dict.fromkeys(field.field for field in fields if field in observer.empty_fields))


def _list_conditions(where: Conditions) -> list[tuple[str, Scalar]]:
    return [(field, value) for field, values in where.items() for value in values]
