"""The state of one task's join: each unit's first exposure, and the events that open windows may need.

Events are stored as they are, and aggregated only when a window closes. An exposure that arrives after its
events, or an earlier exposure that moves a window, therefore needs no special handling, and a sum does not
depend on the order of arrival.
"""

from itertools import chain

import numpy as np

from consumer.decoding.timestamps import MAX_TIME, NO_TIME
from consumer.join.aggregates import UnitEvents, aggregate_values, count_events
from consumer.join.columns import Columns, argsort_rows, filter_rows, mark_group_starts, mix_bits, take_rows
from consumer.join.plan import JoinPlan
from consumer.join.row_store import ReorderBuffer, RowStore, ScoredUnits
from consumer.join.sorted_runs import EventRuns, EventStore, TimeQueue, UnitIndex
from consumer.join.statistics import Category
from estimators.arrays import Booleans, Floats, Integers


class FirstExposures(UnitIndex):
    """The unit index, with queries by the time of the first exposure. Each scans every unit."""

    def count_units(self, start: int, stop: int) -> int:
        """Return the number of units with ``start`` < time <= ``stop``."""
        return sum(int(np.count_nonzero((run["time"] > start) & (run["time"] <= stop))) for run in self._runs)

    def find_time_range(self) -> tuple[int, int]:
        """Return the earliest and the latest time, or (MAX_TIME, NO_TIME) without a unit."""
        return (
            min((int(run["time"].min(initial=MAX_TIME)) for run in self._runs), default=MAX_TIME),
            max((int(run["time"].max(initial=NO_TIME)) for run in self._runs), default=NO_TIME),
        )


