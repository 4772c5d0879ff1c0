"""Describes the monitored series, and converts their change points to published alarms."""

from datetime import UTC, datetime
from hashlib import blake2b
from typing import Literal, NamedTuple

from consumer.config import Experiment
from consumer.reporting.schemas import Alarm, DriftKind
from estimators.drift.covariate_series import SERIES_PER_CATEGORY
from estimators.drift.detector import ChangePoint


class StreamPosition(NamedTuple):
    """A point in the merged stream: seconds since the epoch, the sum of offsets, and the accepted rows."""

    time: float
    offset_sum: float
    row_count: float


class SeriesDescriptor(NamedTuple):
    """The quantity that a series measures. Alarm ids hash these values in order, so neither may change."""

    kind: DriftKind
    outcome: str | None = None
    arm: str | None = None
    covariate: str | None = None
    measure: Literal["mean", "mix", "missing"] = "mean"


def describe_response_series(experiment: Experiment) -> list[SeriesDescriptor]:
    """Return the descriptors of the effect, outcome and treatment series, by series index."""
    outcomes, arms = [outcome.label for outcome in experiment.outcomes], experiment.arm_names[1:]
    return [
        *(SeriesDescriptor("effect", outcome, arm) for outcome in outcomes for arm in arms),
        *(SeriesDescriptor("outcome", outcome) for outcome in outcomes),
        *(SeriesDescriptor("treatment", arm=arm) for arm in arms),
    ]


def describe_covariate_series(experiment: Experiment) -> list[SeriesDescriptor]:
    """Return the descriptors of the covariate series, by series index. A categorical one has several."""
    numeric_names = experiment.covariate_names[: -len(experiment.categorical) or None]
    return [
        *(SeriesDescriptor("covariate", covariate=name) for name in numeric_names),
        *(
            SeriesDescriptor("covariate", covariate=name, measure="mix")
            for name in experiment.categorical
            for _ in range(SERIES_PER_CATEGORY)
        ),
    ]


def create_alarm(
    experiment: str, generation: int, descriptor: SeriesDescriptor, change: ChangePoint, current_mean: float
) -> Alarm:
    """Return the alarm for ``change``, after which the series has had the mean ``current_mean``.

    The id depends only on ``experiment``, ``generation``, ``descriptor`` and the change's sequence number, so
    a new publisher that detects the same change computes the same id.
    """
    change_position, raised_position = (
        StreamPosition(*change.change_position),
        StreamPosition(*change.raised_position),
    )
    identity = repr((experiment, generation, tuple(descriptor), change.sequence_number)).encode()
    change_row = _format_significant(round(change_position.row_count), 3)
    return Alarm(
        id=f"{descriptor.kind}-{blake2b(identity, digest_size=6).hexdigest()}",
        kind=descriptor.kind,
        message=f"{_format_change(descriptor, change.mean_before, current_mean)}, near row {change_row}.",
        outcome=descriptor.outcome,
        arm=descriptor.arm,
        covariate=descriptor.covariate,
        before=change.mean_before,
        after=current_mean,
        size=(current_mean - change.mean_before) / change.standard_deviation,
        changed_at=datetime.fromtimestamp(change_position.time, UTC),
        changed_offset=round(change_position.offset_sum),
        raised_at=datetime.fromtimestamp(raised_position.time, UTC),
        raised_offset=round(raised_position.offset_sum),
    )


def _format_change(descriptor: SeriesDescriptor, mean_before: float, mean_after: float) -> str:
    direction, shift = "rose" if mean_after > mean_before else "fell", abs(mean_after - mean_before)
    ratio_change = f"{direction} from {mean_before:.1%} to {mean_after:.1%}"
    mean_change = (
        f"{direction} by {_format_significant(shift, 3)}, "
        f"from {_format_significant(mean_before, 4)} to {_format_significant(mean_after, 4)}"
    )
    match descriptor:
        case SeriesDescriptor(kind="effect"):
            return f"The effect of {descriptor.arm} on {descriptor.outcome} {mean_change}"
        case SeriesDescriptor(kind="treatment"):
            return f"The share of rows in {descriptor.arm} {ratio_change}"
        case SeriesDescriptor(measure="missing"):
            return f"The share of rows without {descriptor.covariate} {ratio_change}"
        case SeriesDescriptor(measure="mix"):
            return f"The mix of {descriptor.covariate} changed, by at least {shift:.1%} of rows"
    return f"The mean of {descriptor.covariate or descriptor.outcome} {mean_change}"


def _format_significant(value: float, digit_count: int) -> str:
    """Format ``value`` with ``digit_count`` significant digits and thousands separators.

    >>> _format_significant(19_512.3, 3), _format_significant(-0.060249, 3)
    ('19,500', '-0.0602')
    """
    return f"{float(f'{value:.{digit_count}g}'):,.12g}"
