import numpy as np

from consumer.metrics.chart_history import HOUR_SECONDS, MAX_ALARMS, RESOLUTION, ChartHistory
from tests.support.reports import START_TIME, create_alarm, create_record, create_report, create_settings

KEY = create_record().key


def build_history(seconds, axis="time"):
    history = ChartHistory(create_settings(), axis)
    for second in seconds:
        history.add_report(create_report(create_record(second)))
    return history


def get_x_values(series, origin=0):
    return np.array([point.x - origin for point in series])


def test_downsampling_keeps_the_endpoints_and_even_spacing_in_bounded_memory():
    x_values = get_x_values(
        build_history(range(0, 60_001, 10)).snapshot.all_time[KEY], START_TIME.timestamp()
    )
    assert (x_values[0], x_values[-1]) == (0, 60_000)
    assert len(x_values) <= 2 * RESOLUTION
    assert np.diff(x_values).max() <= 3 * 60_000 / RESOLUTION


def test_last_hour_resolution_is_independent_of_the_run_length():
    x_values = get_x_values(
        build_history(range(0, 20_001, 5)).snapshot.last_hour[KEY], START_TIME.timestamp()
    )
    assert 20_000 - HOUR_SECONDS <= x_values[0] < 20_000 - 0.98 * HOUR_SECONDS
    assert RESOLUTION / 2 <= len(x_values) <= 2 * RESOLUTION


def test_the_rows_axis_deduplicates_equal_positions():
    assert list(get_x_values(build_history([1, 2, 2], "rows").snapshot.all_time[KEY])) == [100, 200]


def test_x_stays_increasing_when_the_clock_moves_backwards():
    series = build_history([10, 20, 30, 40, 25]).snapshot.all_time[KEY]
    assert list(get_x_values(series, START_TIME.timestamp())) == [10, 20, 25]


def test_a_snapshot_is_not_modified_by_later_reports():
    history = build_history([1, 2])
    snapshot = history.snapshot
    history.add_report(create_report(create_record(3, drift=[create_alarm()])))
    assert (len(snapshot.all_time[KEY]), snapshot.alarms) == (2, {KEY: []})


def test_the_latest_alarms_are_retained_after_they_clear():
    history = ChartHistory(create_settings())
    for second in range(100):
        history.add_report(create_report(create_record(second, drift=[create_alarm(second)])))
    history.add_report(create_report(create_record(100)))
    assert history.snapshot.alarms[KEY] == [create_alarm(second) for second in range(100 - MAX_ALARMS, 100)]
