"""A worker joins raw events on the embedded broker."""

from consumer.demo.embedded_broker import run_embedded_broker
from tests.support.event_scenario import EventScenario, generate_events, get_past_time
from tests.support.kafka.topics import TopicClient
from tests.support.service import PROTOCOLS


def test_the_result_equals_a_replay_after_a_restart(tmp_path):
    with run_embedded_broker() as address, EventScenario(TopicClient(address), tmp_path) as scenario:
        scenario.configure(client=PROTOCOLS["classic"])
        worker = scenario.start().wait_until_ready()
        scenario.send_history(*generate_events(2000, get_past_time(30), 86_400))
        scenario.close_history()
        scenario.assert_equals_replay()
        assert worker.stop() == 0
        scenario.send_history(*generate_events(2000, get_past_time(20), 86_400, first_unit=2000))
        scenario.close_history()
        worker = scenario.start()
        scenario.assert_equals_replay()
        assert "restoring 4 states" in worker.log
