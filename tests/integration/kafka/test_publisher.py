"""One worker publishes, and any other can take over."""

from itertools import islice

from consumer.demo.traffic import generate_messages
from tests.support.scenario import get_metric_total
from tests.support.waiting import wait_until


def get_effect_alarm_messages(record):
    return [alarm["message"] for alarm in record["drift"] if alarm["kind"] == "effect"]


def test_alarms_appear_on_every_worker_and_survive_a_publisher_crash(scenario):
    workers = scenario.start_balanced(2)
    messages = islice(generate_messages(scenario.settings, flip_after=40_000, seed=0), 80_000)
    # Each worker would interleave two busy partitions differently, so the successor might extend an alarm.
    scenario.send(messages, partition_count=1)
    scenario.wait_for_offsets(80_000)
    (record,) = scenario.wait_for_records(get_effect_alarm_messages, "an alarm").values()
    follower, publisher = sorted(workers, key=lambda worker: get_metric_total(worker, "olos_publisher"))
    message = get_effect_alarm_messages(record)[0]
    wait_until(lambda: message in follower.fetch_text("/"), "the follower's page to show the alarm")
    assert not follower.fetch_samples("olos_effect")
    publisher.kill()
    (last_record,) = scenario.read_latest_records().values()
    # The killed publisher's last record may still have been in flight.
    wait_until(lambda: get_metric_total(follower, "olos_publisher"), "the follower to take over")
    (takeover_record,) = scenario.read_latest_records().values()
    (successor_record,) = scenario.wait_for_records(
        lambda record: record["time"] > takeover_record["time"], "its next record"
    ).values()
    assert successor_record["drift"] == last_record["drift"]
    assert len(follower.fetch_samples("olos_effect")) == 1
