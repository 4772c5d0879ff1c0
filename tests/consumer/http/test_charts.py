import re

import pytest

from consumer.http.charts import build_chart
from consumer.metrics.chart_history import ChartPoint
from tests.support.reports import create_alarm


def create_point(x, estimate=0.06, half_width=0.01, verdict="benefit"):
    interval = None if estimate is None else (estimate - half_width, estimate + half_width)
    return ChartPoint(x, estimate, interval, None, None, verdict)


def parse_y_coordinates(path):
    return [float(y) for y in re.findall(r",(-?[\d.]+)", path)]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_line_and_band_align_with_the_y_ticks(unit):
    chart = build_chart(
        (create_point(0, 0.04 * unit, 0.02 * unit), create_point(10, 0.04 * unit, 0.02 * unit)), [], "rows"
    )
    y_by_value = {round(float(label.replace(",", "")) / unit, 6): y for y, label in chart.y_ticks.items()}
    assert parse_y_coordinates(chart.line_paths["estimate"]) == [y_by_value[0.04]] * 2
    assert parse_y_coordinates(chart.band_path) == [y_by_value[0.02]] * 2 + [y_by_value[0.06]] * 2
    assert 0 < y_by_value[0.06] < y_by_value[0] < 100


def test_a_missing_estimate_is_drawn_as_a_gap():
    chart = build_chart(
        (create_point(0), create_point(1), create_point(2, None), create_point(3), create_point(4)),
        [],
        "rows",
    )
    assert chart.line_paths["estimate"].count("M") == chart.band_path.count("Z") == 2
    assert chart.line_paths["recent"] == ""


def test_warm_up_estimates_do_not_set_the_y_range():
    chart = build_chart((create_point(0, 50, 500), create_point(50), create_point(100)), [], "rows")
    assert chart.y_scale(0) - chart.y_scale(0.06) > 50


def test_a_constant_zero_effect_is_centered():
    assert parse_y_coordinates(
        build_chart((create_point(0, 0, 0), create_point(1, 0, 0)), [], "rows").line_paths["estimate"]
    ) == [50, 50]


def test_a_single_estimate_gives_no_chart():
    assert build_chart((create_point(0, None), create_point(1)), [], "rows") is None


def test_verdict_spans_start_at_each_change_and_the_last_is_visible():
    chart = build_chart(
        (create_point(0, verdict="inconclusive"), create_point(80), create_point(100, verdict="harm")),
        [],
        "rows",
    )
    assert chart.verdict_spans == [(0, 80, "inconclusive"), (80, 99.5, "benefit"), (99.5, 100, "harm")]


def test_nearby_alarms_share_a_marker_and_out_of_range_alarms_have_none():
    alarms = [create_alarm(1), create_alarm(49, kind="outcome"), create_alarm(50)]
    assert build_chart((create_point(1000), create_point(11_000)), alarms, "rows").alarm_markers == [
        (40, create_alarm(50))
    ]
