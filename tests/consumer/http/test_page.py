import pytest
from markupsafe import Markup

from consumer.http.page import render_report
from consumer.metrics.chart_history import ChartHistory
from consumer.reporting.schemas import CandidateReport, OverlapReport
from tests.support.reports import (
    create_alarm,
    create_empty_record,
    create_record,
    create_report,
    create_settings,
)


def render_html(*records, cleared=(), **outcome):
    history = ChartHistory(create_settings(**outcome), "rows")
    for record in records:
        history.add_report(create_report(record, cleared=cleared))
    return render_report(history, "rows.csv")


def render_text(*records, **outcome):
    return Markup(render_html(*records, **outcome).partition("<body>")[2]).striptags()


@pytest.mark.parametrize(
    ("verdict", "better", "expected_text"),
    [
        ("benefit", "higher", "Benefit offer raises purchase"),
        ("benefit", "lower", "Benefit offer lowers purchase"),
        ("harm", "higher", "Harm offer lowers purchase"),
        ("harm", "lower", "Harm offer raises purchase"),
        ("within_margin", "higher", "smaller than the margin of 0.1"),
        ("inconclusive", "higher", "Neither benefit nor harm"),
    ],
)
def test_each_verdict_has_an_explanation(verdict, better, expected_text):
    assert expected_text in render_text(create_record(verdict=verdict), better=better, margin=0.1)


def test_a_warming_up_record_shows_no_estimate():
    page_text = render_text(create_empty_record(0), create_empty_record(1))
    assert "too little data" in page_text
    assert not any(word in page_text for word in ("None", "nan", "+0"))


def test_a_problem_is_shown_with_its_remedy():
    problems = [{"kind": "sample_ratio", "message": "Check the assignment."}]
    page_text = render_text(create_record(verdict="unhealthy", problems=problems))
    assert "Sample ratio Check the assignment." in page_text
    assert "Do not act on these numbers" in page_text


def test_the_effect_since_a_change_point_is_displayed_first():
    since_change = {"n": 5000, "estimate": -0.07}
    changed_record = create_record(
        verdict="harm", since_change=since_change, decision_interval=(-0.09, -0.05)
    )
    assert "-0.0700 effect since the change -0.0900 to -0.0500, on 5,000 rows All rows +0.06" in render_text(
        changed_record
    )


def test_a_cleared_alarm_has_a_marker_and_no_notice():
    html = render_html(
        create_record(10),
        create_record(60, drift=[create_alarm(50)]),
        create_record(100),
        cleared=[create_alarm(50)],
    )
    assert 'class="alarm-marker"' in html
    assert "Earlier alarms (1)" in html
    assert "notice drift" not in html


def test_a_verdict_suppressed_by_drift_is_explained():
    assert "only harm can be called" in render_text(
        create_record(verdict="inconclusive", drift=[create_alarm()])
    )


@pytest.mark.parametrize(("better", "expected"), [("higher", True), ("lower", False)])
def test_an_unhealthy_record_states_whether_its_interval_shows_harm(better, expected):
    page_text = render_text(create_record(estimate=-0.06, verdict="unhealthy"), better=better)
    assert ("Interval shows harm" in page_text) == expected
    assert ("Do not act on these numbers" in page_text) != expected


def test_an_unhealthy_segment_states_that_its_interval_shows_harm():
    history = ChartHistory(create_settings(), "rows")
    history.add_report(
        create_report(
            create_record(), create_record(estimate=-0.06, verdict="unhealthy", segment="city=Oslo")
        )
    )
    page_text = Markup(render_report(history, "rows.csv")).striptags()
    assert "city=Oslo 1,000 9,000 -0.0600 -0.0700 to -0.0500 Unhealthy Interval shows harm" in page_text


def test_each_arm_has_a_row_count():
    assert "Rows of offer1,000 Rows of none9,000" in render_text(create_record())


def test_diagnostics_list_arm_counts_overlap_and_candidates():
    history = ChartHistory(create_settings(), "rows")
    overlap = OverlapReport(arm="offer", clipped_share=0.125, effective_sample_size=800)
    candidate = CandidateReport(model="outcome", target="purchase", name="Tree #2", loss=0.5, share=0.75)
    arm_counts = {"accepted_by_arm": {"offer": 1000}, "rejected_by_arm": {"offer": 7}}
    history.add_report(
        create_report(create_record(), overlap=[overlap], candidates=[candidate], **arm_counts)
    )
    page_text = Markup(render_report(history, "rows.csv")).striptags()
    for table_row in ("offer 1,000 7", "offer 12.5% 800", "outcome of purchase Tree #2 0.5000 75%"):
        assert table_row in page_text
