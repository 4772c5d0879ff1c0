"""The rows, counts, frames, checkpoints and limits of a join task."""

from datetime import timedelta

import numpy as np
import pytest

from consumer.config.sources import JoinSettings
from consumer.join.frames import MAX_FRAME_BYTES, decode_frame
from consumer.join.limits import JoinCapacityError, check_capacity
from consumer.join.problems import find_join_problems
from consumer.join.task import JoinTask, list_segment_names
from consumer.processing.estimation_task import EstimationTask
from estimators.serialization.errors import NewerFormatError, StateFormatError
from tests.support.events import DAY, HOUR, JoinPipeline, create_exposure, create_order, create_settings

ORDER_COUNT = {"name": "orders", "type": "continuous", "source": "orders", "aggregate": "count"}
PAST_ORDERS = {"name": "past", "source": "orders", "aggregate": "count", "lookback": "1h"}


def create_pipeline(exposures=(), orders=(), task_count=1, **experiment_keys):
    pipeline = JoinPipeline(create_settings(**experiment_keys), {"views": 1, "orders": 1}, task_count)
    pipeline.produce("views", exposures)
    pipeline.produce("orders", orders)
    return pipeline


def close_windows(pipeline):
    pipeline.produce("views", [create_exposure(None, 30 * DAY)])
    pipeline.produce("orders", [create_order(None, 30 * DAY)])
    pipeline.run()
    return pipeline


def find_problems(pipeline):
    return {
        problem.kind: problem.message
        for problem in find_join_problems(pipeline.plan, pipeline.get_statistics())
    }


def test_each_record_is_counted_in_one_category():
    exposures = [
        *(create_exposure(user, 0) for user in (1, 2, "anonymous")),
        create_exposure(1, 10, "b"),
        create_exposure(3, 10, "c"),
        create_exposure(4, -2 * HOUR, "b"),
        b"{",
    ]
    orders = [
        *(create_order(1, seconds) for seconds in (-HOUR - 1, -HOUR, 0, HOUR - 1, HOUR)),
        *[create_order(2, 5, order="x")] * 2,
        create_order(9, 3 * HOUR),
        create_order(2, 6),
    ]
    pipeline = close_windows(
        create_pipeline(exposures, orders, outcomes=[ORDER_COUNT], numeric=[PAST_ORDERS])
    )
    counts = pipeline.get_statistics().counts
    assert sorted(row[3:] for row in pipeline.rows[0, 0]) == [((0,), (1,)), ((1,), (2,))]
    assert counts.exposures.by_category == {
        "first": [2, 0, 0],
        "repeat": [0, 1, 0],
        "late": [0, 1, 0],
        "missing_unit": [0, 0, 2],
        "unknown_arm": [0, 0, 1],
        "malformed": [0, 0, 1],
    }
    assert counts.events[1].by_category == {
        "unexposed": [0, 0, 2],
        "lookback": [1, 0, 0],
        "in_window": [3, 0, 0],
        "outside_window": [0, 0, 1],
        "duplicate": [1, 0, 0],
        "late": [1, 0, 0],
        "missing_unit": [0, 0, 1],
    }
    assert (counts.exposed_unit_count, counts.crossover_unit_counts) == (2, [1, 0])
    assert counts.events[1].get_sufficient_grace() == timedelta(hours=3)


def test_a_redelivery_with_a_later_time_does_not_enter_the_window():
    orders = [create_order(1, -10, order=7), create_order(1, 10, order="7")]
    assert close_windows(create_pipeline([create_exposure(1, 0)], orders)).list_outcomes() == [(0,)]


def test_an_id_is_counted_once_for_each_outcome():
    paid = ORDER_COUNT | {"name": "paid", "where": {"status": "paid"}}
    orders = [
        create_order(1, time, order=7, status=status) for time, status in enumerate(["new", "paid", "paid"])
    ]
    pipeline = create_pipeline([create_exposure(1, 0)], orders, outcomes=[ORDER_COUNT, paid])
    assert close_windows(pipeline).list_outcomes() == [(1, 1)]


