"""Windows close on time and on complete data, however events are ordered, delayed or dated."""

import threading
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from consumer.join import limits
from consumer.metrics.worker_status import WorkerStatus
from consumer.runtime import source_manager
from consumer.runtime.worker import run_worker
from tests.support.event_scenario import build_experiment, generate_events, get_past_time
from tests.support.waiting import wait_until

DAY = 86_400


def get_problem_kinds(records):
    return {problem["kind"] for record in records.values() for problem in record["problems"]}


def test_a_source_that_is_days_ahead_is_paused_and_then_counted(event_scenario, monkeypatch):
    scenario, paused_partitions = event_scenario, set()

    def record_paused_partitions(statistics, positions):
        selected = limits.select_paused_partitions(statistics, positions)
        paused_partitions.update(selected)
        return selected

    monkeypatch.setattr(limits, "MAX_AHEAD_EVENT_COUNT", 1000)
    monkeypatch.setattr(source_manager, "select_paused_partitions", record_paused_partitions)
    exposures, orders = generate_events(6000, get_past_time(30), 3 * DAY)
    status, stop_event = WorkerStatus(scenario.settings), threading.Event()
    thread = threading.Thread(target=run_worker, args=(scenario.settings, status, 0, stop_event.is_set))
    scenario.send_events("orders", orders[:1500])
    thread.start()
    try:
        wait_until(lambda: len(paused_partitions) == 3, "the orders to be paused", timeout_seconds=60)
        scenario.send_events("orders", orders[1500:])
        wait_until(
            lambda: sum(filter(None, status.metrics.lag_by_partition.values())) >= len(orders) - 1500, "lag"
        )
        assert status.metrics.message_count == 1500
        scenario.send_events("exposures", exposures)
        scenario.close_history()
        expected_count = sum(map(len, scenario.events.values()))
        wait_until(lambda: status.metrics.message_count >= expected_count, "all events", timeout_seconds=60)
    finally:
        stop_event.set()
        thread.join()
    scenario.start()
    scenario.assert_equals_replay()


def test_windows_close_with_unused_partitions_and_after_all_traffic_stops(event_scenario):
    scenario = event_scenario
    scenario.configure(build_experiment(window="2s", grace="1s"))
    scenario.start().wait_until_ready()
    exposures, orders = generate_events(1000, time.time() - 2, 1, max_delay_seconds=1)
    scenario.send_events("orders", orders, partitions=[0])
    scenario.send_events("exposures", exposures, partitions=[1])
    records = scenario.assert_equals_replay(until=datetime.fromtimestamp(time.time() + 10, UTC))
    assert {(record["n"], record["n_pending"]) for record in records.values()} == {(1000, 0)}
    assert not get_problem_kinds(records) & {"late_events", "stalled_source"}


def test_old_events_on_followed_topics_and_an_outage_of_the_orders_equal_a_replay(event_scenario):
    scenario = event_scenario
    scenario.start().wait_until_ready()
    exposures, orders = generate_events(4000, get_past_time(30), 2 * DAY)
    early_order_count = sum(order["time"] < 1000 * exposures[2000]["time"] for order in orders)
    scenario.send_events("exposures", exposures)
    scenario.send_events("orders", orders[:early_order_count])
    assert "orders" in scenario.wait_for_problem("stalled_source")
    assert all(record["n"] < 2000 for record in scenario.read_latest_records().values())
    scenario.send_events("orders", orders[early_order_count:])
    records = scenario.assert_equals_replay()
    assert not get_problem_kinds(records) & {"late_events", "stalled_source"}


def test_absurd_times_are_rejected_and_other_notations_are_read_correctly(event_scenario):
    scenario, zone = event_scenario, ZoneInfo("Europe/Berlin")
    start_time = datetime(2025, 10, 25, 12, tzinfo=UTC).timestamp()  # Daylight saving ends during the day.
    exposures, orders = generate_events(2000, start_time, DAY)

    def format_time(index, seconds):
        instant = datetime.fromtimestamp(seconds, UTC)
        notations = [instant.astimezone(zone), instant, instant.replace(tzinfo=None)]
        return notations[index % 3].isoformat(timespec="milliseconds")

    absurd_events = [{**exposures[0], "total": 1, "time": value} for value in (0, "2099-01-01T00:00:00Z")]
    for source in scenario.source_topics:
        scenario.send_events(source, absurd_events, counted=False)
    text_exposures = [
        event | {"time": format_time(index, event["time"])} for index, event in enumerate(exposures)
    ]
    scenario.send_events("exposures", text_exposures, counted=False)
    scenario.events["exposures"] += exposures
    scenario.send_events("orders", orders)
    scenario.close_history()
    worker = scenario.start()
    scenario.assert_equals_replay()
    assert worker.stop() == 0
    scenario.start()
    scenario.assert_equals_replay()
    dead_letters = scenario.topics.read(scenario.dead_letter_topic)
    assert [dict(message.headers())["olos.reason"] for message in dead_letters] == [b"bad_time"] * 4


@pytest.mark.parametrize("late_arms", ["ab", "b"])
def test_late_orders_are_a_problem(event_scenario, late_arms):
    scenario = event_scenario
    exposures, orders = generate_events(2000, get_past_time(30), DAY)
    arms = {exposure["user"]: exposure["arm"] for exposure in exposures}
    late_orders = [order for order in orders[:900:18] if arms[order["user"]] in late_arms]
    scenario.send_history(exposures, [order for order in orders if order not in late_orders] + late_orders)
    scenario.close_history()
    scenario.start()
    assert "grace" in scenario.wait_for_problem("late_events")


def test_a_unit_with_very_many_events_and_placeholder_ids_are_counted_and_named(event_scenario):
    scenario = event_scenario
    exposures, orders = generate_events(2000, get_past_time(30), DAY)
    exposures[0]["user"] = "shared-kiosk"
    event_time = round(1000 * exposures[0]["time"]) + 1
    placeholders = [{"user": unit, "time": event_time, "total": 1} for unit in (None, "anonymous")] * 10
    frequent_orders = [{"user": "shared-kiosk", "time": event_time, "total": 0}] * 200_000
    scenario.send_history(exposures, frequent_orders + placeholders + orders)
    scenario.close_history()
    worker = scenario.start()
    scenario.assert_equals_replay()
    missing_unit_counts = [
        sample.value
        for sample in worker.fetch_samples("olos_join_records")
        if "missing_unit" in sample.labels.values()
    ]
    assert sum(missing_unit_counts) == 20
    assert "shared-kiosk" in worker.fetch_text("/")
    assert not scenario.topics.read(scenario.dead_letter_topic)
