"""The invariants of a chaos run. Each check returns whether it passed, and a description of the result."""

from bisect import bisect_left
from itertools import islice

import numpy as np

from benchmarks.chaos.stream import PARTITION_COUNT, RecordFile, Workload
from consumer.config import load_settings
from consumer.decoding import Decoder
from consumer.processing.processor import RecordProcessor
from consumer.reporting.reporter import Reporter
from tests.support.service import Service, get_record_key, get_reproducible_fields

_BATCH_SIZE = 10_000


def check_exactly_once(service: Service, records: RecordFile):
    """Check that each published ``n`` equals the number of valid records below the record's offsets."""
    invalid_offsets = [[] for _ in range(PARTITION_COUNT)]
    for row in sorted(records.invalid_messages):
        invalid_offsets[row % PARTITION_COUNT].append(row // PARTITION_COUNT)

    def count_valid_records_below(offsets):
        return sum(
            end - bisect_left(invalid_offsets[int(partition)], end) for partition, end in offsets.items()
        )

    mismatches = [
        record
        for record in service.read_published_records()
        if record["n"] != count_valid_records_below(record["offsets"])
    ]
    (final_record,) = service.read_latest_records().values()
    valid_count = records.row_count - len(records.invalid_messages)
    return not mismatches and final_record[
        "n"
    ] == valid_count, f"n = {final_record['n']:,} of {valid_count:,}; wrong in {len(mismatches)} records"


def check_dead_letters(service: Service, records: Workload):
    """Check that the dead letters are exactly the invalid records. Duplicates are allowed."""
    dead_letters = service.topics.read(service.dead_letter_topic)
    actual, expected = set(map(_identify_record, dead_letters)), records.list_invalid_records(service)
    missing, unexpected = expected - actual, actual - expected
    counts = (
        f"{len(missing)} missing, {len(unexpected)} unexpected, {len(dead_letters) - len(actual)} repeated"
    )
    return not missing and not unexpected, f"{len(expected):,} bad records: {counts}"


def _identify_record(dead_letter):
    headers = dict(dead_letter.headers())
    line_index = int(headers["olos.offset"]) * PARTITION_COUNT + int(headers["olos.partition"])
    return headers["olos.topic"].decode(), line_index, dead_letter.value()


def check_final_result(service: Service, records: RecordFile):
    """Check that the final record equals the result of ``olos replay`` on the input file."""
    (final_record,) = service.read_latest_records().values()
    replayed = service.replay_file(records.path, PARTITION_COUNT)[get_record_key(final_record)]
    description = f"{final_record['estimate']!r} against {replayed['estimate']!r}"
    return get_reproducible_fields(final_record) == get_reproducible_fields(replayed), description


def check_published_records(service: Service, records: RecordFile):
    """Check that every published record equals a fault-free run that stops at the record's offsets."""
    settings, published = load_settings(service.config_path), service.read_published_records()
    stop_offsets = [
        {record["offsets"].get(str(partition), 0) for record in published}
        for partition in range(PARTITION_COUNT)
    ]
    summaries = [
        dict(_compute_summaries(settings, records, partition, stop_offsets[partition]))
        for partition in range(PARTITION_COUNT)
    ]
    mismatches = []
    for record in published:
        reporter = Reporter(settings, is_live=False)
        for partition, offset in record["offsets"].items():
            reporter.add_summary(summaries[int(partition)][offset], 0)
        (expected,) = reporter.build_report(0, range(PARTITION_COUNT), detect_drift=False).records
        if get_reproducible_fields(expected.model_dump(mode="json")) != get_reproducible_fields(record):
            mismatches.append(record["time"])
    return not mismatches, f"{len(published):,} records, {len(mismatches)} wrong {' '.join(mismatches[:3])}"


def _compute_summaries(settings, records: RecordFile, partition, stop_offsets):
    """Yield each of ``stop_offsets`` in ascending order, with the summary of ``partition`` there."""
    decoder, pipeline = Decoder(settings), RecordProcessor(settings)
    state = pipeline.open_task(settings.experiments[0].name, partition)
    messages = islice(records, partition, None, PARTITION_COUNT)
    for stop_offset in sorted(stop_offsets):
        while values := list(islice(messages, min(_BATCH_SIZE, stop_offset - state.next_offset))):
            offsets = state.next_offset + np.arange(len(values))
            pipeline.process_batch(decoder.decode(values), np.full(len(values), partition), offsets)
        yield stop_offset, state.get_summary()


ROW_CHECKS = {
    "No record is lost or counted twice": check_exactly_once,
    "Every bad record is a dead letter": check_dead_letters,
    "The result is that of `olos replay`": check_final_result,
    "Every published record is right for its offsets": check_published_records,
}
