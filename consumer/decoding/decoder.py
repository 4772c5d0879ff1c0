"""Decodes a batch of records for all experiments."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from consumer.config import Experiment, Settings
from consumer.config.input import RegistrySettings
from consumer.decoding.error_messages import format_value
from consumer.decoding.extractor import RowExtractor, find_configured_words
from consumer.decoding.json_parser import JsonParser
from consumer.decoding.observations import DecodedBatch, RejectedRecord, RejectionReason
from consumer.decoding.selection import RecordSelector
from consumer.decoding.table import Table
from consumer.decoding.timestamps import MIN_EVENT_TIME, NO_TIME, parse_times, to_microseconds
from consumer.errors import UsageError
from estimators.arrays import Booleans

if TYPE_CHECKING:
    from consumer.decoding.avro import AvroReader

_VALUES_PER_CHUNK = 25_000
_MIN_MESSAGES_PER_CHUNK = 200
# Experiments that differ only in these keys can share an extractor. Any other key, such as a new one,
# separates them. Extractors read `where` only through find_configured_words.
_NON_EXTRACTION_KEYS = {"name", "start", "minibatch_size", "alpha", "where", "monitoring", "learners"}


class Decoder:
    """Classifies every record as accepted, filtered or rejected, for each experiment in order.

    The result depends only on the record and the experiment, never on the other records in the batch,
    on earlier batches or on other experiments.
    """

    def __init__(self, settings: Settings) -> None:
        self._envelope, self._experiments = settings.input.envelope, settings.experiments
        self._selector = RecordSelector(settings)
        # Experiments with the same extraction settings share one extractor.
        indices_by_settings: dict[str, list[int]] = defaultdict(list)
        for experiment_index, experiment in enumerate(settings.experiments):
            keys = experiment.model_dump_json(exclude=_NON_EXTRACTION_KEYS)
            indices_by_settings[f"{keys} {find_configured_words(experiment)}"].append(experiment_index)
        self._groups = [
            (RowExtractor(settings.experiments[indices[0]]), indices)
            for indices in indices_by_settings.values()
        ]
        self._avro = _create_avro_reader(settings.input.registry) if settings.input.registry else None
        self.json_parser = JsonParser(settings)
        max_field_count = max(
            len(experiment.covariate_names) + len(experiment.label_fields)
            for experiment in settings.experiments
        )
        # Wide messages are decoded in small chunks, which fit the CPU cache. Each experiment adds a
        # fixed cost per chunk, so the chunk size grows with the number of experiments.
        base_chunk_size = max(_MIN_MESSAGES_PER_CHUNK, _VALUES_PER_CHUNK // max_field_count)
        self._chunk_size = base_chunk_size * len(settings.experiments)

    def decode(self, values: Sequence[bytes | None]) -> list[DecodedBatch]:
        """Return one decoded batch per experiment for the Kafka message ``values``.

        With Avro this may block on the Schema Registry. During an outage it raises
        ``RegistryUnavailableError`` without side effects: retry with the same values. It raises
        ``UsageError`` if the registry's settings or permissions are wrong.
        """
        return self.decode_json(*self.convert_to_json(values))

    def decode_json(
        self, messages: Sequence[bytes | None], conversion_errors: Mapping[int, RejectedRecord]
    ) -> list[DecodedBatch]:
        """Decode JSON ``messages``. ``conversion_errors`` has, by index, the reason why a message is None."""
        chunk_count = max(1, len(messages) // self._chunk_size)
        chunk_size = math.ceil(len(messages) / chunk_count) or 1
        starts = range(0, len(messages) or 1, chunk_size)
        chunk_results = []
        for start in starts:
            table, parse_errors = self.json_parser.parse_messages(messages[start : start + chunk_size])
            if conversion_errors:
                parse_errors = [
                    RejectedRecord(error.index, *conversion_errors.get(start + error.index, error)[1:])
                    for error in parse_errors
                ]
            chunk_results.append(self.decode_table(table, parse_errors))
        if len(chunk_results) == 1:
            return chunk_results[0]
        indices = np.split(np.arange(len(messages)), starts[1:])
        return [DecodedBatch.merge_batches(chunks, indices) for chunks in zip(*chunk_results, strict=True)]

    def convert_to_json(
        self, values: Sequence[bytes | None]
    ) -> tuple[Sequence[bytes | None], dict[int, RejectedRecord]]:
        """Return ``values`` as JSON messages, and the conversion errors by index."""
        return self._avro.convert_to_json(values) if self._avro else (values, {})

    def decode_table(self, table: Table, parse_errors: list[RejectedRecord]) -> list[DecodedBatch]:
        """Return one decoded batch per experiment. ``parse_errors`` lists the unparsable records."""
        is_parsed = np.ones(len(table), bool)
        is_parsed[[error.index for error in parse_errors]] = False
        if self._envelope == "debezium":  # Debezium sends a tombstone after each delete.
            parse_errors = [error for error in parse_errors if error.reason != RejectionReason.TOMBSTONE]
        selected = self._selector.select_records(table, is_parsed)
        time_rejects: list[list[RejectedRecord]] = [[] for _ in selected]
        for index, experiment in enumerate(self._experiments):
            if experiment.time:
                selected[index], time_rejects[index] = _select_by_time(experiment, table, selected[index])
        results = {}
        for extractor, experiment_indices in self._groups:
            masks = [selected[index] for index in experiment_indices]
            group_batch = _extract_selected(extractor, table, reduce(or_, masks))
            for index, mask in zip(experiment_indices, masks, strict=True):
                batch = group_batch if len(masks) == 1 else _filter_batch(group_batch, mask)
                rejects = sorted(parse_errors + time_rejects[index] + batch.rejects)
                results[index] = DecodedBatch(batch.rows, batch.index, rejects)
        return [results[index] for index in range(len(results))]


def _create_avro_reader(registry: RegistrySettings) -> AvroReader:
    try:
        from consumer.decoding.avro import AvroReader
    except ImportError:
        raise UsageError("reading Avro requires the avro extra: pip install 'olos[avro]'") from None
    return AvroReader(registry)


def _select_by_time(
    experiment: Experiment, table: Table, selected: Booleans
) -> tuple[Booleans, list[RejectedRecord]]:
    """Return the ``selected`` records whose ``time`` is not before ``start``, and reject invalid times."""
    values = table.get_values(experiment.time or "")
    times = parse_times(values).times
    is_valid = times >= MIN_EVENT_TIME
    start_time = to_microseconds(experiment.start) if isinstance(experiment.start, datetime) else NO_TIME
    rejects = [
        RejectedRecord(
            index,
            RejectionReason.BAD_TIME,
            f"{experiment.time} is {format_value(values[index])}, which is not "
            "an ISO 8601 time or an epoch number from 1975 on",
        )
        for index in (selected & ~is_valid).nonzero()[0].tolist()
    ]
    return selected & is_valid & (times >= start_time), rejects


def _extract_selected(extractor: RowExtractor, table: Table, selected: Booleans) -> DecodedBatch:
    """Extract the ``selected`` records. The result's indices refer to the whole ``table``."""
    indices = selected.nonzero()[0]
    if len(indices) == len(table):
        return extractor.extract_rows(table)
    extracted = extractor.extract_rows(table.take(indices))
    rejects = [RejectedRecord(indices.item(reject.index), *reject[1:]) for reject in extracted.rejects]
    return DecodedBatch(extracted.rows, indices[extracted.index], rejects)


def _filter_batch(decoded: DecodedBatch, selected: Booleans) -> DecodedBatch:
    """Return the rows and rejects of ``decoded`` whose records are ``selected``."""
    is_fully_accepted = len(decoded.index) == len(selected)
    row_indices = (selected if is_fully_accepted else selected[decoded.index]).nonzero()[0]
    rejects = [reject for reject in decoded.rejects if selected[reject.index]]
    return DecodedBatch(decoded.rows.take(row_indices), decoded.index[row_indices], rejects)
