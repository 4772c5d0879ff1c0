"""Decodes a batch of records once into the event columns of every source and experiment that reads it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from consumer.config import Experiment, Outcome, Settings
from consumer.config.fields import Conditions
from consumer.config.limits import MAX_MAGNITUDE
from consumer.config.sources import Source
from consumer.decoding import Decoder, RejectedRecord, RejectionReason, Table, error_messages
from consumer.decoding.extractor import RowExtractor
from consumer.decoding.lookup import MemoizedParser
from consumer.decoding.selection import RecordSelector
from consumer.decoding.timestamps import MIN_EVENT_TIME, NO_TIME, SECOND, parse_times
from consumer.decoding.unit_hashing import hash_unit_ids
from consumer.decoding.values import parse_binary_outcome
from consumer.join.columns import Columns, filter_rows, take_rows
from consumer.join.plan import JoinPlan, SourcePlan
from consumer.join.statistics import EVENTS, EXPOSURES, UNKNOWN_ARM, Category, UnitIdSample
from estimators.arrays import Booleans, Floats, Integers

MAX_CLOCK_SKEW = 24 * 3600 * SECOND
_MIN_FREQUENT_UNIT_EVENT_COUNT = 20
_PLACEHOLDER_WORDS = ("anonymous", "unknown", "guest", "(not set)")
# unit_hashes already treats "null", "undefined" and the other missing-value codes as no id.
_PLACEHOLDER_IDS = (
    *(spelling for word in _PLACEHOLDER_WORDS for spelling in (word, word.upper(), word.title())),
    *("[object Object]", "00000000-0000-0000-0000-000000000000"),
)


@dataclass
class EventBatch:
    """The records of one batch that belong to one source of one experiment.

    Every table has an ascending ``index`` column, the position of its records in the batch.
    ``progress`` lists each record of the source that has a valid ``time``. Its ``progress_time``, which is
    never after the record's timestamp, drives the watermark.
    ``tables`` holds "exposures" and "events", and "ROLE:CATEGORY" for the records that are only counted.
    ``rejects`` are for the dead-letter topic. ``labels`` gives the text of the exposures' segment codes.
    ``naive_time_count`` counts the times without a zone, which were read as UTC.
    """

    experiment: str
    source_index: int
    record_count: int
    progress: Columns
    unit_ids: UnitIdSample
    naive_time_count: int
    tables: dict[str, Columns] = field(default_factory=dict)
    rejects: list[RejectedRecord] = field(default_factory=list)
    labels: Mapping[float, str] = field(default_factory=dict)

    def skip_records(self, role: str, category: str, index: Integers) -> None:
        """Count the records at ``index`` under ``category``, without a dead letter."""
        if len(index):
            self.tables[f"{role}:{category}"] = {
                "index": index,
                "arm": np.full(len(index), UNKNOWN_ARM, np.int8),
            }

    def reject_records(self, role: str, rejects: Sequence[RejectedRecord]) -> None:
        """Count ``rejects``, which ascend by index, under their reasons. Call it once for a role."""
        self.rejects = sorted({reject.index: reject for reject in (*rejects, *self.rejects)}.values())
        for reason in {reject.reason for reject in rejects}:
            matching = [reject for reject in rejects if reject.reason == reason]
            self.tables[f"{role}:{reason.value}"] = {
                "index": np.array([reject.index for reject in matching]),
                "arm": np.array(
                    [UNKNOWN_ARM if reject.arm is None else reject.arm for reject in matching], np.int8
                ),
            }


@dataclass
class _SourceRecords:
    """The records of a batch that match a source's ``where``, with the fields that all experiments share."""

    columns: Columns
    has_unit: Booleans
    progress: Columns
    time_rejects: list[RejectedRecord]
    unit_ids: UnitIdSample
    naive_time_count: int

    def filter_valid(
        self, is_selected: Booleans, batch: EventBatch, role: str
    ) -> tuple[Columns, list[RejectedRecord]]:
        """Return the selected records with a unit and a time, and the rejects of those with only a unit."""
        is_member = is_selected[self.columns["index"]]
        batch.skip_records(
            role, RejectionReason.MISSING_UNIT.value, self.columns["index"][is_member & ~self.has_unit]
        )
        is_valid = is_member & self.has_unit & (self.columns["time"] != NO_TIME)
        return filter_rows(self.columns, is_valid), [
            reject for reject in self.time_rejects if is_selected[reject.index]
        ]