def test_simultaneous_exposures_choose_an_arm_evenly_and_regardless_of_order():
    exposures = [create_exposure(user, 0, arm) for arm in "ab" for user in range(400)]
    pipeline, reversed_pipeline = create_pipeline(exposures), create_pipeline(exposures[::-1])
    reversed_pipeline.poll("views", [500])
    reversed_pipeline.deliver(reversed_pipeline.flush("views"))
    reversed_pipeline.release_rows()
    assert close_windows(pipeline).rows == close_windows(reversed_pipeline).rows
    assert 160 < sum(row[2] for row in pipeline.rows[0, 0]) < 240
    assert "400 of 400 units" in find_problems(pipeline)["crossover"]


def test_the_rows_of_a_window_feed_an_estimator_with_segments_and_a_logged_propensity():
    rng = np.random.default_rng(0)
    exposures = [
        create_exposure(user, user, "ab"[user % 2], p=0.5, region=f"r{user % 3}", x=rng.normal())
        for user in range(300)
    ]
    orders = [create_order(user, user + 1, total=2.0) for user in range(0, 300, 5)]
    value = {"field": "total", "type": "continuous", "source": "orders", "aggregate": "mean"}
    outcomes = [value, value | {"name": "filled", "missing": 0}]
    keys = {"propensity": "p", "segments": ["region"], "numeric": [PAST_ORDERS, "x"], "outcomes": outcomes}
    pipeline = create_pipeline(
        [*exposures, create_exposure(None, DAY)], [*orders, create_order(None, DAY)], **keys
    )
    for topic in pipeline.logs:
        pipeline.poll(topic)
        pipeline.deliver(pipeline.flush(topic))
    pipeline.restore_task(0)
    [scored] = pipeline.tasks[0].release_rows()
    state = EstimationTask(pipeline.plan.windows[0].experiment, 0)
    state.add_rows(scored.rows)
    assert sorted(state.segment_labels[0].values()) == ["r0", "r1", "r2"]
    assert np.isnan(scored.rows.outcomes).sum(axis=0).tolist() == [240, 0]
    assert scored.rows.is_filled.sum(axis=0).tolist() == [0, 240]
    assert scored.rows.propensity.tolist() == [0.5] * 300


def test_a_unit_with_many_events_is_counted_named_and_released():
    orders = [create_order("bot", index / 10, order=index) for index in range(30_000)]
    pipeline = close_windows(create_pipeline([create_exposure("bot", 0)], orders, outcomes=[ORDER_COUNT]))
    statistics = pipeline.get_statistics()
    assert pipeline.list_outcomes() == [(30_000,)]
    assert statistics.counts.max_unit_event_count == 30_000
    assert statistics.unit_ids[1].frequent_id_counts == {"'bot'": 30_000}
    assert pipeline.tasks[0].store.event_count == 0


@pytest.mark.parametrize(
    ("late_users", "is_reported"), [(range(0, 2000, 19), True), (range(1, 60, 2), True), (range(10), False)]
)
def test_late_events_are_reported_when_frequent_or_in_one_arm(late_users, is_reported):
    exposures = [create_exposure(user, 0, "ab"[user % 2]) for user in range(2000)]
    orders = [*[create_order(user, 1) for user in range(2000)] * 2, create_order(None, 5 * HOUR)]
    orders += [create_order(user, 2) for user in late_users] * (2 if len(late_users) > 100 else 1)
    problems = find_problems(close_windows(create_pipeline(exposures, orders)))
    assert ('grace = "6h" would have sufficed' in problems.get("late_events", "")) == is_reported


@pytest.mark.parametrize(("order_unit", "example_id"), [("u7", "'u7'"), (None, "null")])
def test_ids_that_never_match_are_a_problem(order_unit, example_id):
    exposures = [create_exposure(user, 0) for user in range(200)]
    problems = find_problems(close_windows(create_pipeline(exposures, [create_order(order_unit, 1)] * 100)))
    assert (
        f"ids look like {example_id}, and those of source 'exposures' like 0" in problems["unmatched_units"]
    )


def test_the_exposure_source_can_also_hold_an_outcome():
    views = [
        create_exposure(1, time, page=page) for time, page in enumerate(["home", "cart", "home", "cart"])
    ]
    outcomes = [ORDER_COUNT | {"source": "exposures", "where": {"page": "home"}}]
    pipeline = JoinPipeline(create_settings(where={"page": "cart"}, outcomes=outcomes), {"views": 1})
    pipeline.produce("views", [*views, create_exposure(None, DAY)])
    pipeline.run()
    assert pipeline.list_outcomes() == [(1,)]


