"""Two consumer groups that share an output topic and an experiment name."""

import json

import pytest

from tests.support.kafka.topics import TopicClient
from tests.support.scenario import EXPERIMENT, Scenario
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

ROW_COUNT = 10_000
OPPOSITE_EXPERIMENT = EXPERIMENT.replace('"binary"', '"binary", better = "lower"')


def get_live_records(scenario):
    """Return what compaction would keep of the output topic, by key."""
    values = {message.key(): message.value() for message in scenario.topics.read(scenario.output_topic)}
    return {key: json.loads(value) for key, value in values.items() if value}


def run_group(scenario):
    """Run a worker until its group has published every row, and return the group's record."""

    def is_final(record):
        return (record["group"], record["n"]) == (scenario.group, ROW_COUNT)

    def find_final_record():
        records = get_live_records(scenario).values()
        return next(filter(is_final, records), None)

    scenario.send(ROW_COUNT)
    worker = scenario.start().wait_until_ready()
    record = wait_until(find_final_record, "the final record")
    assert worker.stop() == 0
    return record


def run_gate(scenario):
    result = run_olos("status", "-c", scenario.config_path, "--json", "--fail-on", "harm")
    record = json.loads(result.stdout)
    return result.returncode, record["group"], record["verdict"], record["estimate"]


@pytest.fixture
def staging(scenario, kafka_address, tmp_path_factory):
    with (
        TopicClient(kafka_address) as topics,
        Scenario(topics, tmp_path_factory.mktemp("staging")) as staging,
    ):
        staging.output_topic = scenario.output_topic
        topics.create(staging.input_topic, 2)
        staging.configure()
        yield staging


def test_each_group_keeps_and_reads_its_own_result_even_if_records_lack_a_group(scenario, staging):
    scenario.configure(OPPOSITE_EXPERIMENT)
    staging.generate_messages(1000)  # The groups get different rows at equal offsets.
    production_record, staging_record = run_group(scenario), run_group(staging)
    expected = [
        (3, scenario.group, "harm", production_record["estimate"]),
        (0, staging.group, "benefit", staging_record["estimate"]),
    ]
    live_records = get_live_records(scenario)
    assert len(live_records) == 2
    assert [run_gate(scenario), run_gate(staging)] == expected

    # Workers that do not publish a group leave one key, which holds the record of the last writer.
    del staging_record["group"]
    with scenario.create_producer() as producer:
        for key in live_records:
            producer.produce(scenario.output_topic, None, key)
        producer.produce(scenario.output_topic, json.dumps(staging_record), b"key without a group")
    assert [run_gate(scenario), run_gate(staging)] == expected
