"""Summaries reach other workers whatever their total size."""

from contextlib import closing
from dataclasses import replace

from consumer.kafka.cluster import Cluster
from consumer.kafka.producer import TopicProducer
from consumer.kafka.topics import prepare_topics
from consumer.kafka.topology import Topology
from consumer.processing.estimation_task import EstimationTask
from consumer.reporting.reporter import Reporter
from consumer.runtime.global_state import GlobalStateConsumer
from consumer.runtime.summary_exchange import SummarySender
from tests.support.state_topic import create_input_identities

TASK_COUNT = 40
PADDING = "x" * 2**20


def test_every_summary_is_merged_when_their_total_size_exceeds_the_producer_buffer(scenario):
    settings = scenario.settings
    cluster, reporter, identities = (
        Cluster(settings.kafka),
        Reporter(settings),
        create_input_identities(settings, "topic id"),
    )
    state_topic = prepare_topics(cluster, Topology(settings))[scenario.state_topic]
    producer = TopicProducer(cluster.clients.create_producer(), state_topic.name)
    sender = SummarySender(producer, identities)
    summary = EstimationTask(settings.experiments[0], 0).get_summary()
    for partition in range(TASK_COUNT):
        sender.enqueue(replace(summary, partition=partition, segment_labels=[{0.0: PADDING}]))
    sender.send_pending()
    assert producer.is_full
    sender.flush(60)
    assert producer.flush()
    with closing(GlobalStateConsumer(cluster, state_topic, identities, reporter)) as global_state:
        global_state.restore()
    assert reporter.build_report(0, range(TASK_COUNT)).experiments[0].partitions_merged == TASK_COUNT
