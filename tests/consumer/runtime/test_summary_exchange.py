from dataclasses import replace

import pytest

from consumer.kafka.producer import TopicProducer
from consumer.processing.estimation_task import EstimationTask
from consumer.reporting.reporter import Reporter
from consumer.runtime import summary_exchange
from consumer.runtime.summary_exchange import SummarySender, SummaryStore
from consumer.state.chunks import encode_chunks
from consumer.state.keys import SummaryKey, decode_key
from consumer.state.serialization import serialize_value
from tests.support.state_topic import (
    EXPERIMENT,
    IDENTITIES,
    IDENTITY,
    SETTINGS,
    RecordingProducer,
    set_format_version,
)

KEY = SummaryKey(EXPERIMENT.name, 0, IDENTITY.fingerprint)
TASK_COUNT = 12


def create_summary(**options):
    return EstimationTask(EXPERIMENT, 0, **options).get_summary()


def create_chunk(**options):
    (chunk,) = encode_chunks(serialize_value(create_summary(**options).to_state(binary=True)))
    return chunk


def is_incomplete(reporter):
    (record,) = reporter.build_report(0, [0]).records
    return "incomplete" in [problem.kind for problem in record.problems]


@pytest.fixture
def reporter():
    return Reporter(SETTINGS)


@pytest.fixture
def store(reporter):
    return SummaryStore(IDENTITIES, reporter)


@pytest.mark.parametrize(("generation", "merged_count"), [(1, 0), (2, 1), (3, 1)])
def test_a_summary_from_before_a_reset_is_not_merged(store, reporter, generation, merged_count):
    store.reset_generations = {EXPERIMENT.name: 2}
    store.add_chunk(KEY, create_chunk(generation=generation), 0, is_live=True)
    assert reporter.build_report(0, [0]).experiments[0].partitions_merged == merged_count


@pytest.mark.parametrize(
    ("key", "chunk"),
    [
        (KEY, set_format_version(create_chunk(), 999)),
        (KEY, create_chunk()[:-1]),
        (KEY, encode_chunks(serialize_value({"$": "NoSuchClass"}))[0]),
        (KEY, serialize_value(None)),
        (SummaryKey(EXPERIMENT.name, 0, "another fingerprint"), create_chunk()),
    ],
    ids=["newer format", "corrupt", "unknown class", "unknown layout", "other settings"],
)
def test_the_report_is_incomplete_while_the_latest_summary_cannot_be_merged(store, reporter, key, chunk):
    store.add_chunk(KEY, create_chunk(), 0, is_live=True)
    assert not is_incomplete(reporter)
    store.add_chunk(key, chunk, 0, is_live=True)
    assert is_incomplete(reporter)
    store.add_chunk(KEY, create_chunk(), 0, is_live=True)
    assert not is_incomplete(reporter)


def test_the_topic_supplies_a_summary_only_while_its_task_is_not_local(store, reporter):
    store.add_local_summary(create_summary(offset=5), 0)
    store.add_chunk(KEY, create_chunk(offset=9), 0, is_live=True)
    assert reporter.build_report(0, [0]).records[0].offsets == {"0": 5}
    store.remove_local_tasks([(EXPERIMENT.name, 0)])
    store.add_chunk(KEY, create_chunk(offset=9), 0, is_live=True)
    assert reporter.build_report(0, [0]).records[0].offsets == {"0": 9}


@pytest.fixture
def producer():
    return RecordingProducer()


@pytest.fixture
def sender(producer, monkeypatch):
    """A sender whose producer is full with one summary in flight."""
    monkeypatch.setattr("consumer.kafka.producer._MAX_IN_FLIGHT_BYTES", 1)
    return SummarySender(TopicProducer(producer, "state"), IDENTITIES)


def enqueue_all_tasks(sender):
    summary = create_summary()
    for partition in range(TASK_COUNT):
        sender.enqueue(replace(summary, partition=partition))


def get_sent_partitions(producer):
    return [decode_key(message.key()).partition for message in producer.messages]


def test_a_full_producer_serves_every_task_in_turn_with_bounded_memory(sender, producer):
    for _ in range(2 * TASK_COUNT):
        enqueue_all_tasks(sender)
        sender.send_pending()
        assert len(producer.in_flight) == 1
        producer.flush()
    assert get_sent_partitions(producer) == 2 * list(range(TASK_COUNT))


def test_a_flush_sends_each_queued_summary_once_unless_its_task_was_removed(sender, producer):
    enqueue_all_tasks(sender)
    enqueue_all_tasks(sender)
    sender.remove_tasks([(EXPERIMENT.name, 0)])
    sender.flush(60)
    producer.flush()
    assert get_sent_partitions(producer) == list(range(1, TASK_COUNT))


def test_delayed_summaries_are_logged(sender, monkeypatch, caplog):
    monkeypatch.setattr(summary_exchange, "_DELAY_WARNING_SECONDS", 0)
    enqueue_all_tasks(sender)
    sender.send_pending()
    assert f"topic state is too slow: {TASK_COUNT - 1} summaries are delayed" in caplog.text