class EventDecoder:
    """Decodes the sources named ``source_names``, which must share a format and an envelope.

    Each ``decode`` method returns one EventBatch for every pair of an experiment and one of these sources.
    The result for a record never depends on the other records. Pass ``settings`` to a file reader: its
    experiments name exactly the fields that these sources need.

    ``now`` bounds the event times of records that have no timestamp in the past, as in a file. With
    ``is_mixed``, the records come from one file that stands for several topics, so a source without
    ``where`` ignores the records that lack its ``unit`` field.
    """

    def __init__(
        self,
        settings: Settings,
        plans: Sequence[JoinPlan],
        source_names: Collection[str],
        *,
        now: int,
        is_mixed: bool = False,
    ) -> None:
        self._now, self._is_mixed = now, is_mixed
        self._targets = [
            (plan, index, source_plan)
            for plan in plans
            for index, source_plan in enumerate(plan.sources)
            if source_plan.source.name in source_names
        ]
        projections = {
            _get_condition_key(projection.where)
            + repr((projection.label_fields, projection.number_typed_fields)): projection
            for target in self._targets
            for projection in _create_projections(*target)
        }
        self.settings = settings.model_copy(
            update={"experiments": tuple(projections.values()), "input": self._targets[0][2].input}
        )
        self._condition_keys = [_get_condition_key(projection.where) for projection in projections.values()]
        self._selector = RecordSelector(self.settings)
        self._parser = Decoder(self.settings)
        self._missing_unit_hashes = {
            source.name: hash_unit_ids([None, *_PLACEHOLDER_IDS, *source.placeholder_units])
            for source in (source_plan.source for _, _, source_plan in self._targets)
        }
        self._extractors = {
            plan.experiment.name: RowExtractor(_project_exposures(plan))
            for plan, index, _ in self._targets
            if not index
        }
        self._binary_rules = {
            value_field: MemoizedParser(partial(parse_binary_outcome, outcome=value_field))
            for _, _, source_plan in self._targets
            for value_field in source_plan.value_fields
            if value_field.type == "binary"
        }

    def decode(self, values: Sequence[bytes | None], timestamps_ms: Integers, now: int) -> list[EventBatch]:
        """Decode Kafka record values. ``timestamps_ms`` are the records' timestamps, negative if absent.

        Raises RegistryUnavailableError as ``Decoder.decode`` does.
        """
        self._now = now
        record_times = np.where(timestamps_ms > 0, np.minimum(timestamps_ms, 2**52) * 1000, NO_TIME)
        return self.decode_json(*self._parser.convert_to_json(values), record_times)

    def decode_json(
        self,
        messages: Sequence[bytes | None],
        known: Mapping[int, RejectedRecord],
        record_times: Integers | None = None,
    ) -> list[EventBatch]:
        """Decode JSON messages. ``known`` gives a better reason for some of the messages that are None."""
        table, faults = self._parser.json_parser.parse_messages(messages)
        return self.decode_table(table, [known.get(fault.index, fault) for fault in faults], record_times)

    def decode_table(
        self, table: Table, faults: list[RejectedRecord], record_times: Integers | None = None
    ) -> list[EventBatch]:
        """Decode parsed records. ``faults`` lists the unparsable ones, which every source counts."""
        is_readable = np.ones(len(table), bool)
        is_readable[[fault.index for fault in faults]] = False
        if self.settings.input.envelope == "debezium":  # Debezium follows each delete with a tombstone.
            faults = [fault for fault in faults if fault.reason != RejectionReason.TOMBSTONE]
        matches = dict(
            zip(self._condition_keys, self._selector.select_records(table, is_readable), strict=True)
        )
        if record_times is None:
            record_times = np.full(len(table), NO_TIME)
        records_by_source: dict[tuple[str, str | None], _SourceRecords] = {}
        batches = []
        for plan, source_index, source_plan in self._targets:
            source = source_plan.source
            if (key := (source.name, source.time)) not in records_by_source:
                index = matches[_get_condition_key(source.where)].nonzero()[0]
                records_by_source[key] = self._read_source(source, table, index, record_times[index])
            records = records_by_source[key]
            batch = EventBatch(
                plan.experiment.name,
                source_index,
                len(table),
                records.progress,
                records.unit_ids,
                records.naive_time_count,
            )
            if source_index == 0:
                is_selected = matches[_get_condition_key(plan.experiment.where)]
                batch.reject_records(
                    EXPOSURES, sorted(faults + self._add_exposures(batch, plan, table, records, is_selected))
                )
            if source_plan.measures:
                batch.reject_records(
                    EVENTS, sorted(faults + self._add_events(batch, source_plan, table, records, matches))
                )
            batches.append(batch)
        return batches

    def _read_source(
        self, source: Source, table: Table, index: Integers, record_times: Integers
    ) -> _SourceRecords:
        selected = _take_records(table, index)
        units, has_unit, unit_ids = _read_units(source, selected, self._missing_unit_hashes[source.name])
        if self._is_mixed and not source.where and not units.all() and source.unit:
            is_member = units != 0
            return self._read_source(source, table, index[is_member], record_times[is_member])
        times, naive_time_count = record_times, 0
        if source.time:
            parsed = parse_times(selected.get_values(source.time))
            times, naive_time_count = parsed.times, int(parsed.is_naive.sum())
        # For a record with a past timestamp, validity does not depend on when the record is read.
        write_times = np.where(record_times == NO_TIME, self._now, np.minimum(record_times, self._now))
        has_time = (times >= MIN_EVENT_TIME) & (times <= write_times + MAX_CLOCK_SKEW)
        columns: Columns = {"index": index, "unit": units, "time": np.where(has_time, times, NO_TIME)}
        if source.id:
            columns["id"] = hash_unit_ids(selected.get_values(source.id))
        progress = {"index": index, "time": times, "progress_time": np.minimum(times, write_times)}
        rejects = _reject_times(source, table, index[has_unit & ~has_time], times[has_unit & ~has_time])
        return _SourceRecords(
            columns, has_unit, filter_rows(progress, has_time), rejects, unit_ids, naive_time_count
        )

    def _add_exposures(
        self, batch: EventBatch, plan: JoinPlan, table: Table, records: _SourceRecords, is_selected: Booleans
    ) -> list[RejectedRecord]:
        keys, rejects = records.filter_valid(is_selected, batch, EXPOSURES)
        keys.pop("id", None)
        if (is_early := keys["time"] < plan.start_time).any():
            batch.skip_records(EXPOSURES, Category.BEFORE_START.value, keys["index"][is_early])
            keys = take_rows(keys, ~is_early)
        if not len(keys["index"]):
            return rejects
        decoded = self._extractors[batch.experiment].extract_rows(_take_records(table, keys["index"]))
        rows = decoded.rows
        exposures = take_rows(keys, decoded.index)
        exposures |= {
            "arm": rows.treatment.astype(np.int8),
            "covariates": rows.covariates,
            "segments": rows.segments,
        }
        optional: dict[str, Any] = {
            "propensity": rows.propensity if plan.experiment.allocation_probabilities is None else None
        }
        if plan.is_reorder_only:
            optional |= {"outcomes": rows.outcomes, "is_filled": rows.is_filled, "row_units": rows.units}
        batch.tables[EXPOSURES] = exposures | {
            name: array for name, array in optional.items() if array is not None
        }
        batch.labels = rows.labels
        return rejects + [
            reject._replace(index=keys["index"].item(reject.index)) for reject in decoded.rejects
        ]

    def _add_events(
        self,
        batch: EventBatch,
        source_plan: SourcePlan,
        table: Table,
        records: _SourceRecords,
        matches: Mapping[str, Booleans],
    ) -> list[RejectedRecord]:
        masks = np.zeros(len(table), np.min_scalar_type(source_plan.measures[-1].bit))
        for measure in source_plan.measures:
            masks[matches[_get_condition_key(measure.where)]] |= measure.bit
        events, rejects = records.filter_valid(masks != 0, batch, EVENTS)
        if not len(index := events["index"]):
            return rejects
        selected = _take_records(table, index)
        events |= {"mask": masks[index], "values": np.empty((len(index), len(source_plan.value_fields)))}
        is_valid = np.ones(len(index), bool)
        for value_index, value_field in enumerate(source_plan.value_fields):
            bits = sum(measure.bit for measure in source_plan.measures if measure.value_index == value_index)
            # Adding 0.0 turns -0.0 into 0.0, so that equal values are interchangeable.
            values = np.where(events["mask"] & bits, self._read_values(selected, value_field) + 0.0, np.nan)
            is_unreadable = is_valid & (np.abs(values) > MAX_MAGNITUDE)
            rejects += _reject_values(value_field, table, index[is_unreadable])
            is_valid &= ~is_unreadable
            events["values"][:, value_index] = values
        batch.tables[EVENTS] = filter_rows(events, is_valid)
        return rejects

    def _read_values(self, table: Table, value_field: Outcome) -> Floats:
        if value_field.type == "binary":
            return table.parse_labels(value_field.field, self._binary_rules[value_field])
        return table.parse_numbers((value_field.field,)).ravel()


