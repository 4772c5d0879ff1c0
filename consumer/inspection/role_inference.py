"""Infers the roles of fields from their names and values."""

import re
from collections.abc import Iterable

from consumer.config.labels import compute_match_key
from consumer.inspection.column_profile import ColumnProfile, split_words

_MAX_ARM_COUNT = 8
_TYPICAL_ARM_COUNT = 4
_MAX_OUTCOME_COUNT = 3
_MAX_OUTCOME_LEVELS = 8
# Arms at least this large relative to the largest were planned to be equal, so their size is no evidence.
_EQUAL_SIZE_RATIO = 0.8

_TREATMENT_WORDS = re.compile(
    r"\b(treat\w*|trt|tx|rx\w*|arms?|varia(nt|tion)|bucket|assign\w*|exposed|exposure|drug|intervention)\b"
)
_GROUP_WORDS = re.compile(r"\b(gro?up|segment|cohort|condition|version|test|experiment|campaign|ab|^a$)\b")
# The most reliable pattern comes first.
_CONTROL_PATTERNS = [
    re.compile(r".*\b(control|ctrl|placebo|hold ?out)\b.*"),
    re.compile(r"(baseline|standard|usual|old|original|default|current|existing|untreated|unexposed)\b.*"),
    re.compile(r"(no|not|without) .+|none|off"),
    re.compile(r"(.* )?a|no?|0"),
]
_BEFORE_WORDS = re.compile(r"\b(pre|prior|past|prev\w*|baseline|before|history|hx)\b")
_HARM_WORDS = re.compile(
    r"\b(died|dead|deceased|death|mortality|churn\w*|errors?|crash\w*|latency|readmi\w*|relapse\w*"
    r"|refund\w*|cancel\w*|bounce\w*|unsubscribe\w*|complain\w*|fail\w*)\b"
)
_GAIN_WORDS = re.compile(
    r"\b(conver\w*|^visit$|click\w*|revenue|spend|purchase\w*|bought|paid|order value|sales|retained"
    r"|retention|success\w*|signed ?up|subscribed|activated|completed|survived|alive|recovered|cured)\b"
)
_RESULT_WORDS = re.compile(r"\b(y|outcome|result|response|target)\b")
_OUTCOME_EVENT_WORDS = re.compile(r"\b(orders?|payments?|sign ?ups?|subscription|booking|booked|deaths)\b")
_CONTROL_LEVEL = re.compile(r"control|ctrl|placebo|hold ?out|baseline|off|a|0|false")
_COST_WORDS = re.compile(r"\b(costs?|ms|delay|wait\w*)\b")
_UNIT_WORDS = re.compile(
    r"\b(user|customer|patient|visitor|account|device|unit|member|subject) ?id\b|^(id|patient)$"
)
_CODE_WORDS = re.compile(r"\b(zip|zipcode|postcode|postal|code|site|cent(er|re))$")


def rank_treatments(profiles: Iterable[ColumnProfile]) -> list[ColumnProfile]:
    """Return the ``profiles`` that could be the treatment, the most likely first."""
    candidates = [profile for profile in profiles if 2 <= len(profile.levels) <= _MAX_ARM_COUNT]
    return sorted(candidates, key=lambda profile: (-score_treatment(profile), len(profile.levels)))


def score_treatment(profile: ColumnProfile) -> int:
    """Return the evidence that ``profile`` is the treatment. A score of 0 or less means none."""
    control_rank = min(map(_rank_control, profile.levels))
    has_few_levels = len(profile.levels) <= _TYPICAL_ARM_COUNT
    has_named_control = has_few_levels and control_rank < len(_CONTROL_PATTERNS) - 1
    has_letter_levels = has_few_levels and {"a", "b"} <= set(map(compute_match_key, profile.levels))
    has_other_role = _BEFORE_WORDS.search(profile.name_words) or is_likely_outcome(profile)
    return (
        8 * bool(_TREATMENT_WORDS.search(profile.name_words))
        + 2 * bool(_GROUP_WORDS.search(profile.name_words))
        + has_named_control * (9 if control_rank == 0 else 4)
        + has_letter_levels
        - 8 * bool(has_other_role)
    )


def infer_control(treatment: ColumnProfile) -> str:
    """Return the level of ``treatment`` that is most likely the control."""
    min_count = _EQUAL_SIZE_RATIO * max(treatment.levels.values())
    return min(
        treatment.levels,
        key=lambda level: (_rank_control(level), treatment.levels[level] < min_count, len(level), level),
    )


