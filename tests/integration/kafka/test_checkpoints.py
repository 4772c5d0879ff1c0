"""A checkpoint is stored atomically, and the latest is never lost."""

import json

from consumer.kafka.cluster import Cluster
from consumer.kafka.producer import TopicProducer
from consumer.kafka.topics import prepare_topics
from consumer.kafka.topology import Topology
from consumer.state.checkpoint import create_state_identities
from consumer.state.checkpoint_writer import CheckpointWriter
from consumer.state.topic_index import StateTopicIndex
from consumer.state.topic_monitor import TopicMonitor
from tests.support import handbook
from tests.support.scenario import get_metric_total, wait_for_log
from tests.support.waiting import wait_until

EAGER_COMPACTION_CONFIG = {"segment.ms": 100, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
WIDE_EXPERIMENT = """
[[experiments]]
name = "wide"
treatment = "a"
control = 0
arms = [1]
numeric = [{ field = "w", size = 2000 }]
outcomes = [
  { field = "y", type = "binary" },
  { field = "z", type = "binary" },
  { field = "spend", type = "continuous" },
]
"""


def suspend_zombie(scenario):
    """Restore as a worker does. Return a function that resumes it, to checkpoint at a stale offset."""
    cluster, index = Cluster(scenario.settings.kafka), StateTopicIndex()
    topics = prepare_topics(cluster, Topology(scenario.settings))
    monitor = TopicMonitor(cluster, topics.values())
    producer = TopicProducer(cluster.clients.create_producer(), scenario.state_topic)
    identities = create_state_identities(scenario.settings, topics)
    writer = CheckpointWriter(producer, monitor, identities, lambda _: True, lambda *_: None)
    index.add_records(scenario.topics.read(scenario.state_topic))
    tasks = [checkpoints[0].load_task() for checkpoints in index.get_checkpoints().values()]
    writer.add_restored_tasks(scenario.input_topic, tasks, index)

    def resume_zombie():
        for task in tasks:
            task.advance_to(task.next_offset + 1)
        assert writer.commit_tasks(tasks)
        assert producer.flush()

    return resume_zombie


def compact_state_topic(scenario):
    def is_compacted():
        scenario.write_state([(b"roll the segment", b"now")])
        return all(message.value() for message in scenario.topics.read(scenario.state_topic))

    scenario.alter_topic_config(scenario.state_topic, EAGER_COMPACTION_CONFIG)
    wait_until(is_compacted, "compaction to remove every tombstone", poll_interval_seconds=0.3)


def get_checkpoint_offsets(scenario):
    return {json.loads(chunk.key())["offset"] for chunk in scenario.read_checkpoint_chunks()}


def test_the_latest_checkpoint_survives_a_zombie_a_torn_write_compaction_and_expiry(scenario):
    scenario.topics.create(scenario.state_topic, 1, {"cleanup.policy": "compact"})
    scenario.send_and_process(8000)  # Past the initial batch, so that the checkpoints hold fitted models.
    resume_zombie = suspend_zombie(scenario)
    scenario.send_and_process()
    chunks = [(json.loads(chunk.key()), chunk.value()) for chunk in scenario.read_checkpoint_chunks()]
    scenario.write_state(
        (json.dumps(key | {"offset": 4700, "writer": "crashed", "chunks": key["chunks"] + 1}), value)
        for key, value in chunks
    )
    resume_zombie()
    compact_state_topic(scenario)
    assert get_checkpoint_offsets(scenario) == {4001, 4500, 4700}
    scenario.expire_input()
    scenario.send_and_process()
    assert get_checkpoint_offsets(scenario) == {5000}


def test_a_rejected_checkpoint_commits_no_offsets_and_is_counted(scenario):
    scenario.send(1000)
    worker = scenario.start()
    wait_until(
        lambda: worker.wait_until_ready() and scenario.fetch_committed_offsets() == {0: 500, 1: 500},
        "the first commits",
    )
    scenario.alter_topic_config(scenario.state_topic, {"max.message.bytes": 1000})
    wait_for_log(worker, "a summary was not sent")
    scenario.send(1000)
    wait_for_log(worker, f"offsets were not committed: topic {scenario.state_topic} rejected it as too large")
    assert get_metric_total(worker, "olos_checkpoint_failures_total") > 0
    assert scenario.fetch_committed_offsets() == {0: 500, 1: 500}
    assert worker.stop() == 1
    assert get_checkpoint_offsets(scenario) == {500}
    scenario.alter_topic_config(scenario.state_topic, {"max.message.bytes": 64_000})
    scenario.send_and_process()
    assert scenario.fetch_committed_offsets() == {0: 1500, 1: 1500}


def test_a_state_of_2000_covariates_and_3_outcomes_is_stored_and_restored(scenario):
    scenario.configure(WIDE_EXPERIMENT, checkpoint_seconds=600)
    rows = list(handbook.generate_messages(1000, WIDE_EXPERIMENT))
    scenario.send_and_process(rows[:700])
    assert sum(len(chunk.value()) for chunk in scenario.read_checkpoint_chunks()) > 2 * 2**20
    scenario.expire_input()
    scenario.send_and_process(rows[700:])


def test_summaries_larger_than_a_record_of_the_state_topic_are_merged(scenario):
    topic_config = {"cleanup.policy": "compact", "max.message.bytes": 64_000}
    scenario.topics.create(scenario.state_topic, 2, topic_config)
    scenario.configure(WIDE_EXPERIMENT, publish_seconds=1, checkpoint_seconds=600)
    workers = scenario.start_balanced(2)
    scenario.send(handbook.generate_messages(1000, WIDE_EXPERIMENT))
    scenario.assert_exact_results()
    keys = [json.loads(record.key()) for record in scenario.topics.read(scenario.state_topic)]
    assert max(key["chunk"] for key in keys if key["kind"] == "summary") > 0
    assert [get_metric_total(worker, "olos_publish_failures_total") for worker in workers] == [0, 0]


def test_nothing_is_published_until_the_first_checkpoint_is_stored(scenario):
    scenario.topics.create(scenario.state_topic, 2, {"cleanup.policy": "compact", "max.message.bytes": 70})
    scenario.send(1000)
    worker = scenario.start()
    wait_until(lambda: get_metric_total(worker, "olos_messages_total") == 1000, "the input to be consumed")
    failure_count = get_metric_total(worker, "olos_checkpoint_failures_total")
    wait_until(
        lambda: get_metric_total(worker, "olos_checkpoint_failures_total") > failure_count + 3, "retries"
    )
    assert scenario.read_published_records() == []
    assert "a summary was not sent" not in worker.log
    scenario.alter_topic_config(scenario.state_topic, {"max.message.bytes": 1_000_000})
    scenario.assert_exact_results()
