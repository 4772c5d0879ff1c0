"""The state topic's records as commit ac37291 wrote them."""

import json
from collections import defaultdict

import pytest
from confluent_kafka import Message

from consumer.config import Settings
from consumer.processing.partition_summary import PartitionSummary
from consumer.reporting.drift import DriftState
from consumer.reporting.reporter import Reporter
from consumer.state.checkpoint import Checkpoint
from consumer.state.chunks import ChunkAssembler
from consumer.state.keys import decode_key
from consumer.state.restore import load_latest_checkpoint
from consumer.state.serialization import deserialize_value
from consumer.state.topic_index import StateTopicIndex
from tests.fixtures.state.loading import CHECKPOINT_NAMES, CLASS_NAMES, find_objects, load_fixture
from tests.fixtures.state.workload import TOPIC_ID
from tests.support.partition_states import consume_records
from tests.support.state_topic import create_input_identities

# Another CPU may round differently.
RELATIVE_TOLERANCE = 1e-6
# Their buffered rows are scored on opening, and now differently: they lack outcomes, or no model was stored.
RESCORED_CHECKPOINTS = {
    "checkpoint_initial_batch_given",
    "checkpoint_missing_outcomes_given",
    "checkpoint_missing_outcomes_learned",
}
# Later rows may be scored by a better estimator than the release's. This is in standard errors.
MAX_ESTIMATE_DIFFERENCE = 0.5


def load_settings(fixture):
    settings = Settings.model_validate(fixture["configuration"])
    return settings, create_input_identities(settings, TOPIC_ID)["stored"]


def restore_state(fixture):
    catalog = StateTopicIndex()
    catalog.add_records(Message(key=key, value=value) for key, value in fixture["records"])
    return load_latest_checkpoint(catalog.get_checkpoints()["stored", 0], load_settings(fixture)[1])


def create_estimates(settings, summaries, alarm_state=None, now=0):
    reporter = Reporter(settings, is_live=False)
    if alarm_state:
        reporter.drift_states["stored"] = alarm_state
    for summary in summaries:
        reporter.add_summary(summary, now)
    report = reporter.build_report(now, range(len(summaries)), detect_drift=False)
    return [record.model_dump(mode="json") for record in report.records]


def select_fields(estimates, *names):
    """Return the fields ``names`` of all ``estimates`` in one flat dictionary, as ``approx`` requires."""
    return {
        (record["outcome"], record["arm"], json.dumps(record["segment"]), name): record[name]
        for record in estimates
        for name in names
        if record[name] is not None
    }


def assert_same_estimates(actual, expected):
    assert select_fields(actual, "n", "n_scored", "offsets") == select_fields(
        expected, "n", "n_scored", "offsets"
    )
    assert select_fields(actual, "estimate", "std_error") == pytest.approx(
        select_fields(expected, "estimate", "std_error"), rel=RELATIVE_TOLERANCE
    )


def assert_close_estimates(actual, expected):
    assert select_fields(actual, "n", "offsets") == select_fields(expected, "n", "offsets")
    for record, released in zip(actual, expected, strict=True):
        raw_difference = released["unadjusted"]["estimate"]
        assert record["unadjusted"]["estimate"] == pytest.approx(raw_difference, rel=RELATIVE_TOLERANCE)
        tolerance = MAX_ESTIMATE_DIFFERENCE * released["std_error"]
        assert record["estimate"] == pytest.approx(released["estimate"], abs=tolerance)
        assert record["std_error"] == pytest.approx(released["std_error"], rel=0.15)


def load_shared_values(kind):
    """Return the key and the value of the fixture's records of ``kind`` on state topic partition 0."""
    records = load_fixture("shared_partition")["records"]
    return [(decode_key(key), value) for key, value in records if json.loads(key)["kind"] == kind]


def load_summary_states():
    assemblers = defaultdict(ChunkAssembler)
    values = [
        assemblers[key.partition].add_chunk(key.chunk, value) for key, value in load_shared_values("summary")
    ]
    return [deserialize_value(value) for value in values if value]


def test_fixtures_cover_every_class_of_format_1():
    library = load_fixture("library")
    states = [json.loads(entry["state"]) for entry in library["objects"].values()]
    states += [
        *load_summary_states(),
        *(deserialize_value(value) for _, value in load_shared_values("alarms")),
    ]
    for name in CHECKPOINT_NAMES:
        states.append(
            deserialize_value(b"".join(chunk for _, chunk in load_fixture(name)["records"]))["state"]
        )
    assert len(CLASS_NAMES) == 62
    assert set(CLASS_NAMES) - {stored["$"] for stored in find_objects(states)} == set()


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_checkpoint_opens_with_the_released_estimates(name):
    fixture = load_fixture(name)
    settings, identity = load_settings(fixture)
    assert identity.fingerprint == fixture["fingerprint"]
    state = restore_state(fixture)
    assert state.next_offset == fixture["offset"]
    actual, expected = create_estimates(settings, [state.get_summary()]), fixture["estimates"]
    if name in RESCORED_CHECKPOINTS:
        assert_close_estimates(actual, expected)
    else:
        assert_same_estimates(actual, expected)


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_checkpoint_resumes_from_its_offset(name):
    fixture = load_fixture(name)
    settings, identity = load_settings(fixture)
    # The state passes through a checkpoint of the current format, as it does at a worker's next restart.
    state = Checkpoint.from_task(restore_state(fixture), identity).load_task()
    state = consume_records(state, fixture["later_offset"] - fixture["offset"], settings)
    actual, expected = create_estimates(settings, [state.get_summary()]), fixture["later_estimates"]
    assert_close_estimates(actual, expected)


def test_summaries_and_alarm_state_give_the_released_report():
    fixture = load_fixture("shared_partition")
    settings, identity = load_settings(fixture)
    ((key, value),) = load_shared_values("alarms")
    assert key.fingerprint == identity.fingerprint
    summaries = [PartitionSummary.from_state(state) for state in load_summary_states()]
    estimates = create_estimates(
        settings, summaries, DriftState.from_state(deserialize_value(value)), fixture["time"]
    )
    assert_same_estimates(estimates, fixture["estimates"])

    def select_alarms(record):
        return [(alarm["id"], alarm["changed_offset"], alarm["raised_at"]) for alarm in record["drift"]]

    assert len(estimates[0]["drift"]) == 2
    assert list(map(select_alarms, estimates)) == list(map(select_alarms, fixture["estimates"]))


def test_published_keys_and_reset_marker_are_readable():
    ((_, published),), ((reset_key, marker),) = load_shared_values("published"), load_shared_values("reset")
    output_keys = [json.loads(key) for key in deserialize_value(published)]
    assert len(output_keys) == len(load_fixture("shared_partition")["estimates"])
    assert {key["experiment"] for key in output_keys} == {"stored"}
    assert (reset_key.experiment, reset_key.generation, deserialize_value(marker)) == ("other", 3, None)
