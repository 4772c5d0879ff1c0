"""The final watermark of a replay, and the problems of files that do not cover the exposures."""

import pytest

from consumer.join.decoder import EventDecoder
from consumer.join.plan import create_join_plans
from consumer.join.problems import find_join_problems
from consumer.join.replay import FileJoin
from tests.support.events import (
    DAY,
    HOUR,
    create_exposure,
    create_order,
    create_settings,
    encode_records,
    to_time,
)

EXPOSURES = list(enumerate(range(0, 20 * DAY, 900)))
ORDERS = [(user, time + 600) for user, time in EXPOSURES[::3]]


def replay_events(exposures, orders, **experiment_keys):
    """Return the watermark and the problems for (user, seconds) pairs."""
    settings = create_settings(window="24h", grace="1h", **experiment_keys)
    plans = create_join_plans(settings)
    with FileJoin(plans[0], 2, settings.join) as join:
        for name, create, events in (
            ("exposures", create_exposure, exposures),
            ("orders", create_order, orders),
        ):
            decoder = EventDecoder(settings, plans, [name], now=to_time(1000 * DAY))
            records = encode_records([create(f"u{user}", time) for user, time in events])
            for offset in range(2):
                join.add_batches(decoder.decode_json(records[offset::2], {}))
        list(join.release_steps())
        statistics = join.get_statistics()
    return statistics.watermark, find_join_problems(plans[0], statistics)


def filter_events(events, condition):
    return [(user, time) for user, time in events if condition(time)]


@pytest.mark.parametrize("days", [[22], [120], [120, 220, 221], [-900, 120]])
def test_outliers_do_not_set_the_watermark(days):
    outliers = [(1, day * DAY) for day in days]
    expected = replay_events(EXPOSURES, ORDERS)
    assert replay_events(EXPOSURES, ORDERS + outliers) == expected
    assert replay_events(EXPOSURES + outliers, ORDERS) == expected


def test_an_outlier_does_not_mask_an_early_end():
    orders = [*filter_events(ORDERS, lambda time: time < 10 * DAY), (1, 20 * DAY)]
    _, problems = replay_events(EXPOSURES, orders)
    assert ("stalled_source", None) in [(problem.kind, problem.affected_counts) for problem in problems]


@pytest.mark.parametrize("outliers", [[], [(1, 0)]])
def test_a_late_start_is_a_problem_until_start_is_set(outliers):
    orders = filter_events(ORDERS, lambda time: time > 5 * DAY) + outliers
    _, [problem] = replay_events(EXPOSURES, orders)
    assert (problem.kind, problem.affected_counts, problem.event_source_index) == ("stalled_source", None, 1)
    assert 'start = "2026-01-06T00:10:00Z"' in problem.message
    assert replay_events(EXPOSURES, orders, start="2026-01-06T00:10:00Z")[1] == []


@pytest.mark.parametrize("repeat_count", [1, 300])
def test_repeat_exposures_after_enrolment_are_no_problem(repeat_count):
    repeats = [(user, 23 * DAY - 900 * user) for user in range(repeat_count)]
    assert replay_events(EXPOSURES + repeats, ORDERS)[1] == []


@pytest.mark.parametrize(
    "orders",
    [
        pytest.param(ORDERS[100::100], id="sparse"),
        pytest.param([(user, time + 23 * HOUR) for user, time in ORDERS], id="lagging"),
        pytest.param(ORDERS + [(1, 20 * DAY + int(HOUR * 1.5**index)) for index in range(14)], id="tail"),
        pytest.param(filter_events(ORDERS, lambda time: time % DAY > 20 * HOUR), id="daily"),
        pytest.param(filter_events(ORDERS, lambda time: time % (7 * DAY) > 3 * DAY), id="weekly"),
    ],
)
def test_complete_sources_set_the_watermark_and_have_no_problem(orders):
    latest_time = max(time for _, time in EXPOSURES + orders)
    assert replay_events(EXPOSURES, orders) == (to_time(latest_time - HOUR), [])
