"""Failures of the output topic, the dead-letter topic and the HTTP port."""

import os
import socket

from tests.support.ports import HOST
from tests.support.scenario import EXPERIMENT, get_metric_total, wait_for_log
from tests.support.waiting import wait_until

UNWRITABLE_CONFIG = {"max.message.bytes": 70}
WRITABLE_CONFIG = {"max.message.bytes": 1_000_000}


def read_dead_letters(scenario):
    return [
        (record.value(), dict(record.headers()))
        for record in scenario.topics.read(scenario.dead_letter_topic)
    ]


def test_an_unwritable_output_is_logged_while_processing_and_checkpoints_continue(scenario):
    scenario.topics.create(scenario.output_topic, 1, UNWRITABLE_CONFIG)
    scenario.send(1000)
    worker = scenario.start()
    wait_for_log(worker, f"an estimate was not published: topic {scenario.output_topic}")
    wait_until(lambda: scenario.fetch_committed_offsets() == {0: 500, 1: 500}, "commits")
    assert get_metric_total(worker, "olos_publish_failures_total") > 0
    scenario.alter_topic_config(scenario.output_topic, WRITABLE_CONFIG)
    scenario.assert_exact_results()


def test_nothing_is_read_or_checkpointed_past_a_dead_letter_that_cannot_be_stored(scenario):
    scenario.topics.create(scenario.dead_letter_topic, 1, UNWRITABLE_CONFIG)
    scenario.configure(f"{EXPERIMENT}monitoring.stale_seconds = 1.5")
    # On both partitions, since either may be read first.
    scenario.send([b"not JSON", b"not JSON", *scenario.generate_messages(998)])
    worker = scenario.start()
    wait_for_log(worker, "reading has paused until a dead letter is stored")
    scenario.send(1000)
    failure_count = get_metric_total(worker, "olos_checkpoint_failures_total")
    wait_until(
        lambda: get_metric_total(worker, "olos_checkpoint_failures_total") > failure_count + 2,
        "failed checkpoints",
    )
    assert get_metric_total(worker, "olos_messages_total") <= 1000
    scenario.wait_for_records(
        lambda record: "incomplete" in [problem["kind"] for problem in record["problems"]], "staleness"
    )
    assert not any(scenario.fetch_committed_offsets().values())
    scenario.alter_topic_config(scenario.dead_letter_topic, WRITABLE_CONFIG)
    scenario.assert_exact_results()
    assert [value for value, _ in read_dead_letters(scenario)] == [b"not JSON"] * 2


def test_a_dead_letter_that_is_too_large_keeps_its_origin(scenario):
    scenario.topics.create(scenario.dead_letter_topic, 1, {"max.message.bytes": 100_000})
    scenario.alter_topic_config(scenario.input_topic, {"max.message.bytes": 3_000_000})
    too_large_for_the_topic, too_large_for_the_client = os.urandom(200_000), os.urandom(1_500_000)
    values = [too_large_for_the_topic, too_large_for_the_client, b"small"]
    scenario.send(values, producer=scenario.create_producer(**{"message.max.bytes": 3_000_000}))
    scenario.send_and_process()
    assert {
        (headers["olos.partition"], headers["olos.offset"], headers.get("olos.omitted"), value)
        for value, headers in read_dead_letters(scenario)
    } == {(b"0", b"0", b"200000", None), (b"1", b"0", b"1500000", None), (b"0", b"1", None, b"small")}


def test_a_port_in_use_gives_a_one_line_error_before_any_topic_is_created(scenario):
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        worker = scenario.start(OLOS_HTTP__PORT=str(port))
        assert worker.wait() == 1
    (line,) = worker.log.splitlines()
    assert f"cannot listen on {HOST}:{port}" in line
    assert not scenario.topics.fetch_partition_ids(scenario.state_topic)
