import pytest
from confluent_kafka import Message
from msgspec.structs import replace

from consumer.errors import OlosError
from consumer.processing.estimation_task import EstimationTask
from consumer.state.checkpoint import Checkpoint, StateIdentity
from consumer.state.keys import ResetKey
from consumer.state.restore import load_latest_checkpoint
from consumer.state.serialization import serialize_value
from consumer.state.topic_index import StateTopicIndex
from tests.support.state_topic import EXPERIMENT, IDENTITY, TOPIC_ID, set_format_version


def create_checkpoint(offset, generation=0, identity=IDENTITY):
    """Return the (key, value) pairs of a checkpoint in three chunks."""
    state = EstimationTask(EXPERIMENT, 0, offset=offset, generation=generation)
    checkpoint = Checkpoint.from_task(state, identity)
    value = b"".join(checkpoint.chunks.values())
    parts = value[:20], value[20:40], value[40:]
    return [(replace(checkpoint.key, chunks=3, chunk=index), part) for index, part in enumerate(parts)]


def create_index(records):
    index = StateTopicIndex()
    index.add_records(Message(key=key.encode(), value=value) for key, value in records)
    return index


def restore_position(records):
    state = load_latest_checkpoint(
        create_index(records).get_checkpoints().get((EXPERIMENT.name, 0), []), IDENTITY
    )
    return state and state.position


def test_the_highest_offset_is_restored_and_not_the_last_written():
    assert restore_position(create_checkpoint(900) + create_checkpoint(300)) == (0, 900)


def test_a_higher_generation_outranks_a_higher_offset():
    assert restore_position(create_checkpoint(300, generation=1) + create_checkpoint(900)) == (1, 300)


@pytest.mark.parametrize("missing_index", range(3))
def test_a_checkpoint_with_a_missing_chunk_is_skipped(missing_index):
    incomplete = create_checkpoint(900)
    del incomplete[missing_index]
    assert restore_position(create_checkpoint(300) + incomplete) == (0, 300)


def test_chunks_of_two_writers_are_not_joined():
    assert restore_position(create_checkpoint(900)[:1] + create_checkpoint(900)[1:]) is None


def test_chunks_may_arrive_in_any_order():
    assert restore_position(reversed(create_checkpoint(900))) == (0, 900)


def test_tombstones_delete_a_checkpoint():
    records = create_checkpoint(900)
    assert restore_position(records + [(key, None) for key, _ in records]) is None


@pytest.mark.parametrize(
    "corrupt",
    [lambda value: value[:3], lambda value: value[:-1], lambda value: value[::-1], lambda value: value * 2],
)
def test_a_corrupt_checkpoint_is_skipped(corrupt):
    (key, value), *other_chunks = create_checkpoint(900)
    assert restore_position([*create_checkpoint(300), (key, corrupt(value)), *other_chunks]) == (0, 300)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (set_format_version(serialize_value(None), 999), "999.*Nothing was deleted; upgrade olos"),
        (
            serialize_value({"settings": {}, "state": {"$": "UserLearner"}}),
            "UserLearner.*Nothing was deleted",
        ),
        (serialize_value({"settings": {}}), "Nothing was deleted.*olos state reset handbook"),
        (serialize_value(None), "Nothing was deleted"),
    ],
    ids=["newer format", "unknown class", "missing field", "unknown layout"],
)
def test_an_intact_checkpoint_that_cannot_be_read_stops_the_restore(value, message):
    (key, _), *_ = create_checkpoint(900)
    with pytest.raises(OlosError, match=f"partition 0 at offset 900 cannot be read.*{message}"):
        restore_position([*create_checkpoint(300), (replace(key, chunks=1), value)])


def test_a_key_with_a_huge_chunk_count_is_skipped():
    (key, value), *_ = create_checkpoint(900)
    assert restore_position([*create_checkpoint(300), (replace(key, chunks=10**15), value)]) == (0, 300)


def test_a_reset_invalidates_a_later_write_by_a_zombie():
    assert restore_position([(ResetKey(EXPERIMENT.name, 1), b"."), *create_checkpoint(900)]) is None


def test_reverted_settings_get_a_generation_above_that_of_the_later_settings():
    later_identity = StateIdentity(
        IDENTITY.fingerprint_settings | {"minibatch_size": 50}, TOPIC_ID, IDENTITY.task_topic
    )
    records = create_checkpoint(300) + create_checkpoint(900, generation=1, identity=later_identity)
    assert restore_position(records) == (2, 300)


@pytest.mark.parametrize(("explains_commits", "expected"), [(True, set()), (False, {1})])
def test_a_commit_without_a_checkpoint_is_a_loss_unless_a_reset_explains_it(explains_commits, expected):
    index = create_index([(ResetKey("other", 1, explains_commits), b"."), *create_checkpoint(900)])
    assert index.find_lost_partitions([0, 1]) == expected