class WindowStore(RowStore):
    """The queue holds the covariates of open units, and the index holds every unit that was ever exposed.

    The counts always describe the records read so far: when a unit's first exposure changes, its stored
    events are classified again.
    """

    def __init__(self, plan: JoinPlan, *, has_changelog: bool) -> None:
        super().__init__(plan, has_changelog=has_changelog)
        self._index = self._create_table("index", FirstExposures)
        self._late_exposures = self._create_table("late_exposures", TimeQueue)
        self._event_stores = {
            index: EventStore(
                self._create_table(f"events_{index}", EventRuns),
                self._create_table(f"delayed_events_{index}", EventRuns),
            )
            for index, source_plan in enumerate(plan.sources)
            if source_plan.measures
        }

    @property
    def first_exposures(self) -> FirstExposures:
        return self._index

    @property
    def unit_count(self) -> int:
        return self._index.row_count

    @property
    def event_count(self) -> int:
        return sum(runs.row_count for runs in (self._late_exposures, *chain(*self._event_stores.values())))

    def _insert_exposures(self, exposures: Columns) -> None:
        # Every exposure counts as a repeat until it is found to be a first or a late one.
        self.state.counts.exposures.add_records(Category.REPEAT, exposures["arm"])
        if (is_late := exposures["time"] <= exposures["cutoff"]).any():
            late = take_rows({name: exposures[name] for name in ("unit", "time", "arm", "cutoff")}, is_late)
            is_final = late["time"] <= self.state.exposure_cutoff
            self._count_late_exposures(take_rows(late, is_final))
            self._late_exposures.add_rows(take_rows(late, ~is_final))
            if is_late.all():
                return
            exposures = take_rows(exposures, ~is_late)
        del exposures["cutoff"]
        earliest, is_crossover = _select_earliest_exposures(exposures)
        candidates = {name: earliest[name] for name in ("unit", "time", "digest", "arm")}
        first_indices = self._update_index(candidates | {"is_crossover": is_crossover})
        del earliest["arm"]
        self._queue.add_rows(take_rows(earliest, first_indices))

    def _update_index(self, candidates: Columns) -> Integers:
        """Merge one candidate for each unit into the index. Return the indices of new first exposures."""
        previous = self._index.get_entries(candidates["unit"])
        is_known = previous["time"] != MAX_TIME
        is_first = (candidates["time"] < previous["time"]) | (
            (candidates["time"] == previous["time"]) & (candidates["digest"] < previous["digest"])
        )
        entries = {"unit": candidates["unit"]}
        entries |= {
            name: np.where(is_first, candidates[name], previous[name]) for name in ("time", "digest", "arm")
        }
        has_other_arm = is_known & (candidates["arm"] != previous["arm"])
        entries["is_crossover"] = previous["is_crossover"] | candidates["is_crossover"] | has_other_arm
        is_changed = is_first | (entries["is_crossover"] != previous["is_crossover"])
        changed = take_rows(entries, is_changed)
        self._index.put_entries(changed, is_known[is_changed])
        self._count_units(take_rows(previous, is_changed & is_known), -1)
        self._count_units(changed, 1)
        self._reclassify_events(take_rows(previous, is_first), take_rows(entries, is_first))
        return is_first.nonzero()[0]

    def _count_units(self, entries: Columns, sign: int) -> None:
        counts, arms = self.state.counts, entries["arm"]
        counts.exposed_unit_count += sign * len(arms)
        counts.exposures.add_records(Category.FIRST, arms, sign)
        counts.exposures.add_records(Category.REPEAT, arms, -sign)
        for arm, count in enumerate(np.bincount(arms[entries["is_crossover"]]).tolist()):
            counts.crossover_unit_counts[arm] += sign * count

    def _reclassify_events(self, previous: Columns, current: Columns) -> None:
        for source_index, store in self._event_stores.items():
            if events := store.select_units(current["unit"]):
                self._count_events(source_index, events, take_rows(previous, events["owner"]), -1)
                self._count_events(source_index, events, take_rows(current, events["owner"]), 1)

    def _count_events(self, source_index: int, events: Columns, exposures: Columns, sign: int) -> None:
        counts, measures = self.state.counts.events[source_index], self._plan.sources[source_index].measures
        count_events(counts, measures, self._plan.grace, events, exposures, sign)

    def _insert_events(self, source_index: int, events: Columns) -> None:
        events = take_rows(events, np.argsort(events["unit"]))
        exposures = self._index.get_entries(events["unit"])
        self._count_events(source_index, events, exposures, 1)
        # A first exposure can only move earlier, so an event after the longest window is never needed.
        is_needed = events["time"] < exposures["time"] + self._plan.windows[-1].length
        self._event_stores[source_index].add_events(filter_rows(events, is_needed))

    def _finalize_exposures(self, exposure_cutoff: int) -> None:
        if late := self._late_exposures.select_range(self.state.exposure_cutoff, exposure_cutoff):
            self._count_late_exposures(late)
        self._late_exposures.expire_rows(exposure_cutoff)
        super()._finalize_exposures(exposure_cutoff)

    def _count_late_exposures(self, late: Columns) -> None:
        """Count exposures that missed their cutoff. One that follows an accepted exposure is a repeat."""
        late = take_rows(late, np.argsort(late["unit"]))
        is_repeat = self._index.get_entries(late["unit"])["time"] <= late["time"]
        counts = self.state.counts.exposures
        counts.add_records(Category.REPEAT, late["arm"][~is_repeat], -1)
        counts.add_records(Category.LATE, late["arm"][~is_repeat])
        counts.add_delays((late["cutoff"] - late["time"])[~is_repeat] + self._plan.grace)

    def _release_rows(self, window_index: int, queued: Columns) -> ScoredUnits:
        by_unit = np.argsort(queued["unit"])
        keys = take_rows({name: queued[name] for name in ("unit", "time", "digest")}, by_unit)
        entries = self._index.get_entries(keys["unit"]) | {"unit": keys["unit"]}
        # The queue also holds exposures that an earlier one has since replaced.
        is_first = (keys["time"] == entries["time"]) & (keys["digest"] == entries["digest"])
        entries = take_rows(entries, is_first)
        measured = self._aggregate_measures(window_index, entries)
        order = argsort_rows(entries["time"], entries["unit"])
        exposures = take_rows(queued, by_unit[is_first][order]) | {"arm": entries["arm"][order]}

        experiment = self._plan.windows[window_index].experiment
        outcomes = np.column_stack([measured[outcome.label][order] for outcome in experiment.outcomes])
        fill_values = np.array([outcome.fill_value for outcome in experiment.outcomes], float)
        if not np.isnan(fill_values).all():
            exposures["is_filled"] = np.isnan(outcomes) & ~np.isnan(fill_values)
            outcomes = np.where(exposures["is_filled"], fill_values, outcomes)
        covariates = exposures["covariates"]
        for lookback in self._plan.experiment.lookback_covariates:
            column_index = experiment.covariate_names.index(lookback.name)
            covariates = np.insert(covariates, column_index, measured[lookback.name][order], axis=1)
        rows = self._create_rows(exposures, covariates, outcomes)
        return ScoredUnits(window_index, rows, exposures["time"], exposures["unit"])

    def _aggregate_measures(self, window_index: int, entries: Columns) -> dict[str, Floats]:
        """Return, by name, the window's outcomes and every lookback covariate for ``entries``."""
        length, is_longest = (
            self._plan.windows[window_index].length,
            window_index == len(self._plan.windows) - 1,
        )
        measured: dict[str, Floats] = {}
        for source_index, store in self._event_stores.items():
            measures = self._plan.sources[source_index].measures
            measures = tuple(measure for measure in measures if measure.is_lookback or measure.stop == length)
            if (measures or is_longest) and (selected := store.select_units(entries["unit"])):
                events = UnitEvents(selected, entries["time"], self._plan.history_length, length)
                measured |= {measure.name: events.aggregate_measure(measure) for measure in measures}
                if is_longest:
                    self._count_closed_events(source_index, events, entries)
            else:
                for measure in measures:
                    measured[measure.name] = aggregate_values(
                        measure.aggregate, np.empty(0, np.intp), np.empty(0), len(entries["unit"])
                    )
        return measured

    def _count_closed_events(self, source_index: int, events: UnitEvents, entries: Columns) -> None:
        counts = self.state.counts
        max_event_count = int(np.bincount(events.columns["owner"]).max(initial=0))
        counts.max_unit_event_count = max(counts.max_unit_event_count, max_event_count)
        if len(indices := events.find_duplicates()):
            duplicates = take_rows(events.columns, indices)
            exposures = take_rows(entries, duplicates["owner"])
            self._count_events(source_index, duplicates, exposures, -1)
            counts.events[source_index].add_records(Category.DUPLICATE, exposures["arm"])

    def _expire_rows(self, frontier: int) -> None:
        super()._expire_rows(frontier)
        for runs in chain(*self._event_stores.values()):
            runs.expire_rows(frontier - self._plan.history_length)


