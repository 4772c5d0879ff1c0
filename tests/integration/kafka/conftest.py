import pytest

from tests.support.kafka.topics import TopicClient
from tests.support.scenario import Scenario


def _run_scenario(topics, directory):
    with Scenario(topics, directory) as scenario:
        topics.create(scenario.input_topic, 2)
        scenario.configure()
        yield scenario
    print(scenario.format_logs())


@pytest.fixture
def scenario(topics, tmp_path):
    """A configured deployment with an empty input of two partitions and no other topic."""
    yield from _run_scenario(topics, tmp_path)


@pytest.fixture
def secure_scenario(secure_cluster, tmp_path):
    """Like `scenario`, on the cluster that requires authentication."""
    with TopicClient(secure_cluster.get_bootstrap_servers()) as topics:
        yield from _run_scenario(topics, tmp_path)
