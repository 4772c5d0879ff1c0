"""Transactions, retention, recreation, added partitions and start times on the input topic."""

import time
from datetime import UTC, datetime

import pytest
from confluent_kafka.admin import NewPartitions

from consumer.kafka.cluster import Cluster
from consumer.processing.estimation_task import EstimationTask
from consumer.state.checkpoint import Checkpoint
from tests.support.scenario import EXPERIMENT, get_metric_total
from tests.support.state_topic import create_input_identities
from tests.support.waiting import wait_until
from tests.support.workers import run_olos


def recreate_input(scenario, row_count):
    scenario.topics.delete(scenario.input_topic)
    scenario.topics.create(scenario.input_topic, 2)
    scenario.counted_messages.clear()
    scenario.send(row_count)


def build_config_with_start(unix_time):
    return f'{EXPERIMENT}start = "{datetime.fromtimestamp(unix_time, UTC).isoformat()}"\n'


def test_aborted_rows_are_not_counted_and_lag_reads_zero(scenario):
    producer = scenario.create_transactional_producer()
    for should_commit in (True, False, True, False):
        producer.begin_transaction()
        scenario.send(400, producer=producer, counted=should_commit)
        producer.commit_transaction() if should_commit else producer.abort_transaction()
    worker = scenario.start()
    scenario.assert_exact_results()
    end_offsets = {0: 804, 1: 804}
    wait_until(lambda: scenario.fetch_committed_offsets() == end_offsets, "commits to pass the last marker")
    wait_until(
        lambda: [sample.value for sample in worker.fetch_samples("olos_lag_messages")] == [0, 0], "no lag"
    )


def test_retention_passing_the_checkpoint_stops_the_worker_unless_on_gap_is_continue(scenario):
    scenario.send_and_process()
    scenario.send(200, counted=False)
    scenario.expire_input()
    error_line = scenario.expect_startup_failure()
    assert "offsets 500 to 599 of partition" in error_line
    assert 'on_gap = "continue"' in error_line
    scenario.configure(on_gap="continue")
    scenario.send_and_process()
    scenario.configure()
    (record,) = scenario.send_and_process()
    assert record["generation"] == 1
    assert "data_gap" in [problem["kind"] for problem in record["problems"]]


@pytest.mark.parametrize("row_count", [200, 3000], ids=["shorter", "longer"])
def test_a_recreated_input_stops_the_worker(scenario, row_count):
    scenario.send_and_process()
    recreate_input(scenario, row_count)
    assert f"{scenario.input_topic} was recreated" in scenario.expect_startup_failure()
    assert max(record["n"] for record in scenario.read_published_records()) == 1000


def test_an_input_recreated_under_a_running_worker_is_never_merged_and_a_reset_recovers(scenario):
    scenario.send(1000)
    worker = scenario.start()
    scenario.assert_exact_results()
    worker.freeze()
    recreate_input(scenario, 3000)
    worker.resume()
    assert worker.wait() == 1
    assert f"{scenario.input_topic} was recreated" in worker.log
    assert max(record["n"] for record in scenario.read_published_records()) == 1000
    assert run_olos("state", "reset", "handbook", "--yes", "-c", scenario.config_path).returncode == 0
    (record,) = scenario.send_and_process()
    assert (record["n"], record["generation"]) == (4000, 1)


def test_an_input_that_ends_before_the_checkpoint_stops_the_worker(scenario):
    scenario.topics.create(scenario.state_topic, 1, {"cleanup.policy": "compact"})
    settings = scenario.settings
    topic = Cluster(settings.kafka).describe_topic(scenario.input_topic)
    state = EstimationTask(settings.experiments[0], 0, offset=700)
    checkpoint = Checkpoint.from_task(state, create_input_identities(settings, topic.id)["handbook"])
    scenario.write_state((key.encode(), chunk) for key, chunk in checkpoint.chunks.items())
    scenario.send(1000)
    assert "has lost records below offset 700" in scenario.expect_startup_failure()


def test_added_partitions_are_merged(scenario):
    scenario.send(1000)
    worker = scenario.start()
    scenario.assert_exact_results()
    topic = scenario.input_topic
    scenario.topics.admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
    wait_until(lambda: len(scenario.topics.fetch_partition_ids(topic)) == 4, "the new partitions")
    scenario.send(2000)
    (record,) = scenario.assert_exact_results()
    assert record["offsets"] == {"0": 1000, "1": 1000, "2": 500, "3": 500}
    assert get_metric_total(worker, "olos_partitions_expected") == 4


def test_a_start_in_the_past_counts_from_the_first_record_at_that_time(scenario):
    start_time = int(time.time()) - 60
    scenario.configure(build_config_with_start(start_time))
    scenario.send(600, counted=False, timestamp=1000 * start_time - 1)
    scenario.send(600, timestamp=1000 * start_time)
    scenario.send(100, timestamp=1000 * start_time - 1)
    scenario.send_and_process()


def test_a_start_in_the_future_waits_for_its_first_record_across_a_restart(scenario):
    start_time = int(time.time()) + 600
    scenario.configure(build_config_with_start(start_time))
    scenario.send(200, counted=False)
    worker = scenario.start().wait_until_ready()
    scenario.send(200, counted=False)
    (record,) = scenario.wait_for_offsets(400).values()
    assert record["n"] == 0
    assert worker.stop() == 0
    scenario.send(200, counted=False)
    scenario.send(600, timestamp=1000 * start_time)
    scenario.send_and_process()
