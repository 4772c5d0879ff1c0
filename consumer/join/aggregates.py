"""Aggregates the events of closing units, and classifies events for the reconciliation counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from consumer.config.fields import Aggregate
from consumer.config.limits import MAX_MAGNITUDE
from consumer.join.columns import Columns, argsort_rows, mark_group_starts, mix_bits, take_rows
from consumer.join.plan import Measure
from consumer.join.statistics import UNKNOWN_ARM, Category, RecordCounts
from estimators.arrays import Booleans, Floats, Integers


class UnitEvents:
    """The events of one source for a batch of units, in an order that does not depend on their arrival.

    ``events`` has an ``owner`` column that indexes ``exposure_times``. Only the events in
    [exposure - ``history_length``, exposure + ``window``) that were read in time for ``window`` are kept,
    because only those are certain to be present whenever the window closes.
    """

    def __init__(self, events: Columns, exposure_times: Integers, history_length: int, window: int) -> None:
        self._unit_count = len(exposure_times)
        times = exposure_times[events["owner"]]
        is_visible = (events["time"] >= times - history_length) & (events["time"] < times + window)
        events = take_rows(
            events | {"exposure_time": times}, is_visible & (events["watermark"] < times + window)
        )
        tie_breakers = (events["time"], *events["values"].T, events["mask"], events["watermark"])
        self.columns = take_rows(events, argsort_rows(events["owner"], *tie_breakers))
        self._copy_indices, self._copy_keys = _find_copies(self.columns)

    def find_duplicates(self, is_selected: Booleans | None = None) -> Integers:
        """Return the indices of the selected events that repeat the id of an earlier selected event."""
        indices, keys = self._copy_indices, self._copy_keys
        if is_selected is not None:
            indices, keys = indices[is_selected[indices]], keys[is_selected[indices]]
        return indices[~mark_group_starts(keys)]

    def aggregate_measure(self, measure: Measure) -> Floats:
        """Return the value of ``measure`` for each unit."""
        events = self.columns
        is_selected = events["mask"] & measure.bit != 0
        is_selected[self.find_duplicates(is_selected)] = False
        age = events["time"] - events["exposure_time"]
        is_selected &= (age >= measure.start) & (age < measure.stop)
        is_selected &= events["watermark"] < events["exposure_time"] + measure.deadline
        values = (
            np.ones(len(age)) if measure.value_index is None else events["values"][:, measure.value_index]
        )
        is_selected &= ~np.isnan(values)
        return aggregate_values(
            measure.aggregate, events["owner"][is_selected], values[is_selected], self._unit_count
        )


def aggregate_values(aggregate: Aggregate, owners: Integers, values: Floats, unit_count: int) -> Floats:
    """Aggregate ``values`` by their ascending ``owners``. Sums add from left to right.

    >>> owners, values = np.array([0, 0, 2]), np.array([3.0, 1.0, 5.0])
    >>> [aggregate_values(name, owners, values, 3).tolist() for name in ("sum", "last")]
    [[4.0, 0.0, 5.0], [1.0, nan, 5.0]]
    """
    if aggregate == "any":
        return (np.bincount(owners[values != 0], minlength=unit_count) > 0).astype(float)
    if aggregate == "count":
        return np.bincount(owners, minlength=unit_count).astype(float)
    if aggregate == "sum":
        return np.bincount(owners, values, unit_count).astype(float).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    result = np.full(unit_count, np.nan)
    starts = mark_group_starts(owners).nonzero()[0]
    lengths, present = np.diff(starts, append=len(owners)), owners[starts]
    match aggregate:
        case "mean":
            result[present] = np.bincount(owners, values)[present] / lengths
        case "min":
            result[present] = np.minimum.reduceat(values, starts)
        case "max":
            result[present] = np.maximum.reduceat(values, starts)
        case "first":
            result[present] = values[starts]
        case "last":
            result[present] = values[starts + lengths - 1]
    return result


def count_events(
    counts: RecordCounts,
    measures: Sequence[Measure],
    grace: int,
    events: Columns,
    exposures: Columns,
    sign: int = 1,
) -> None:
    """Add ``events`` to ``counts`` by category, or remove them if ``sign`` is -1.

    ``exposures`` has, for each event, the ``time`` and ``arm`` of its unit's first exposure.
    """
    age = events["time"] - exposures["time"]
    is_inside = np.zeros(len(age), bool)
    lateness = np.full(len(age), -1)
    for measure in measures:
        is_measured = (events["mask"] & measure.bit != 0) & (age >= measure.start) & (age < measure.stop)
        is_inside |= is_measured
        deadlines = exposures["time"] + measure.deadline
        is_overdue = is_measured & (events["watermark"] >= deadlines)
        lateness[is_overdue] = np.maximum(
            lateness[is_overdue], events["watermark"][is_overdue] - deadlines[is_overdue]
        )
    is_late, is_after = lateness >= 0, age >= 0
    arms = exposures["arm"]
    counts.add_records(Category.LATE, arms[is_late], sign)
    counts.add_delays(lateness[is_late] + grace, sign)
    counts.add_records(Category.IN_WINDOW, arms[is_inside & is_after & ~is_late], sign)
    counts.add_records(Category.LOOKBACK, arms[is_inside & ~is_after & ~is_late], sign)
    # These events may be dropped before their unit's arm is final, so they are not attributed to an arm.
    for category, is_member in ((Category.OUTSIDE_WINDOW, is_after), (Category.UNEXPOSED, ~is_after)):
        counts.add_records(category, np.full(np.count_nonzero(is_member & ~is_inside), UNKNOWN_ARM), sign)


def _find_copies(events: Columns) -> tuple[Integers, Any]:
    """Return the events that share their unit and id with another: indices, and keys that group them."""
    indices = events["id"].nonzero()[0] if "id" in events else np.empty(0, np.intp)
    if not len(indices):
        return indices, indices
    keys = mix_bits(events["id"][indices]) + events["unit"][indices]
    order = argsort_rows(keys, indices)
    is_start = mark_group_starts(keys[order])
    copies = order[~is_start | ~np.append(is_start[1:], True)]
    return indices[copies], keys[copies]
