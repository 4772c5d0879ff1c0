"""Explains how a configuration fits some records, for ``olos check`` and ``olos replay``."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from consumer.config import Experiment
from consumer.config.labels import Scalar, compute_match_key, format_suggestion, normalize_label
from consumer.decoding import RejectionReason
from consumer.decoding.error_messages import format_value
from consumer.errors import UsageError
from consumer.inspection.decoding_observer import DecodingObserver
from consumer.inspection.sample import Sample
from consumer.reporting.schemas import ExperimentReport

_MAX_LISTED_VALUES = 8


def build_validation_report(
    reports: Sequence[ExperimentReport],
    observers: Sequence[DecodingObserver],
    get_sample: Callable[[], Sample],
) -> list[str]:
    """Return lines with each experiment's record counts, and the causes of rejected or missing values.

    ``get_sample`` is called at most once, and only if there is something to explain. Raises UsageError as
    ``explain_counts`` does, or if no experiment accepted a record.
    """
    get_sample = cache(get_sample)
    is_required = not any(counts.accepted for counts in reports)
    lines = []
    for counts, observer in zip(reports, observers, strict=True):
        causes = explain_counts(counts, observer, get_sample, is_required=is_required)
        causes += describe_missing_covariates(observer.experiment)
        lines += [f"{counts.name}: {_format_counts(counts)}", *(f"  {cause}" for cause in causes)]
    return lines


def explain_counts(
    counts: ExperimentReport,
    observer: DecodingObserver,
    get_sample: Callable[[], Sample],
    *,
    is_required: bool,
) -> list[str]:
    """Return the causes of an experiment's filtered, rejected or missing values.

    Raises UsageError if ``is_required`` and no record was accepted, or if a field, an arm or a ``success``
    is misspelled: nothing in the estimate would reveal that a covariate is not adjusted for.
    """
    experiment = observer.experiment
    # An accepted row confirms a filter's only value, but not each of several.
    filter_values = [
        (field, value)
        for field, values in experiment.where.items()
        if len(values) > 1 or not counts.accepted
        for value in values
    ]
    empty_arms = [(experiment.treatment, arm) for arm, count in counts.accepted_by_arm.items() if not count]
    all_fields = (*experiment.label_fields, *experiment.number_typed_fields)
    fields = describe_absent_fields(get_sample, observer.empty_fields if counts.accepted else all_fields)
    arms = describe_absent_values(get_sample, empty_arms)
    causes = [*fields, *describe_absent_values(get_sample, filter_values), *arms]
    causes += [
        f"{count:,} rejected as {reason}, the first because {observer.reject_examples[reason]}"
        if reason in observer.reject_examples
        else f"{count:,} rejected as {reason}"
        for reason, count in Counter(counts.rejected).most_common()
    ]
    if is_required and not counts.accepted:
        filters = "where, start" if experiment.time else "where"
        cause = causes[0] if causes else f"{filters}, or the kind of change event, filters every record"
        raise UsageError(f"{counts.name} accepts no rows ({_format_counts(counts)}): {cause}")
    # An arm without rows is misspelled if an unknown arm has some.
    errors = [*fields, *(arms if RejectionReason.UNKNOWN_ARM in counts.rejected else ())]
    successes = describe_absent_values(get_sample, observer.unseen_successes)
    errors += [f"{message} (if that is right, name failure too)" for message in successes]
    if errors and counts.accepted:
        raise UsageError(f"{counts.name}: {errors[0]}")
    return causes + [f"{field} has no value in any accepted row" for field in observer.empty_fields]


def describe_missing_covariates(experiment: Experiment) -> list[str]:
    if experiment.covariate_names or experiment.propensity:
        return []
    return ["no covariates are listed, so the effect is right only if treatment was random"]


def find_similar_categories(experiments: Iterable[Experiment], sample: Sample) -> Iterator[str]:
    """Yield a message for each field with distinct categories that look like one, as "Web" and "web" do."""
    fields = (
        field for experiment in experiments for field in (*experiment.categorical, *experiment.segments)
    )
    for field in dict.fromkeys(fields):
        spellings = defaultdict(list)
        labels = {
            normalize_label(value) for value in sample.fields.get(field, ()) if isinstance(value, Scalar)
        }
        for text in sorted(labels):
            spellings[compute_match_key(unicodedata.normalize("NFKC", text)).rstrip(".")].append(text)
        if pair := next((texts for key, texts in spellings.items() if key and len(texts) > 1), None):
            yield (
                f"{field} has both {format_value(pair[0])} and {format_value(pair[1])}, "
                "which count as two categories"
            )


def _format_counts(counts: ExperimentReport) -> str:
    return (
        f"{counts.consumed:,} read = {counts.accepted:,} accepted + {counts.filtered:,} filtered"
        f" + {sum(counts.rejected.values()):,} rejected"
    )


def describe_absent_fields(get_sample: Callable[[], Sample], fields: Sequence[str]) -> list[str]:
    """Return a message for each of ``fields`` that no sampled record has."""
    if not fields:
        return []
    sample = get_sample()
    absent = [field for field in dict.fromkeys(fields) if field not in sample.fields]
    if absent and sample.detected_envelope not in ("none", sample.envelope):
        return [f'the records are in an envelope: set input.envelope = "{sample.detected_envelope}"']
    if not sample.fields:
        return ["no record has the envelope that input.envelope names"] if sample.envelope != "none" else []
    return [
        f"no record has a field {field!r}{_format_hint(field, sample.fields)}"
        for field in absent[:_MAX_LISTED_VALUES]
    ]


def describe_absent_values(
    get_sample: Callable[[], Sample], expected: Iterable[tuple[str, Scalar]]
) -> list[str]:
    """Return a message for each field and value in ``expected`` that no sampled record has."""
    messages = []
    for field, expected_value in expected:
        values = get_sample().fields.get(field, ())
        labels = {
            compute_match_key(value): normalize_label(value) for value in values if isinstance(value, Scalar)
        }
        if labels and compute_match_key(expected_value) not in labels:
            hint = _format_hint(str(expected_value), labels.values())
            messages.append(f"no sampled record has {field} = {expected_value!r}{hint}")
    return messages


def _format_hint(word: str, known: Iterable[str]) -> str:
    """Return the near match for ``word`` in ``known``, or else the first few of ``known``."""
    known = list(known)
    listed = ", ".join(map(format_value, known[:_MAX_LISTED_VALUES])) + ", ..." * (
        len(known) > _MAX_LISTED_VALUES
    )
    return format_suggestion(word, known) or f"; there are {listed}"