def create_store(plan: JoinPlan, *, has_changelog: bool) -> RowStore:
    return (ReorderBuffer if plan.is_reorder_only else WindowStore)(plan, has_changelog=has_changelog)


def _select_earliest_exposures(exposures: Columns) -> tuple[Columns, Booleans]:
    """Return each unit's earliest exposure with its ``digest``, by unit, and whether its arms differ."""
    order = np.argsort(exposures["unit"])
    starts = mark_group_starts(exposures["unit"][order]).nonzero()[0]
    times, arms = exposures["time"][order], exposures["arm"][order]
    is_crossover = np.minimum.reduceat(arms, starts) != np.maximum.reduceat(arms, starts)
    min_times = np.minimum.reduceat(times, starts).repeat(np.diff(starts, append=len(order)))
    earliest = take_rows(exposures, order[times == min_times])
    earliest["digest"] = _compute_digests(earliest)
    if len(earliest["unit"]) > len(starts):  # A unit has several exposures at its earliest time.
        by_digest = argsort_rows(earliest["unit"], earliest["digest"], earliest["arm"])
        earliest = take_rows(earliest, by_digest[mark_group_starts(earliest["unit"])])
    return earliest, is_crossover


def _compute_digests(exposures: Columns) -> Integers:
    """Hash each exposure's content, to break ties in time without favoring an arm."""
    names = ("arm", "covariates", "segments", "propensity")
    content = np.column_stack([exposures[name] for name in names if name in exposures]).astype(
        float, copy=False
    )
    # Adding 0.0 and replacing NaN give equal values equal bits.
    bits = np.fmin(content + 0.0, np.inf).view(np.uint64)
    # Floats differ mostly in their high bits, which a multiplication alone would discard.
    bits ^= bits >> 32
    multipliers = mix_bits(np.arange(1, bits.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return (mix_bits(bits @ multipliers + exposures["unit"]) >> 32).astype(np.uint32)
