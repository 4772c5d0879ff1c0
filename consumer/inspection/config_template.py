"""Renders a commented configuration from a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse

from consumer.config.kafka import KafkaSettings
from consumer.config.labels import compute_match_key, format_suggestion
from consumer.config.limits import MAX_ARMS
from consumer.errors import UsageError
from consumer.inspection import role_inference
from consumer.inspection.column_profile import ColumnProfile
from consumer.inspection.sample import Sample

_MAX_LISTED_FIELDS = 6
_MAX_LISTED_VALUES = 4
_MOSTLY_BLANK_FRACTION = 0.5
_BLANK_OUTCOME_COMMENT = """\
# CHECK: {field} is blank in {fraction:.0%} of the records. If a blank means that nothing happened,
# add `missing = 0` to the next line. If the value was not observed, add `missing = "unknown"`.
"""
UNCHECKED_LINES = """\
# Names and values cannot tell what a field means, so what is marked CHECK is a guess.
# olos refuses this file until you have corrected those and deleted the next line.
unchecked = true
"""
_TREATMENT_TEMPLATE = """\
# CHECK: which field is the treatment, and which of its values is the control?
# If this is the wrong field, draft again with --treatment FIELD.
{treatment_comment}treatment = {treatment}
control = {control}
arms = [{arms}]
# If the split is fixed and you know it, give the probabilities. Otherwise they are learned.
# propensity = {{ {probabilities} }}
"""
_COVARIATE_TEMPLATE = """\
# CHOOSE the covariates: remove the # before each field that was known BEFORE treatment.
# Adjusting for anything measured after treatment biases the answer, so none is chosen for you.
# If treatment was not random, include all that influenced both it and the outcome.
numeric = [
{numeric}]
categorical = [
{categorical}]
{exclusions}"""
_TEMPLATE = """\
# Drafted from {record_count:,} records. Each is read as one unit, with its final outcome.

[kafka]  # olos replay does not use this table.
bootstrap_servers = {servers}
input_topic = {topic}
group = {group}
{input}
[[experiments]]
name = {name}
{unit}
{unchecked}
{treatment}
# CHECK: what might the treatment change, and is higher or lower better?
# If these are the wrong fields, draft again with --outcome FIELD.
{outcome_comment}outcomes = [
{outcomes}]