def can_be_outcome(profile: ColumnProfile) -> bool:
    has_usable_type = profile.kind != "category" or len(profile.levels) <= _MAX_OUTCOME_LEVELS
    return bool(profile.label_counts) and has_usable_type


def is_likely_outcome(profile: ColumnProfile) -> bool:
    """Return whether the name of ``profile``, or a value such as "died", indicates an outcome."""
    words = profile.name_words
    if not can_be_outcome(profile) or _BEFORE_WORDS.search(words) or profile.has_id_name or profile.is_time:
        return False
    if profile.kind == "category" and len(profile.levels) == 2 and any(map(_is_event, profile.levels)):
        return True
    return _is_event(words) or bool(_RESULT_WORDS.search(words))


def infer_outcomes(profiles: list[ColumnProfile], treatment: ColumnProfile) -> list[ColumnProfile]:
    """Return the likely outcomes, or else the last numeric field, where tables tend to have the outcome."""
    usable = [profile for profile in profiles if not get_exclusion_reason(profile, treatment)]
    numeric = [
        profile
        for profile in usable
        if profile.label_counts
        and profile.kind != "category"
        and not _BEFORE_WORDS.search(profile.name_words)
    ]
    # A sample may lack a rare event.
    constant = [profile for profile in profiles if len(profile.label_counts) == 1]
    return list(filter(is_likely_outcome, usable + constant))[:_MAX_OUTCOME_COUNT] or numeric[-1:]


def infer_success(outcome: ColumnProfile) -> str:
    """Return the level of ``outcome`` that names an event, or else the rarest level."""
    return min(outcome.levels, key=lambda level: (not _is_event(level), outcome.levels[level]))


def is_lower_better(outcome: ColumnProfile) -> bool:
    success_words = split_words(infer_success(outcome)) if outcome.kind == "category" else ""
    if _is_event(success_words):
        return bool(_HARM_WORDS.search(success_words))
    return bool(_HARM_WORDS.search(outcome.name_words) or _COST_WORDS.search(outcome.name_words))


def is_outcome_event(name: str) -> bool:
    """Return whether the event ``name``, such as "Order Completed", indicates an outcome."""
    return _is_event(name) or bool(_OUTCOME_EVENT_WORDS.search(split_words(name)))


def is_harmful_event(name: str) -> bool:
    return bool(_HARM_WORDS.search(split_words(name)))


def has_unit_name(profile: ColumnProfile) -> bool:
    return bool(_UNIT_WORDS.search(profile.name_words))


def has_control_level(profile: ColumnProfile) -> bool:
    """Return whether ``profile`` has a few levels, of which one is named like a control."""
    return 2 <= len(profile.levels) <= _MAX_ARM_COUNT and any(
        _CONTROL_LEVEL.fullmatch(compute_match_key(level)) for level in profile.levels
    )


def infer_unit(profiles: Iterable[ColumnProfile]) -> ColumnProfile | None:
    """Return the field that most likely identifies the unit, if any does."""
    varying = [profile for profile in profiles if len(profile.label_counts) > 1]
    candidates = [profile for profile in varying if has_unit_name(profile)] or [
        profile for profile in varying if profile.has_id_name and profile.is_unique
    ]
    return max(candidates, key=lambda profile: len(profile.label_counts), default=None)


def is_numeric_covariate(profile: ColumnProfile) -> bool:
    is_code = profile.has_id_name or _CODE_WORDS.search(profile.name_words)
    return bool(profile.array_size) or (not is_code and (profile.kind == "number" or profile.is_plain_number))


def get_exclusion_reason(profile: ColumnProfile, treatment: ColumnProfile) -> str | None:
    """Return why ``profile`` cannot be a covariate, or None if it can."""
    if profile.array_size:
        return None
    if len(profile.label_counts) < 2:
        return "does not vary" if profile.label_counts else "has no scalar values"
    if profile.is_time:
        return "is a date or a time"
    if profile.is_unique and not is_numeric_covariate(profile):
        return "differs in every record"
    return "determines the treatment" if profile.determines(treatment) else None


def _is_event(text: str) -> bool:
    words = split_words(text)
    is_negated = words.startswith(("no ", "not "))
    return not is_negated and bool(_HARM_WORDS.search(words) or _GAIN_WORDS.search(words))


def _rank_control(level: str) -> int:
    """Return the index of the first control pattern that ``level`` matches, or the number of patterns."""
    text = split_words(compute_match_key(level)) if level[:1].isalpha() else compute_match_key(level)
    ranks = (rank for rank, pattern in enumerate(_CONTROL_PATTERNS) if pattern.fullmatch(text))
    return next(ranks, len(_CONTROL_PATTERNS))
