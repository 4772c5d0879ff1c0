"""Idle partitions, stalled sources and backfills, on a simulated clock."""

import numpy as np
import pytest

from consumer.decoding.timestamps import NO_TIME
from consumer.join import limits
from consumer.join.problems import find_join_problems
from consumer.join.statistics import Category
from tests.support.events import (
    DAY,
    HOUR,
    JoinPipeline,
    create_exposure,
    create_order,
    create_settings,
    to_time,
)

UNIT_INTERVAL, ORDER_DELAY = 20, 10
PARTITION_COUNTS = {"views": 2, "orders": 3}


def create_pipeline(clock=0, **experiment_keys):
    return JoinPipeline(create_settings(**experiment_keys), PARTITION_COUNTS, clock=clock)


def list_exposures(start, stop):
    return [create_exposure(time, time) for time in range(start, stop, UNIT_INTERVAL)]


def list_orders(start, stop):
    """Every unit converts, so any outcome of 0 is a lost order."""
    return [create_order(time, time + ORDER_DELAY) for time in range(start, stop, UNIT_INTERVAL)]


def send_live_traffic(pipeline, duration, *, topics=("views", "orders"), partition=None, step=240):
    for start in range(pipeline.clock, pipeline.clock + duration, step):
        pipeline.clock = start + step
        for topic in topics:
            create_records = list_exposures if topic == "views" else list_orders
            pipeline.produce(topic, create_records(start, start + step), partition)
        pipeline.run()


def list_problem_kinds(pipeline):
    return [problem.kind for problem in find_join_problems(pipeline.plan, pipeline.get_statistics())]


def assert_all_converted(pipeline, unit_count):
    assert pipeline.list_outcomes() == [(1.0,)] * unit_count
    assert list_problem_kinds(pipeline) == []


def test_partitions_that_never_had_a_record_do_not_hold_windows_open():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 2 * HOUR, partition=0)
    assert pipeline.get_statistics().watermark == to_time(2 * HOUR - UNIT_INTERVAL - 300)
    assert_all_converted(pipeline, (HOUR - 300) // UNIT_INTERVAL)


def test_windows_close_by_the_wall_clock_when_live_traffic_stops():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 1200)
    statistics = pipeline.get_statistics()
    assert (statistics.counts.pending_unit_counts, statistics.next_result_times) == (
        [60],
        [to_time(HOUR + 300)],
    )
    pipeline.run(HOUR + 300 - 1200 - 60, step=60)
    pipeline.run(59, step=59)
    assert pipeline.list_outcomes() == []
    pipeline.run(1)
    assert pipeline.list_outcomes() == [(1.0,)]
    pipeline.run(1200, step=60)
    assert_all_converted(pipeline, 60)
    assert pipeline.get_statistics().next_result_times == [None]


def test_an_unread_backlog_stops_the_wall_clock():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 1200, topics=["views"])
    pipeline.produce("orders", list_orders(0, 1200))
    for _ in range(5):
        pipeline.clock += HOUR
        pipeline.deliver(pipeline.flush("views") + pipeline.flush("orders"))
        pipeline.release_rows()
    assert pipeline.list_outcomes() == []
    pipeline.run(120, step=10)
    assert_all_converted(pipeline, 60)


