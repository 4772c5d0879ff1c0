"""A worker restores the state, rebuilds it, or stops with the reason."""

import json

from consumer.state.keys import SHARED_PARTITION
from consumer.state.serialization import serialize_value
from tests.support.scenario import SLOW_FETCH_CONFIG, get_metric_total, wait_for_log
from tests.support.waiting import wait_until
from tests.support.workers import run_olos


def rewrite_first_chunks(scenario, transform):
    first_chunks = [
        chunk for chunk in scenario.read_checkpoint_chunks() if json.loads(chunk.key())["chunk"] == 0
    ]
    scenario.write_state((chunk.key(), transform(chunk.value())) for chunk in first_chunks)


def flip_bit(value):
    return value[:500] + bytes([value[500] ^ 1]) + value[501:]


def test_a_state_topic_that_ends_in_a_marker_or_an_open_transaction_is_restored(scenario):
    scenario.topics.create(scenario.state_topic, 2, {"cleanup.policy": "compact"})
    foreign_producer = scenario.create_transactional_producer()
    foreign_producer.begin_transaction()
    for partition in (0, 1):
        foreign_producer.produce(scenario.state_topic, b"not ours", b"\xff", partition)
    foreign_producer.flush()
    scenario.send_and_process()
    scenario.expire_input()
    scenario.send_and_process()
    scenario.expire_input()
    foreign_producer.commit_transaction()
    scenario.send_and_process()


def test_a_rebalance_in_the_middle_of_a_restore_loses_nothing(scenario):
    scenario.send(1000)
    first_worker = scenario.start()
    scenario.assert_exact_results()
    padding_producer = scenario.create_producer(**{"batch.num.messages": 1})

    def extend_restore(fetch_count):
        for _ in range(fetch_count):
            padding_producer.produce(scenario.state_topic, bytes(2000), "padding", 1)
        padding_producer.flush()

    def owns_both_partitions():
        extend_restore(3)  # Faster than the restore reads, so it outlasts any rebalance.
        return get_metric_total(second_worker, "olos_partitions_assigned") == 2

    extend_restore(40)
    scenario.configure(client=SLOW_FETCH_CONFIG)
    second_worker = scenario.start()
    wait_for_log(first_worker, "gave up")
    first_worker.process.terminate()
    wait_until(owns_both_partitions, "the second rebalance")
    assert first_worker.wait() == 0
    scenario.expire_input()
    scenario.send(1000)
    scenario.assert_exact_results()
    assert "took partitions [0, 1], restoring 2 states" in second_worker.log


def test_a_corrupt_checkpoint_is_rebuilt_from_the_input(scenario):
    scenario.send_and_process()
    rewrite_first_chunks(scenario, flip_bit)
    assert "damaged" in run_olos("state", "show", "-c", scenario.config_path).stdout
    scenario.send_and_process()
    assert "its checkpoint is damaged; rebuilding it" in scenario.workers[-1].log


def test_a_corrupt_checkpoint_stops_the_worker_once_the_input_has_expired(scenario):
    scenario.send_and_process()
    rewrite_first_chunks(scenario, flip_bit)
    scenario.expire_input()
    error_line = scenario.expect_startup_failure()
    assert "its checkpoint is damaged, and offsets 0 to 499 of partition 0 are no longer" in error_line


def test_a_checkpoint_of_a_newer_format_stops_the_worker_and_kept(scenario):
    scenario.send_and_process()
    rewrite_first_chunks(scenario, lambda value: value[:4] + (999).to_bytes(2) + value[6:])
    expected_keys = {chunk.key() for chunk in scenario.read_checkpoint_chunks()}
    assert "it has format 999" in scenario.expect_startup_failure()
    assert {chunk.key() for chunk in scenario.read_checkpoint_chunks()} == expected_keys


def test_an_intact_checkpoint_with_an_unknown_class_stops_the_worker_and_is_kept(scenario):
    scenario.send_and_process()
    key = json.loads(scenario.read_checkpoint_chunks()[0].key()) | {"offset": 501, "chunks": 1, "chunk": 0}
    scenario.write_state(
        [(json.dumps(key), serialize_value({"settings": {}, "state": {"$": "UserLearner"}}))]
    )
    expected_keys = {chunk.key() for chunk in scenario.read_checkpoint_chunks()}
    assert "UserLearner" in scenario.expect_startup_failure()
    assert {chunk.key() for chunk in scenario.read_checkpoint_chunks()} == expected_keys
    assert '"unreadable"' in run_olos("state", "show", "--json", "-c", scenario.config_path).stdout


def test_alarm_state_of_a_newer_format_stops_the_publisher_and_is_kept(scenario):
    def get_latest_alarm_record():
        records = scenario.topics.read(scenario.state_topic)
        return [record for record in records if json.loads(record.key())["kind"] == "alarms"][-1]

    scenario.send_and_process()
    record = get_latest_alarm_record()
    newer_value = record.value()[:4] + (999).to_bytes(2) + record.value()[6:]
    with scenario.create_producer() as producer:
        producer.produce(scenario.state_topic, newer_value, record.key(), SHARED_PARTITION)
    assert "the alarm state cannot be read" in scenario.expect_startup_failure()
    assert get_latest_alarm_record().value() == newer_value


def test_a_state_topic_that_is_not_compacted_stops_the_worker(scenario):
    scenario.topics.create(scenario.state_topic, 1, {"cleanup.policy": "compact,delete"})
    assert f"{scenario.state_topic} has cleanup.policy=compact,delete" in scenario.expect_startup_failure(
        exit_status=2
    )


def test_a_deleted_state_topic_stops_the_worker_and_is_rebuilt_at_a_higher_generation(scenario):
    scenario.send(1000)
    worker = scenario.start()
    wait_until(lambda: get_metric_total(worker, "olos_observations"), "an estimate")
    wait_until(lambda: scenario.fetch_committed_offsets() == {0: 500, 1: 500}, "commits")
    scenario.topics.delete(scenario.state_topic)
    assert worker.wait() == 1
    assert f"the state topic {scenario.state_topic} was deleted" in worker.log
    (record,) = scenario.send_and_process()
    assert "has lost its state" in scenario.workers[-1].log
    assert record["generation"] == 1


def test_a_deleted_state_topic_stops_the_worker_once_the_input_has_expired(scenario):
    scenario.send_and_process()
    scenario.topics.delete(scenario.state_topic)
    scenario.expire_input()
    for _ in range(2):  # The first attempt creates an empty state topic, which must not hide the loss.
        assert "has lost its state" in scenario.expect_startup_failure()