def test_frames_fit_their_limit_and_cover_the_offsets():
    exposures = [create_exposure(user, user, region="x" * 900 + str(user % 200)) for user in range(5000)]
    pipeline = create_pipeline(exposures, task_count=2, segments=["region"])
    pipeline.poll("views")
    frames = pipeline.flush("views")
    headers = [decode_frame(frame.value).header for frame in frames if frame.task == 1]
    assert max(len(frame.value) for frame in frames) < MAX_FRAME_BYTES
    assert [0, *(header.next_offset for header in headers)] == [
        *(header.first_offset for header in headers),
        5000,
    ]
    assert [header.is_at_end for header in headers] == [False] * (len(headers) - 1) + [True]


def test_a_corrupt_or_newer_frame_is_refused():
    value = create_pipeline().flush("views")[0].value
    with pytest.raises(StateFormatError, match="CRC-32"):
        decode_frame(value[:-1] + b"?")
    with pytest.raises(NewerFormatError):
        decode_frame(value[:5] + b"\x02" + value[6:])


def test_missing_frames_are_reported_until_they_are_sent_again():
    pipeline = create_pipeline([create_exposure(user, user) for user in range(10)])
    pipeline.poll("views", [5])
    pipeline.flush("views")
    pipeline.run()
    status = pipeline.get_statistics().partitions[0]
    assert (status.has_missing_frames, status.next_offset) == (True, 0)
    pipeline.repartitioners["views"].open_partition(pipeline.name, 0, status.next_offset)
    pipeline.run()
    statistics = pipeline.get_statistics()
    assert (statistics.partitions[0].has_missing_frames, statistics.counts.exposed_unit_count) == (False, 10)


def test_expired_source_records_are_counted_as_lost():
    pipeline = create_pipeline([create_exposure(user, user) for user in range(10)])
    pipeline.poll("views", [2])
    pipeline.deliver(pipeline.repartitioners["views"].skip_lost_records(pipeline.name, 0, 7, 0, 1) * 2)
    pipeline.run()
    statistics = pipeline.get_statistics()
    assert (statistics.partitions[0].lost_offset_count, statistics.counts.exposed_unit_count) == (5, 5)


def test_a_checkpoint_writes_only_new_rows_and_drops_closed_units():
    pipeline = create_pipeline([create_exposure(user, 0, x=1.5) for user in range(50_000)], numeric=["x"])
    pipeline.run()
    task = pipeline.tasks[0]
    first = task.create_checkpoint()
    assert task.create_checkpoint().new_segments == first.new_segments
    task.acknowledge_checkpoint(first)
    pipeline.produce("views", [create_exposure(-user, 0, x=1.5) for user in range(1, 101)])
    pipeline.run()
    second = task.create_checkpoint()
    assert (second.new_segments, list_segment_names(second.manifest)) == ({}, first.segment_names)
    assert len(second.manifest) < 7000 < 50_000 * 50 <= sum(map(len, first.new_segments.values()))
    close_windows(pipeline)
    assert task.store.byte_count == 22 * 50_100
    assert sum(len(first.new_segments[name]) for name in task.create_checkpoint().segment_names) < 23 * 50_000
    with pytest.raises(StateFormatError, match="segment hash mismatch"):
        JoinTask.restore(pipeline.plan, first.manifest, lambda name: first.new_segments[name][:-1])


def test_exceeding_the_unit_limit_names_the_remedy():
    pipeline = create_pipeline([create_exposure(user, 0) for user in range(11)], task_count=2)
    pipeline.run()
    stores = [task.store for task in pipeline.tasks]
    check_capacity(stores, JoinSettings(max_units=11))
    with pytest.raises(JoinCapacityError, match=r"11 units .* raise join\.max_units .* add workers"):
        check_capacity(stores, JoinSettings(max_units=10))


def test_lateness_survives_a_restart_of_the_writer():
    pipeline = create_pipeline(
        [create_exposure(1, 0), create_exposure(None, 600)], [create_order(None, 3 * HOUR)]
    )
    pipeline.run()
    pipeline.repartitioners["orders"].open_partition(pipeline.name, 0, 1)
    pipeline.produce("orders", [create_order(1, 5)])
    assert close_windows(pipeline).list_outcomes() == [(0,)]
    assert pipeline.get_statistics().counts.events[1].get_count("late") == 1
