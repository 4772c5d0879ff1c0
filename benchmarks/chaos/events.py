"""The raw events of a chaos run, and their invariants."""

import json
import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.chaos.checks import check_dead_letters
from benchmarks.chaos.stream import INVALID_FRACTION, PARTITION_COUNT, SYNTAX_CORRUPTIONS, Workload
from benchmarks.events import GRACE_MS, WINDOW_MS, EventStream
from tests.support.service import Service, get_reproducible_fields, index_by_key
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

SOURCE_NAMES = ("exposures", "orders")
TASK_COUNT = 6
_DURATION_MS = 5 * WINDOW_MS
# A lower bound, so that a stream has at least the requested number of events.
_MIN_EVENTS_PER_UNIT = 2.5


@dataclass(frozen=True)
class EventFiles(Workload):
    """A JSON Lines file for each source. Line i of a file belongs in partition i mod 12 of its topic.

    Attributes:
        source_indices: For each record in sending order, its source's index in SOURCE_NAMES.
        latest_times_ms: For each record in sending order, the latest event time up to that record.
        invalid_messages: The corrupted records by source name and line. Each is a copy of a valid record.
    """

    directory: Path
    row_count: int
    stream: EventStream
    source_indices: np.ndarray
    latest_times_ms: np.ndarray
    invalid_messages: dict[tuple[str, int], bytes]

    # Event time runs hundreds of times as fast as the clock, so one partition's retries would be late events.
    requires_ordered_bursts = True

    @classmethod
    def write(cls, directory, event_count, seed) -> EventFiles:
        """Write about ``event_count`` events, and corrupted copies of ``INVALID_FRACTION`` of them."""
        stream = EventStream(int(event_count / _MIN_EVENTS_PER_UNIT), _DURATION_MS, seed=seed)
        rng, line_counts = random.Random(seed), Counter()
        source_indices, times, invalid_messages = [], [], {}
        with ExitStack() as resources:
            files = [
                resources.enter_context((directory / f"{name}.jsonl").open("wb")) for name in SOURCE_NAMES
            ]
            for source_index, time_ms, message in _generate_events(stream):
                name, messages = SOURCE_NAMES[source_index], [message]
                if rng.random() < INVALID_FRACTION:
                    messages.append(rng.choice(SYNTAX_CORRUPTIONS)(message))
                    invalid_messages[name, line_counts[name] + 1] = messages[1]
                files[source_index].write(b"\n".join([*messages, b""]))
                line_counts[name] += len(messages)
                source_indices += [source_index] * len(messages)
                times += [time_ms] * len(messages)
        latest_times_ms = np.maximum.accumulate(times)
        return cls(directory, len(times), stream, np.int8(source_indices), latest_times_ms, invalid_messages)

    @cached_property
    def final_watermark_ms(self):
        return int(self.latest_times_ms[-1]) - GRACE_MS

    def get_path(self, source_name):
        return self.directory / f"{source_name}.jsonl"

    def list_topics(self, service: Service):
        return [service.topics.build_topic_name(name) for name in SOURCE_NAMES]

    def configure_service(self, service: Service, client):
        experiments = self.stream.build_config(*self.list_topics(service))
        service.configure(experiments, client=client, repartition_partitions=TASK_COUNT)

    def iterate_records(self, service: Service):
        topics = self.list_topics(service)
        with ExitStack() as resources:
            lines = [
                enumerate(resources.enter_context(self.get_path(name).open("rb"))) for name in SOURCE_NAMES
            ]
            for source_index in self.source_indices.tolist():
                line_index, line = next(lines[source_index])
                yield topics[source_index], line_index % PARTITION_COUNT, line[:-1]

    def list_invalid_records(self, service: Service):
        return {
            (service.topics.build_topic_name(name), line_index, message)
            for (name, line_index), message in self.invalid_messages.items()
        }

    def is_past_row(self, record, row):
        return _get_watermark_ms(record) + GRACE_MS > self.latest_times_ms[min(row, self.row_count - 1)]

    def wait_for_final_records(self, service: Service, timeout_seconds):
        service.wait_for_records(
            lambda record: _get_watermark_ms(record) == self.final_watermark_ms,
            "the final watermark",
            timeout_seconds=timeout_seconds,
        )


def _generate_events(stream: EventStream):
    """Yield the source index, the event time and the message of each event, in sending order."""
    for batch in stream.generate_batches():
        messages = batch.encode_exposures() + batch.encode_orders()
        times, send_times = (
            np.concatenate([table[name] for table in batch]) for name in ("time", "send_time")
        )
        exposure_count = len(batch.exposures["time"])
        for index in np.argsort(send_times, kind="stable").tolist():
            yield int(index >= exposure_count), times.item(index), messages[index]


def _get_watermark_ms(record):
    event_time = record["event_time"]
    return round(datetime.fromisoformat(event_time).timestamp() * 1000) if event_time else 0


def check_units(service: Service, events: EventFiles):
    """Check the final numbers of scored and pending units against the generator's."""
    scored_count = events.stream.count_closed_units(events.final_watermark_ms)
    expected = scored_count, events.stream.unit_count - scored_count
    actual = {(record["n"], record["n_pending"]) for record in service.read_latest_records().values()}
    return actual == {expected}, f"scored and pending: {', '.join(map(str, actual))} of {expected}"


def check_event_counts(service: Service, events: EventFiles):
    """Check that a new worker, which restores the final state, has counted each line of the files once."""
    expected = {}
    for name in SOURCE_NAMES:
        with events.get_path(name).open("rb") as file:
            expected[name] = sum(1 for _ in file)
    worker = service.start().wait_until_ready()
    samples = wait_until(lambda: worker.fetch_samples("olos_join_records"), "the counts of the join")
    assert worker.stop() == 0, worker.log
    actual = Counter()
    for sample in samples:
        actual[sample.labels["source"]] += int(sample.value)
    late_count = sum(sample.value for sample in samples if sample.labels["category"] == "late")
    counts = ", ".join(f"{actual[name]:,} of {expected[name]:,} {name}" for name in SOURCE_NAMES)
    return actual == expected and not late_count, f"{counts}; {late_count:,.0f} late"


def check_final_result(service: Service, events: EventFiles):
    """Check that the final records, and so their watermark, equal those of ``olos replay`` on the files."""
    sources = [f"--source={name}={events.get_path(name)}" for name in SOURCE_NAMES]
    process = run_olos("replay", *sources, "-c", service.config_path, "--partitions", TASK_COUNT, "--json")
    assert process.returncode == 0, process.stderr
    published, replayed = (
        # The position of a published record refers to the repartition topic, which a replay does not have.
        {key: get_reproducible_fields(record) | {"offsets": None} for key, record in records.items()}
        for records in (
            service.read_latest_records(),
            index_by_key(map(json.loads, process.stdout.splitlines())),
        )
    )
    return published == replayed, "; ".join(
        f"{record['estimate']!r} against {replayed[key]['estimate']!r}" for key, record in published.items()
    )


EVENT_CHECKS = {
    "No unit is lost or scored twice": check_units,
    "No event is lost, late or counted twice": check_event_counts,
    "Every bad record is a dead letter": check_dead_letters,
    "The result is that of `olos replay`": check_final_result,
}
