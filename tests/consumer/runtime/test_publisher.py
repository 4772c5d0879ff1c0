import json

import msgspec
import pytest

from consumer.errors import OlosError
from consumer.kafka.clients import MAX_BATCH_BYTES
from consumer.kafka.producer import TopicProducer
from consumer.reporting.drift import DriftState
from consumer.reporting.reporter import Reporter
from consumer.runtime.publisher import Publisher, encode_output_key
from consumer.runtime.publisher_state import PublisherState
from consumer.state.chunks import encode_chunks
from consumer.state.keys import AlarmsKey, PublishedKey, decode_key
from consumer.state.serialization import serialize_value
from tests.support import reports
from tests.support.state_topic import (
    EXPERIMENT,
    IDENTITIES,
    IDENTITY,
    SETTINGS,
    RecordingProducer,
    set_format_version,
)

NAME = EXPERIMENT.name
RECORD = reports.create_record(experiment=NAME, group="olos")
ALARMS_KEY = AlarmsKey(NAME, IDENTITY.fingerprint, 0)


class Replica:
    """One worker's publisher and publisher state."""

    def __init__(self):
        self.producer, self.reporter = RecordingProducer(), Reporter(SETTINGS)
        self.state = PublisherState(IDENTITIES, self.reporter)
        producers = TopicProducer(self.producer, "output"), TopicProducer(self.producer, "state")
        self._publisher = Publisher(*producers, self.state)

    def publish(self, *records, withheld=()):
        """Return the (key, value) pairs that a report of `records` adds to each topic."""
        self.producer.messages.clear()
        self._publisher.publish_report(reports.create_report(*records), set(withheld))
        self.producer.flush()
        writes = {"output": [], "state": []}
        for message in self.producer.messages:
            writes[message.topic()].append((message.key(), message.value()))
        return writes

    def apply(self, writes):
        for key, value in writes:
            self.state.add_chunk(decode_key(key), value, is_publisher=False)


@pytest.fixture
def replica():
    return Replica()


def test_the_output_key_is_the_record_key_and_the_group():
    expected = {"experiment": NAME, "outcome": "purchase", "arm": "offer", "segment": None, "group": "olos"}
    assert json.loads(encode_output_key(RECORD)) == expected


def test_a_key_without_a_group_is_tombstoned_once_and_before_its_replacement(replica):
    old_key = msgspec.json.encode(RECORD.key._asdict())
    replica.apply([(b'{"kind":"published","experiment":"handbook"}', serialize_value([old_key]))])
    estimate = encode_output_key(RECORD), RECORD.model_dump_json().encode()
    assert replica.publish(RECORD)["output"] == [(old_key, None), estimate]
    assert replica.publish(RECORD)["output"] == [estimate]


def test_a_withheld_experiment_is_neither_published_nor_tombstoned(replica):
    replica.publish(RECORD.model_copy(update={"segment": "plan=free"}))
    assert replica.publish(RECORD, withheld=[NAME])["output"] == []


def test_alarm_state_and_output_keys_above_one_megabyte_reach_the_successor(replica):
    replica.reporter.drift_states[NAME].first_generations = dict.fromkeys(range(200_000), 1)
    replica.state.output_keys[NAME] = {b"%1000d" % index for index in range(1200)}
    expected_keys = replica.state.output_keys[NAME] | {encode_output_key(RECORD)}
    writes = replica.publish(RECORD)["state"]
    assert sum(len(value) for _, value in writes) > 2_000_000
    assert max(len(key) + len(value) for key, value in writes) < MAX_BATCH_BYTES
    successor = Replica()
    successor.apply(writes)
    assert len(successor.reporter.drift_states[NAME].first_generations) == 200_000
    assert successor.state.output_keys[NAME] == expected_keys


def test_unchanged_state_is_not_written_again_by_the_publisher_or_its_successor(replica):
    successor = Replica()
    successor.apply(replica.publish(RECORD)["state"])
    assert replica.publish(RECORD)["state"] == successor.publish(RECORD)["state"] == []


def test_unchunked_alarm_state_is_read(replica):
    key = json.dumps({"kind": "alarms", "experiment": NAME, "fingerprint": IDENTITY.fingerprint}).encode()
    replica.apply([(key, serialize_value(DriftState(7).to_state(binary=True)))])
    assert replica.reporter.drift_states[NAME].revision == 7


@pytest.mark.parametrize(
    ("key", "chunk", "message"),
    [
        (
            ALARMS_KEY,
            set_format_version(serialize_value(None), 999),
            "alarm state cannot be read.*upgrade olos",
        ),
        (
            ALARMS_KEY,
            encode_chunks(serialize_value({"$": "NoSuchClass"}))[0],
            "alarm state cannot be read.*NoSuchClass",
        ),
        (
            PublishedKey(NAME, 0),
            set_format_version(serialize_value(None), 999),
            "published keys cannot be read",
        ),
    ],
    ids=["newer alarm state", "unknown class", "newer key list"],
)
def test_unreadable_state_stops_a_publisher_and_is_not_overwritten(replica, key, chunk, message):
    replica.apply([(key.encode(), chunk)])
    with pytest.raises(OlosError, match=message):
        replica.state.check_readable()
    assert key.encode() not in dict(replica.publish(RECORD)["state"])


def test_corrupt_alarm_state_is_replaced(replica):
    replica.apply([(ALARMS_KEY.encode(), serialize_value(None) + b"!")])
    replica.state.check_readable()
    assert ALARMS_KEY.encode() in dict(replica.publish(RECORD)["state"])
