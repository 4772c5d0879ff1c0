"""A cluster, or a Schema Registry, that is misconfigured, corrupt or unavailable."""

import json
import os

import pytest
from confluent_kafka.admin import NewTopic

from consumer.config.kafka import KafkaSettings
from consumer.errors import OlosError
from consumer.kafka.topics import check_cluster
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.topics import TopicClient
from tests.support.registry import record_schema, running_registry
from tests.support.scenario import EXPERIMENT, Scenario, get_metric_total, wait_for_log
from tests.support.state_topic import SETTINGS
from tests.support.waiting import wait_until

COVARIATE_TYPES = dict.fromkeys(("w0", "w1", "w2", "w3"), "double")


@pytest.fixture(scope="module")
def cluster():
    with Cluster(properties={"default.replication.factor": 2}) as cluster:
        yield cluster


@pytest.fixture
def single_broker(cluster):
    cluster.start()
    return cluster


def test_topics_are_created_with_the_default_replication_factor(scenario, single_broker):
    scenario.configure(bootstrap_servers=single_broker.get_bootstrap_servers())
    with pytest.raises(OlosError, match="replication factor of 2"):
        check_cluster(scenario.settings)


@pytest.fixture
def isolated_scenario(single_broker, tmp_path):
    with Scenario(TopicClient(single_broker.get_bootstrap_servers()), tmp_path) as scenario:
        topics = [scenario.input_topic, scenario.output_topic, scenario.dead_letter_topic]
        unreplicated = [NewTopic(topic, 1, 1) for topic in topics]
        unreplicated.append(NewTopic(scenario.state_topic, 1, 1, config={"cleanup.policy": "compact"}))
        for future in scenario.topics.admin.create_topics(unreplicated).values():
            future.result()
        wait_until(
            lambda: all(scenario.topics.fetch_partition_ids(topic.topic) for topic in unreplicated), "leaders"
        )
        scenario.configure(client={})
        yield scenario


def test_a_corrupt_batch_on_disk_stops_the_worker(isolated_scenario, single_broker):
    isolated_scenario.send(1000)
    (segment,) = single_broker.brokers[0].data_directory.glob(f"{isolated_scenario.input_topic}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(-20, os.SEEK_END)
        file.write(b"bad")
    assert "failed CRC32C check" in isolated_scenario.expect_startup_failure()


def test_a_worker_stays_healthy_in_an_outage_and_can_still_be_stopped(isolated_scenario, single_broker):
    worker = isolated_scenario.start()
    wait_until(lambda: get_metric_total(worker, "olos_last_checkpoint_timestamp_seconds"), "a checkpoint")
    single_broker.stop(crash=True)
    wait_for_log(worker, "brokers are down")
    assert worker.fetch_text("/healthz")
    assert worker.stop() == 0


def test_a_worker_with_an_empty_assignment_is_ready(scenario):
    workers = [scenario.start() for _ in range(3)]
    wait_until(
        lambda: (
            sorted(
                get_metric_total(worker.wait_until_ready(), "olos_partitions_assigned") for worker in workers
            )
            == [0, 1, 1]
        ),
        "one worker to be a standby",
    )


def test_a_registry_outage_is_retried_and_rejects_no_record(scenario, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with running_registry() as registry:
        encode_record = registry.register(record_schema("Row", a="int", y="double", **COVARIATE_TYPES))
        input_config = f'[input]\nformat = "avro"\nregistry.url = "{registry.url}"\n'
        scenario.configure(input_config + EXPERIMENT)
        scenario.send([encode_record(json.loads(row)) for row in scenario.generate_messages(1000)])
        registry.failure = 503
        wait_for_log(scenario.start(), "trying again")
        registry.failure = None
        scenario.assert_exact_results()
    assert not scenario.topics.read(scenario.dead_letter_topic)


def test_the_check_waits_for_the_first_coordinator_of_a_new_cluster():
    with Cluster() as new_cluster:
        settings = KafkaSettings(bootstrap_servers=new_cluster.get_bootstrap_servers())
        TopicClient(settings.bootstrap_servers).create(settings.input_topic)
        assert "group olos has not run yet" in check_cluster(SETTINGS.model_copy(update={"kafka": settings}))