{covariates}"""


@dataclass(frozen=True)
class DraftOptions:
    """The experiment's ``name``, and the user's choices. ``outcomes`` names fields or kinds of event."""

    name: str
    kafka: KafkaSettings
    treatment: str | None
    outcomes: Sequence[str]
    encoding: str | None


def render_config(options: DraftOptions, sample: Sample) -> str:
    """Return the TOML of an experiment on rows, which loads once its ``unchecked`` line is deleted.

    The treatment and the outcomes are inferred from ``sample`` if ``options`` has none.
    """
    kafka, treatment_field, outcome_fields = options.kafka, options.treatment, options.outcomes
    all_profiles = [ColumnProfile(path, values) for path, values in sample.fields.items()]
    profiles = [profile for profile in all_profiles if profile.has_valid_name]
    if not (populated := [profile for profile in profiles if profile.label_counts]):
        raise UsageError("no record could be read: a table needs a header, and JSON one object on each line")
    if treatment_field is None and all(profile.has_value_as_name for profile in populated):
        raise UsageError("the first row looks like data: put a header with the columns' names above it")
    outcomes = list(dict.fromkeys(_find_outcome(populated, field) for field in outcome_fields))
    treatment, *alternatives = find_treatments(populated, treatment_field, outcomes)
    unit = role_inference.infer_unit(profile for profile in profiles if profile not in (treatment, *outcomes))
    profiles = [profile for profile in profiles if profile not in (treatment, unit)]
    if not (outcomes := outcomes or role_inference.infer_outcomes(profiles, treatment)):
        raise UsageError("no field holds numbers or yes and no, as an outcome does: name it with --outcome")
    return _TEMPLATE.format(
        record_count=sample.record_count,
        servers=quote_string(kafka.bootstrap_servers),
        topic=quote_string(kafka.input_topic),
        group=quote_string(kafka.group),
        input=render_input_table(sample.envelope, options.encoding),
        name=quote_string(options.name),
        unit=f"unit = {quote_string(unit.name)}  # Detects units with several records.\n" if unit else "",
        unchecked=UNCHECKED_LINES,
        treatment=render_treatment(
            treatment, [profile for profile in alternatives if profile not in outcomes]
        ),
        outcome_comment=""
        if outcome_fields or role_inference.is_likely_outcome(outcomes[0])
        else "# No name indicates an outcome, so this is only the last number in the record.\n",
        outcomes="".join(_render_outcome(outcome, sample.record_count) for outcome in outcomes),
        covariates=render_covariates([profile for profile in profiles if profile not in outcomes], treatment)
        + "".join(
            _render_exclusion(profile, "needs another name")
            for profile in all_profiles
            if not profile.has_valid_name
        ),
    )


def render_treatment(treatment: ColumnProfile, alternatives: list[ColumnProfile]) -> str:
    """Return the keys for ``treatment`` and its arms. ``alternatives`` are the other candidates."""
    control = role_inference.infer_control(treatment)
    arms = sorted(treatment.levels.keys() - {control})
    return _TREATMENT_TEMPLATE.format(
        treatment_comment=_render_treatment_comment(treatment, alternatives),
        treatment=quote_string(treatment.name),
        control=quote_string(control),
        arms=", ".join(map(quote_string, arms)),
        probabilities=", ".join(
            f"{quote_string(arm)} = {1 / len(treatment.levels):.4g}" for arm in [control, *arms]
        ),
    )


def render_covariates(profiles: list[ColumnProfile], treatment: ColumnProfile, suggestions: str = "") -> str:
    """Return the lists of covariates, commented out. ``suggestions`` are further lines for ``numeric``."""
    reasons = {profile: role_inference.get_exclusion_reason(profile, treatment) for profile in profiles}
    covariates = [profile for profile, reason in reasons.items() if not reason]
    return _COVARIATE_TEMPLATE.format(
        numeric="".join(map(_render_covariate, filter(role_inference.is_numeric_covariate, covariates)))
        + suggestions,
        categorical="".join(
            map(_render_covariate, filterfalse(role_inference.is_numeric_covariate, covariates))
        ),
        exclusions="".join(
            _render_exclusion(profile, reason) for profile, reason in reasons.items() if reason
        ),
    )


def _render_exclusion(profile: ColumnProfile, reason: str) -> str:
    return f"# Left out: {quote_string(profile.name)} {reason}.\n"


def _find_profile(profiles: list[ColumnProfile], field: str) -> ColumnProfile:
    """Return the profile named ``field``, preferably in the same letter case."""
    by_name = {profile.name: profile for profile in profiles}
    similar = (profile for profile in profiles if compute_match_key(profile.name) == compute_match_key(field))
    if (profile := by_name.get(field) or next(similar, None)) is None:
        raise UsageError(f"the sample has no values in a field {field!r}{format_suggestion(field, by_name)}")
    return profile


def _find_outcome(profiles: list[ColumnProfile], field: str) -> ColumnProfile:
    if not role_inference.can_be_outcome(outcome := _find_profile(profiles, field)):
        raise UsageError(
            f"an outcome is a number or one of a few words, and {field!r} has {_describe_values(outcome)}"
        )
    return outcome


def find_treatments(
    profiles: list[ColumnProfile], field: str | None, outcomes: list[ColumnProfile]
) -> list[ColumnProfile]:
    """Return the treatment named ``field``, or if that is None all candidates, the most likely first."""
    if field is None:
        others = [profile for profile in profiles if profile not in outcomes]
        if candidates := role_inference.rank_treatments(others):
            return candidates
        raise UsageError("no field has just a few values, as a treatment does: name it with --treatment")
    if (treatment := _find_profile(profiles, field)) in outcomes:
        raise UsageError(f"{field!r} cannot be both the treatment and an outcome")
    if not 2 <= (level_count := len(treatment.levels)) <= MAX_ARMS + 1:
        raise UsageError(f"a treatment has 2 to {MAX_ARMS + 1} values, and {field!r} has {level_count:,}")
    return [treatment]


def _render_treatment_comment(treatment: ColumnProfile, alternatives: list[ColumnProfile]) -> str:
    if alternatives and role_inference.score_treatment(treatment) <= 0:
        return (
            f"# No name or value indicates a treatment: this is one of {len(alternatives) + 1} candidates.\n"
        )
    names = [
        quote_string(profile.name) for profile in alternatives if role_inference.score_treatment(profile) > 0
    ]
    return f"# It could also be {' or '.join(names[:_MAX_LISTED_FIELDS])}.\n" if names else ""


def render_input_table(envelope: str, encoding: str | None) -> str:
    keys = {"envelope": None if envelope == "none" else envelope, "encoding": encoding}
    lines = "".join(f"{key} = {quote_string(value)}\n" for key, value in keys.items() if value)
    return lines and f"\n[input]\n{lines}"


def _render_outcome(outcome: ColumnProfile, record_count: int) -> str:
    field = quote_string(outcome.name)
    outcome_type = "continuous" if outcome.kind == "number" else "binary"
    better = "lower" if role_inference.is_lower_better(outcome) else "higher"
    keys = f'field = {field}, type = "{outcome_type}", better = "{better}"'
    if outcome.kind == "category":
        success = role_inference.infer_success(outcome)
        keys += f", success = {quote_string(success)}"
        if len(other_levels := outcome.levels.keys() - {success}) == 1:
            keys += f", failure = {quote_string(other_levels.pop())}"
    line = f"  {{ {keys} }},  # {_describe_values(outcome)}\n"
    if (blank_fraction := 1 - outcome.levels.total() / record_count) > _MOSTLY_BLANK_FRACTION:
        return _BLANK_OUTCOME_COMMENT.format(field=field, fraction=blank_fraction) + line
    return line


def _render_covariate(covariate: ColumnProfile) -> str:
    if covariate.array_size:
        return f"  # {{ field = {quote_string(covariate.name)}, size = {covariate.array_size} }},\n"
    return f"  # {quote_string(covariate.name)},  # {_describe_values(covariate)}\n"


def _describe_values(profile: ColumnProfile) -> str:
    """Return the range of a numeric field, or else its first few values."""
    if profile.is_plain_number and len(profile.label_counts) > 2:
        bounds = min(profile.numbers), max(profile.numbers)
        return " to ".join(f"{bound:,.0f}" if abs(bound) >= 1e5 else f"{bound:g}" for bound in bounds)
    listed = ", ".join(quote_string(text[:24]) for text in sorted(profile.label_counts)[:_MAX_LISTED_VALUES])
    unlisted_count = len(profile.label_counts) - _MAX_LISTED_VALUES
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed


def quote_string(text: str) -> str:
    """Return ``text`` as a TOML string of printable characters, which is safe in a comment and a terminal."""
    escaped = text.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in escaped) + '"'