def _get_condition_key(where: Conditions) -> str:
    return repr(where)


def _project_exposures(plan: JoinPlan) -> Experiment:
    """Return the experiment that reads only the fields of ``plan``'s exposure records."""
    if plan.is_reorder_only:
        return plan.experiment
    return plan.experiment.model_copy(update={"numeric": plan.experiment.numeric_entries, "outcomes": ()})


def _create_projections(plan: JoinPlan, source_index: int, source_plan: SourcePlan) -> Iterable[Experiment]:
    """Yield experiments whose fields and ``where`` filters, together, are those that a source needs.

    The parser, the selector and the file readers take their fields and filters from experiments.
    """
    source = source_plan.source
    key_fields = tuple(name for name in (source.unit, source.time, source.id) if name)
    update = {
        **dict.fromkeys(("numeric", "segments"), ()),
        **dict.fromkeys(("unit", "propensity")),
        "treatment": key_fields[0],
        "categorical": key_fields,
        "outcomes": source_plan.value_fields,
    }
    for where in (source.where, *(measure.where for measure in source_plan.measures)):
        yield plan.experiment.model_copy(update=update | {"where": where})
    if source_index == 0:
        yield _project_exposures(plan)


def _take_records(table: Table, index: Integers) -> Table:
    return table if len(index) == len(table) else table.take(index)


