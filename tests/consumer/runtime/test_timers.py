import pytest

from consumer.runtime.timers import DutyCycleLimiter, PeriodicTimer, ReportTimer


def test_a_periodic_timer_fires_once_in_each_clock_period():
    timer = PeriodicTimer(1.0)
    assert [now for now in (10.7, 10.9, 11.0, 11.9, 15.2, 3.0) if timer.poll(now)] == [10.7, 11.0, 15.2, 3.0]


@pytest.fixture
def report_timer():
    """A timer with a period of 1 s that fired at 10.1 s."""
    timer = ReportTimer(1.0)
    assert timer.poll(10.1)
    return timer


def test_a_report_is_debounced_for_the_summaries_of_other_workers(report_timer):
    report_timer.mark_dirty(11.0)
    report_timer.mark_dirty(11.05)
    assert [report_timer.poll(now) for now in (11.06, 11.11, 11.2)] == [False, True, False]


def test_reports_are_at_least_half_a_period_apart(report_timer):
    report_timer.mark_dirty(10.15)
    assert report_timer.get_remaining_seconds(10.2) == pytest.approx(0.4)


def test_an_unchanged_report_is_repeated_every_five_seconds(report_timer):
    assert [report_timer.poll(now) for now in (15.0, 15.2)] == [False, True]


def test_setting_the_clock_back_does_not_suspend_reports(report_timer):
    assert report_timer.poll(2.0)


@pytest.mark.parametrize(("duration_seconds", "cooldown_seconds"), [(0.01, 0.5), (0.1, 5), (3, 10)])
def test_the_cooldown_is_proportional_to_the_duration_up_to_a_limit(duration_seconds, cooldown_seconds):
    limiter = DutyCycleLimiter()
    limiter.record_run(100, duration_seconds)
    assert limiter.is_cooling_down(100 + 0.99 * cooldown_seconds)
    assert not limiter.is_cooling_down(100 + 1.01 * cooldown_seconds)
