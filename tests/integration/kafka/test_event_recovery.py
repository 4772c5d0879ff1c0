"""An event join gives the result of a replay across crashes, rebalances and changes to its topics."""

import json

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import NewPartitions

from tests.support.event_scenario import TASK_COUNT, build_experiment, generate_events, get_past_time
from tests.support.scenario import EXPERIMENT, get_metric_total, wait_for_log
from tests.support.service import PROTOCOLS
from tests.support.waiting import wait_until
from tests.support.workers import run_olos


def send_day(scenario, day_index, unit_count=2000):
    """Send the events of one day, and close their windows."""
    start_time = get_past_time(30 - 2 * day_index)
    scenario.send_history(*generate_events(unit_count, start_time, 86_400, first_unit=day_index * 10**6))
    scenario.close_history()


def process_first_day(scenario):
    send_day(scenario, 0)
    worker = scenario.start()
    scenario.assert_equals_replay()
    assert worker.stop() == 0


def list_segment_names(scenario):
    messages = {message.key(): message.value() for message in scenario.topics.read(scenario.state_topic)}
    return {json.loads(key)["name"] for key, value in messages.items() if value and b'"segment"' in key}


def test_two_workers_equal_a_replay_after_one_is_killed(event_scenario):
    scenario = event_scenario
    scenario.configure(client=PROTOCOLS["classic"])
    send_day(scenario, 0, 40_000)
    workers = [scenario.start(), scenario.start()]
    wait_until(
        lambda: all(get_metric_total(worker, "olos_partitions_assigned") for worker in workers), "a rebalance"
    )
    scenario.assert_equals_replay()
    assert wait_until(lambda: list_segment_names(scenario), "a checkpoint with segments")
    send_day(scenario, 1, 40_000)
    workers.sort(key=lambda worker: "took partitions" not in worker.log)
    workers[0].kill()
    scenario.assert_equals_replay()
    workers[1].kill()
    send_day(scenario, 2)
    wait_for_log(scenario.start(), f"restoring {TASK_COUNT} states")
    scenario.assert_equals_replay()
    assert "rebuilding" not in scenario.format_logs()
    assert scenario.input_topic not in scenario.topics.admin.list_topics().topics


def test_segments_are_deleted_when_their_rows_expire(event_scenario):
    scenario = event_scenario
    exposures, orders = generate_events(40_000, get_past_time(30), 600, max_delay_seconds=600)
    scenario.send_history(exposures, orders)
    scenario.start()
    scenario.wait_for_fresh_records(
        lambda records: all(record["n_pending"] == 40_000 for record in records.values()), "pending units"
    )
    open_names = wait_until(lambda: list_segment_names(scenario), "a checkpoint with segments")
    send_day(scenario, 1)
    scenario.assert_equals_replay()
    wait_until(lambda: open_names - list_segment_names(scenario), "a tombstone", timeout_seconds=30)


def test_row_and_event_experiments_share_a_worker_and_survive_additions_and_resets(event_scenario):
    scenario = event_scenario
    process_first_day(scenario)
    scenario.topics.create(scenario.input_topic, 2)
    scenario.send(1000)
    scenario.configure(build_experiment() + build_experiment("added", "30m") + "# rows\n" + EXPERIMENT)
    send_day(scenario, 1)
    worker = scenario.start()
    assert len(scenario.assert_equals_replay()) > 4
    records = scenario.wait_for_fresh_records(
        lambda records: any(key[0] == "handbook" and value["n"] == 1000 for key, value in records.items()),
        "rows",
    )
    assert {key[0] for key in records} == {"checkout", "added", "handbook"}
    lag_partitions = {sample.labels["partition"] for sample in worker.fetch_samples("olos_lag_messages")}
    assert {"0", f"{scenario.source_topics['orders']}-2"} <= lag_partitions
    assert worker.stop() == 0

    shown = run_olos("state", "show", "-c", scenario.config_path, "--json").stdout.splitlines()
    assert {(row["condition"], row["origin"]) for row in map(json.loads, shown)} == {("whole", "current")}
    assert len(shown) == 2 * TASK_COUNT + 2
    assert run_olos("state", "reset", "added", "-y", "-c", scenario.config_path).returncode == 0
    scenario.configure(build_experiment(window="45m") + build_experiment("added", "30m"))
    worker = scenario.start()
    scenario.assert_equals_replay()
    assert "its settings changed" in worker.log
    assert "frames are missing" not in scenario.format_logs()
    assert get_metric_total(worker, "olos_messages_total") == sum(map(len, scenario.events.values()))


def test_added_source_partitions_are_merged(event_scenario):
    scenario = event_scenario
    send_day(scenario, 0)
    worker, topic = scenario.start(), scenario.source_topics["orders"]
    scenario.assert_equals_replay()
    scenario.topics.admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
    wait_until(
        lambda: get_metric_total(worker, "olos_partitions_assigned") == 6 + TASK_COUNT, "an assignment"
    )
    send_day(scenario, 1)
    scenario.assert_equals_replay()


@pytest.mark.parametrize("fault", ["expired", "recreated"])
def test_a_lost_repartition_topic_is_filled_again_from_the_sources(event_scenario, fault):
    scenario = event_scenario
    scenario.configure(checkpoint_seconds=3600)
    process_first_day(scenario)
    send_day(scenario, 1)
    worker = scenario.start()
    scenario.assert_equals_replay()
    worker.kill()  # The second day is in the repartition topic, but in no checkpoint.
    if fault == "expired":
        scenario.expire_topic(scenario.repartition_topic)
    else:
        scenario.topics.delete(scenario.repartition_topic)
    send_day(scenario, 2)
    scenario.start()
    records = scenario.assert_equals_replay()
    assert not any(
        problem["kind"] == "data_gap" for record in records.values() for problem in record["problems"]
    )


def test_an_expired_source_is_a_gap_and_a_recreated_source_needs_a_reset(event_scenario):
    scenario, topic = event_scenario, event_scenario.source_topics["orders"]
    process_first_day(scenario)
    send_day(scenario, 1)
    scenario.expire_topic(topic)
    assert f"no longer in topic {topic}" in scenario.expect_startup_failure()
    scenario.configure(on_gap="continue")
    worker = scenario.start()
    scenario.wait_for_problem("data_gap")
    scenario.topics.delete(topic)
    scenario.topics.create(topic, 3)
    assert worker.wait() == 1
    assert "olos state reset checkout" in scenario.expect_startup_failure()


def test_too_many_units_stop_the_worker_with_the_remedy(event_scenario):
    scenario = event_scenario
    scenario.configure(build_experiment() + "[join]\nmax_units = 1000\n")
    send_day(scenario, 0)
    assert "raise join.max_units" in scenario.expect_startup_failure()
    scenario.configure()
    scenario.start()
    scenario.assert_equals_replay()


def test_offsets_wait_for_frames_that_the_broker_rejects(event_scenario):
    scenario = event_scenario
    scenario.topics.create(scenario.repartition_topic, TASK_COUNT, {"max.message.bytes": "2000"})
    send_day(scenario, 0)
    worker = scenario.start()
    wait_until(lambda: get_metric_total(worker, "olos_publish_failures_total") > 2, "failed deliveries")
    request = scenario.topics.admin.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(scenario.group)]
    )
    commits = request[scenario.group].result().topic_partitions
    assert {commit.offset for commit in commits if commit.topic in scenario.source_topics.values()} == {0}
    scenario.alter_topic_config(scenario.repartition_topic, {"max.message.bytes": 1_000_000})
    scenario.assert_equals_replay()