def _read_units(
    source: Source, table: Table, missing_unit_hashes: Integers
) -> tuple[Integers, Booleans, UnitIdSample]:
    """Return each record's unit hash, whether it is not in ``missing_unit_hashes``, and a sample of ids."""
    if not source.unit:
        return np.zeros(len(table), np.uint64), np.ones(len(table), bool), UnitIdSample()
    ids = table.get_values(source.unit)
    units = hash_unit_ids(ids)
    has_unit = ~np.isin(units, missing_unit_hashes)
    if not has_unit.any():
        return units, has_unit, UnitIdSample()
    distinct_units, counts = np.unique(units[has_unit], return_counts=True)
    sample = UnitIdSample(error_messages.format_value(ids[int(has_unit.argmax())]))
    if counts.max() >= _MIN_FREQUENT_UNIT_EVENT_COUNT:
        position = int((units == distinct_units[counts.argmax()]).argmax())
        sample.frequent_id_counts[error_messages.format_value(ids[position])] = int(counts.max())
    return units, has_unit, sample


def _reject_times(source: Source, table: Table, index: Integers, times: Integers) -> list[RejectedRecord]:
    if not len(index):
        return []
    if source.time:
        values = table.take(index).get_values(source.time)
        subjects = [f"{source.time} is {error_messages.format_value(value)}, which" for value in values]
    else:
        subjects = ["the record's timestamp"] * len(index)
    causes = np.select(
        [times == NO_TIME, times < MIN_EVENT_TIME],
        ["is not an ISO 8601 time or an epoch number" if source.time else "is missing", "is before 1975"],
        "is more than a day after the record was written",
    )
    return [
        RejectedRecord(position, RejectionReason.BAD_TIME, f"{subject} {cause}")
        for position, subject, cause in zip(index.tolist(), subjects, causes.tolist(), strict=True)
    ]


def _reject_values(value_field: Outcome, table: Table, index: Integers) -> list[RejectedRecord]:
    if not len(index):
        return []
    is_binary = value_field.type == "binary"
    describe = (
        partial(error_messages.describe_expected_binary, outcome=value_field)
        if is_binary
        else error_messages.describe_expected_number
    )
    return [
        RejectedRecord(
            position,
            RejectionReason.BAD_OUTCOME,
            f"{value_field.field} is {error_messages.format_value(value)}, {describe(value)}",
        )
        for position, value in zip(
            index.tolist(), table.take(index).get_values(value_field.field), strict=True
        )
    ]
