"""Recognizes raw events in a sample, and infers their exposures, keys and outcomes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from consumer.config.labels import Scalar, normalize_label
from consumer.inspection import role_inference
from consumer.inspection.column_profile import ColumnProfile, split_words
from consumer.inspection.sample import MAX_SAMPLE_RECORDS, collect_fields

type Row = Mapping[str, Any]

_EVENT_FIELD_WORDS = re.compile(r"(.* )?event( name| type)?")
_EXPOSURE_WORDS = re.compile(
    r"\b(experiment|expos\w+|assign\w*|enrol\w*|randomi[sz]\w+|feature flag|bucketed)\b"
)
_EXPERIMENT_FIELD_WORDS = re.compile(r"(.* )?(experiment|feature flag|flag)( id| key| name)?")
_UNIT_WORDS = re.compile(r"\b(anonymous|distinct|pseudo|client) ?id$|^(user|customer)$")
_EVENT_TIME_WORDS = re.compile(r"^(timestamp|time|ts)$|\b(event|created|occurred)\b")
_TRANSPORT_TIME_WORDS = re.compile(r"\b(received|sent|original|loaded|updated|birth\w*)\b")
_MESSAGE_ID_WORDS = re.compile(r"\b(message|event|insert) ?id$|^uuid$")
_ORDER_ID_WORDS = re.compile(r"\b(order|transaction|payment) ?id$")
_AMOUNT_WORDS = ("revenue", "total", "amount", "value", "price")
# Below this fraction of distinct values, an id names a group of events, such as the items of an order.
_MIN_DISTINCT_ID_FRACTION = 0.95
_MAX_ROW_UNIT_FRACTION = 0.9


class EventGroup:
    """The sampled ``rows`` of one kind of event, such as one event name or one file."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self.name, self.event_count = name, len(rows)
        self.rows = rows[:: -(-len(rows) // MAX_SAMPLE_RECORDS)]
        profiles = (ColumnProfile(path, values) for path, values in collect_fields(self.rows).items())
        self.profiles = [profile for profile in profiles if profile.label_counts and profile.has_valid_name]

    def find_profiles(self, pattern: re.Pattern[str]) -> list[ColumnProfile]:
        return [profile for profile in self.profiles if pattern.search(profile.name_words)]

    def score_exposure(self) -> int:
        """Return the evidence that these events hold the arm."""
        treatments = role_inference.rank_treatments(self.profiles)
        name_score = 10 * bool(_EXPOSURE_WORDS.search(split_words(self.name)))
        return name_score + max(map(role_inference.score_treatment, treatments), default=-100)


def find_event_field(rows: Sequence[Row]) -> str | None:
    """Return the field that names the kind of event, or None if ``rows`` look like one row for each unit.

    A table of finished rows may have such a field too, as in a survival study. Its units do not repeat,
    and every row has an arm.
    """
    sample = EventGroup("", rows)
    fields = (
        profile.name
        for profile in sample.profiles
        if _EVENT_FIELD_WORDS.fullmatch(profile.name_words)
        and profile.kind == "category"
        and len(profile.levels) > 1
        and not profile.is_unique
        and not profile.is_time
    )
    if (field := next(fields, None)) is None or (unit := infer_event_unit(sample)) is None:
        return None
    has_repeated_units = len(unit.label_counts) < _MAX_ROW_UNIT_FRACTION * unit.label_counts.total()
    has_exposure_name = any(
        _EXPOSURE_WORDS.search(split_words(name)) for name in group_rows(sample.rows, field)
    )
    treatments = role_inference.rank_treatments(
        profile for profile in sample.profiles if profile.name != field
    )
    lacks_arms = bool(treatments) and treatments[0].levels.total() < _MAX_ROW_UNIT_FRACTION * len(sample.rows)
    return field if has_repeated_units or has_exposure_name or lacks_arms else None


def group_rows(rows: Iterable[Row], field: str) -> dict[str, list[Row]]:
    """Return the ``rows`` that have a value in ``field``, by value, the largest group first."""
    groups = defaultdict(list)
    for row in rows:
        if isinstance(value := row.get(field), Scalar) and (label := normalize_label(value)):
            groups[label].append(row)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def find_experiment_field(exposures: EventGroup) -> str | None:
    """Return the field that says which experiment an exposure belongs to, if there is one."""
    candidates = (
        profile for profile in exposures.profiles if _EXPERIMENT_FIELD_WORDS.fullmatch(profile.name_words)
    )
    # A column named "experiment" may hold the arm itself.
    return next(
        (profile.name for profile in candidates if not role_inference.has_control_level(profile)), None
    )


def infer_event_unit(group: EventGroup, exposure_unit: ColumnProfile | None = None) -> ColumnProfile | None:
    """Return the field of ``group`` that identifies the unit, preferably with ids of ``exposure_unit``."""
    named = [
        profile
        for profile in group.profiles
        if role_inference.has_unit_name(profile)
        or _UNIT_WORDS.search(profile.name_words)
        or (exposure_unit and profile.name == exposure_unit.name)
    ]
    exposed_ids = exposure_unit.label_counts.keys() if exposure_unit else set()
    return max(
        named or [profile for profile in group.profiles if profile.has_id_name],
        key=lambda profile: (
            profile.name_words != "id",  # In a table of orders, this is the order's id.
            len(profile.label_counts.keys() & exposed_ids),
            round(profile.label_counts.total() / len(group.rows), 1),
            role_inference.has_unit_name(profile),
            len(profile.label_counts),
        ),
        default=None,
    )


def infer_event_time(group: EventGroup) -> ColumnProfile | None:
    return max(
        (profile for profile in group.profiles if profile.is_time),
        key=lambda profile: (
            not _TRANSPORT_TIME_WORDS.search(profile.name_words),
            bool(_EVENT_TIME_WORDS.search(profile.name_words)),
        ),
        default=None,
    )


def infer_event_id(group: EventGroup, *, is_mixed: bool) -> ColumnProfile | None:
    """Return the field that identifies an event. If ``is_mixed``, several events may share an order's id."""
    candidates = group.find_profiles(_MESSAGE_ID_WORDS) + (
        [] if is_mixed else group.find_profiles(_ORDER_ID_WORDS)
    )
    distinct = (
        profile
        for profile in candidates
        if len(profile.label_counts) >= _MIN_DISTINCT_ID_FRACTION * profile.label_counts.total()
    )
    return next(distinct, None)


def infer_amount(group: EventGroup) -> ColumnProfile | None:
    """Return the numeric field of ``group`` that most likely holds an amount of money."""
    candidates = (
        profile
        for word in _AMOUNT_WORDS
        for profile in group.profiles
        if profile.kind == "number" and word in profile.name_words.split()
    )
    return next(candidates, None)