def test_a_source_without_any_event_does_not_block_a_live_stream():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 2 * HOUR, topics=["views"])
    assert pipeline.list_outcomes() == [(0.0,)] * ((HOUR - 300) // UNIT_INTERVAL - 1)


@pytest.mark.parametrize("topics", [("views", "orders"), ("orders", "views")])
@pytest.mark.parametrize("age", [0, 100 * DAY], ids=["up_to_now", "old"])
@pytest.mark.parametrize("pause", [0, 30])
def test_a_backfill_into_followed_topics_loses_no_event(topics, age, pause):
    duration = 10 * DAY
    pipeline = create_pipeline(clock=duration + age - 120)
    pipeline.run(120, step=10)
    for topic in topics:
        records = (list_exposures if topic == "views" else list_orders)(0, duration)[::30]
        for start in range(0, len(records), 240):
            pipeline.produce(topic, records[start : start + 240], partition=start // 240 % 2)
            pipeline.run(1)
            pipeline.run(pause, step=10)
    pipeline.run(20, step=10)
    statistics = pipeline.get_statistics()
    assert_all_converted(pipeline, statistics.counts.scored_unit_counts[0])
    assert statistics.counts.exposed_unit_count == duration // 600
    assert statistics.counts.pending_unit_counts[0] <= 7


def test_after_a_backfill_the_watermark_is_the_latest_time_less_grace():
    pipeline = create_pipeline(clock=100 * DAY)
    pipeline.produce("views", list_exposures(0, DAY), partition=1)
    pipeline.produce("orders", list_orders(0, DAY), partition=2)
    pipeline.run(3 * HOUR, step=600)
    assert pipeline.get_statistics().watermark == to_time(DAY - UNIT_INTERVAL + ORDER_DELAY - 300)


def test_an_outage_of_the_orders_producer_holds_the_windows_until_it_catches_up():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 2 * HOUR)
    send_live_traffic(pipeline, DAY, topics=["views"])
    statistics = pipeline.get_statistics()
    assert list_problem_kinds(pipeline) == ["stalled_source"]
    assert statistics.blocking_partition.topic == "orders"
    assert statistics.watermark <= to_time(2 * HOUR)
    pipeline.restore_task(0)
    for start in range(2 * HOUR, 26 * HOUR, 2 * HOUR):
        pipeline.produce("orders", list_orders(start, start + 2 * HOUR))
        pipeline.run(10, step=5)
    pipeline.run(2 * HOUR, step=600)
    assert_all_converted(pipeline, 26 * HOUR // UNIT_INTERVAL)


def test_exposures_sent_after_an_outage_of_their_producer_still_count():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 2 * HOUR)
    send_live_traffic(pipeline, 12 * HOUR, topics=["orders"])
    assert_all_converted(pipeline, 2 * HOUR // UNIT_INTERVAL)
    pipeline.produce("views", list_exposures(2 * HOUR, 14 * HOUR))
    pipeline.run(2 * HOUR, step=600)
    assert_all_converted(pipeline, 14 * HOUR // UNIT_INTERVAL)


def test_a_rare_source_is_not_stalled_by_an_ordinary_silence():
    pipeline = create_pipeline()
    for _ in range(4):
        pipeline.produce("orders", [create_order(0, pipeline.clock)])
        send_live_traffic(pipeline, 3 * HOUR, topics=["views"])
    assert list_problem_kinds(pipeline) == []
    assert pipeline.get_statistics().watermark >= to_time(pipeline.clock - 300 - 2 * UNIT_INTERVAL)


@pytest.mark.parametrize(("seconds", "rejected_count"), [(73 * 365 * DAY, 1), (20 * HOUR, 0)])
def test_a_time_in_the_future_does_not_move_the_watermark(seconds, rejected_count):
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 1200)
    for partition in range(3):
        pipeline.produce("orders", [create_order("skewed", seconds)], partition)
    send_live_traffic(pipeline, 2 * HOUR)
    assert len(pipeline.rejects) == 3 * rejected_count
    assert_all_converted(pipeline, len(pipeline.list_outcomes()))
    assert pipeline.get_statistics().counts.events[1].get_count(Category.LATE) == 0


def test_an_added_partition_is_merged_in():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 2 * HOUR)
    pipeline.add_partition("orders")
    send_live_traffic(pipeline, 2 * HOUR)
    pipeline.run(2 * HOUR, step=600)
    assert_all_converted(pipeline, 4 * HOUR // UNIT_INTERVAL)


def test_a_stale_heartbeat_does_not_move_the_watermark():
    pipeline = create_pipeline()
    send_live_traffic(pipeline, 1200)
    pipeline.clock += DAY
    heartbeats = pipeline.flush("views") + pipeline.flush("orders")
    pipeline.clock -= DAY
    send_live_traffic(pipeline, 240)
    watermark = pipeline.get_statistics().watermark
    pipeline.deliver(heartbeats * 2)
    pipeline.release_rows()
    assert pipeline.get_statistics().watermark == watermark


def test_pausing_bounds_the_state_while_one_topic_is_days_behind(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AHEAD_EVENT_COUNT", 5000)
    monkeypatch.setattr("consumer.join.watermarks._MILESTONE_EVENT_COUNT", 100)
    pipeline = create_pipeline(clock=100 * DAY)
    pipeline.produce("views", list_exposures(0, 5 * DAY))
    pipeline.produce("orders", list_orders(0, 5 * DAY))
    event_counts = []
    while pipeline.get_statistics().watermark < to_time(5 * DAY - HOUR) and len(event_counts) < 100:
        positions = {
            (topic, partition): offset
            for topic, repartitioner in pipeline.repartitioners.items()
            for (_, partition), offset in repartitioner.get_offsets().items()
        }
        paused = limits.select_paused_partitions(pipeline.get_statistics(), positions)
        for topic, speed in {"views": 200, "orders": 1000}.items():
            pipeline.poll(topic, [speed * ((topic, partition) not in paused) for partition in range(3)])
            pipeline.deliver(pipeline.flush(topic))
        pipeline.release_rows()
        event_counts.append(pipeline.tasks[0].store.event_count)
    assert len(event_counts) < 100
    assert max(event_counts) < 8000
    assert np.all(pipeline.list_outcomes())


def test_the_watermark_waits_for_every_source():
    pipeline = create_pipeline()
    pipeline.produce("views", list_exposures(0, 1200))
    pipeline.poll("views")
    pipeline.deliver(pipeline.flush("views"))
    pipeline.release_rows()
    assert pipeline.get_statistics().watermark == NO_TIME
