"""Experiments are added, changed, removed and reset while the others continue."""

import json
from operator import itemgetter

from consumer.state.keys import SHARED_PARTITION, PublishedKey
from tests.support import handbook
from tests.support.scenario import EXPERIMENT, SLOW_FETCH_CONFIG, get_exact_fields, wait_for_log
from tests.support.service import get_record_key
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

OTHER_EXPERIMENT = handbook.build_experiment_config(covariate_count=3, name="other")
CHANGED_EXPERIMENT = f"{EXPERIMENT}minibatch_size = 50\n"


def get_generations(records):
    return {record["experiment"]: record["generation"] for record in records}


def test_a_changed_experiment_is_rebuilt_beside_its_old_state_and_others_are_unaffected(scenario):
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    scenario.send_and_process()
    scenario.configure(CHANGED_EXPERIMENT + OTHER_EXPERIMENT)
    assert get_generations(scenario.send_and_process()) == {"handbook": 1, "other": 0}
    assert "minibatch_size was 100 and is now 50" in scenario.workers[-1].log
    assert "restoring 2 states" in scenario.workers[-1].log
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    assert get_generations(scenario.send_and_process()) == {"handbook": 2, "other": 0}
    assert "restoring 4 states" in scenario.workers[-1].log


def test_once_the_input_has_expired_a_threshold_may_change_but_not_the_fingerprint(scenario):
    scenario.send_and_process()
    scenario.expire_input()
    scenario.configure(CHANGED_EXPERIMENT)
    assert "its settings changed (minibatch_size was 100 and is now 50)" in scenario.expect_startup_failure()
    changed_thresholds = EXPERIMENT.replace('"binary"', '"binary", margin = 0.01, better = "lower"')
    scenario.configure(f"{changed_thresholds}alpha = 0.01\nmonitoring = {{ max_rejected_share = 0.5 }}\n")
    assert get_generations(scenario.send_and_process()) == {"handbook": 0}


def test_workers_with_different_settings_are_never_merged(scenario):
    scenario.send(1000)
    old_worker = scenario.start()
    scenario.assert_exact_results()
    expected_results = list(scenario.compute_expected_results().values())
    scenario.configure(CHANGED_EXPERIMENT)
    new_worker = scenario.start().wait_until_ready()
    wait_for_log(old_worker, "is not merged, because its worker has other settings")
    wait_for_log(new_worker, "minibatch_size was 100 and is now 50")
    assert old_worker.stop() == 0
    scenario.wait_for_records(
        lambda record: (record["generation"], record["n"]) == (1, 1000), "the new settings"
    )
    scenario.assert_exact_results()
    expected_results += scenario.compute_expected_results().values()
    assert {
        get_exact_fields(record) for record in scenario.read_published_records() if record["n"] == 1000
    } == set(expected_results)


def test_an_added_experiment_backfills_without_delaying_the_other(scenario):
    # The backfill then takes eight seconds of fetches, and the other needs only one of them.
    scenario.send(4000, producer=scenario.create_producer(**{"batch.num.messages": 25}))
    scenario.send_and_process(0)
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT, client=SLOW_FETCH_CONFIG)
    scenario.send(200)
    scenario.start()
    scenario.assert_exact_results()
    row_counts = {}
    for record in scenario.read_published_records():
        row_counts.setdefault(record["time"], {})[record["experiment"]] = record["n"]
    assert any(report["handbook"] == 4200 and report["other"] < 4000 for report in row_counts.values())
    scenario.send(500)
    scenario.assert_exact_results()


def test_a_removed_experiment_is_tombstoned_but_keeps_its_state(scenario):
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    scenario.send_and_process()
    scenario.expire_input()
    scenario.configure(OTHER_EXPERIMENT)
    assert get_generations(scenario.send_and_process()) == {"other": 0}
    lines = run_olos("state", "show", "--json", "-c", scenario.config_path).stdout.splitlines()
    columns = itemgetter("experiment", "offset", "condition", "origin")
    checkpoints = {columns(json.loads(line)) for line in lines}
    assert checkpoints == {("handbook", 500, "whole", "retired"), ("other", 1000, "whole", "current")}


def test_a_reset_needs_an_empty_group_and_confirmation_and_affects_one_experiment(scenario):
    def run_reset(answer):
        return run_olos("state", "reset", "handbook", "-c", scenario.config_path, input=answer)

    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    scenario.send(1000)
    worker = scenario.start()
    scenario.assert_exact_results()
    result = run_reset("y\n")
    assert (result.returncode, "still has workers" in result.stderr) == (1, True)
    assert worker.stop() == 0
    scenario.expire_input()
    assert run_reset("n\n").returncode == 1
    assert len(scenario.read_latest_records()) == 2
    assert run_reset("y\n").returncode == 0
    assert [key[0] for key in scenario.read_latest_records()] == ["other"]
    scenario.send(600)
    scenario.start()
    wait_until(lambda: len(scenario.read_latest_records()) == 2, "both experiments")
    records = scenario.wait_for_offsets(1600).values()
    assert {get_record_key(record)[0]: (record["n"], record["generation"]) for record in records} == {
        "handbook": (600, 1),
        "other": (1600, 0),
    }


def test_a_corrupt_list_of_output_keys_does_not_stop_a_reset(scenario):
    scenario.send_and_process()
    with scenario.create_producer() as producer:
        producer.produce(
            scenario.state_topic, b"corrupt", PublishedKey("handbook", 0).encode(), SHARED_PARTITION
        )
    result = run_olos("state", "reset", "handbook", "--yes", "-c", scenario.config_path)
    assert (result.returncode, "its estimates stay" in result.stderr) == (0, True)
    assert scenario.read_checkpoint_chunks() == []


def test_an_experiment_can_be_added_on_a_trimmed_input_after_the_only_one_was_reset(scenario):
    scenario.send_and_process()
    scenario.expire_input()
    assert run_olos("state", "reset", "handbook", "--yes", "-c", scenario.config_path).returncode == 0
    scenario.counted_messages.clear()
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    assert get_generations(scenario.send_and_process(600)) == {"handbook": 1, "other": 0}


def test_a_reset_of_one_experiment_does_not_hide_that_another_lost_its_state(scenario):
    scenario.configure(EXPERIMENT + OTHER_EXPERIMENT)
    scenario.send_and_process()
    scenario.expire_input()
    scenario.topics.delete(scenario.state_topic)
    assert run_olos("state", "reset", "handbook", "--yes", "-c", scenario.config_path).returncode == 0
    assert (
        f"experiment other: topic {scenario.state_topic} has lost its state"
        in scenario.expect_startup_failure()
    )
