import io

from rich.console import Console

from consumer.cli.tables import render_estimates
from consumer.reporting.formatting import find_harm_keys
from tests.support.reports import create_alarm, create_empty_record, create_record, create_settings


def render_text(*records, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(render_estimates(records, find_harm_keys(records, create_settings())))
    return console.file.getvalue()


def render_last_row(*records):
    return " ".join(render_text(*records).splitlines()[-1].split())


def test_a_record_fits_in_80_columns():
    assert render_last_row(create_record()) == "offer 1,000 9,000 +0.0600 +0.0500 to +0.0700 -0.0300 benefit"


def test_missing_values_are_not_shown_as_zero():
    assert render_last_row(create_empty_record(1)) == "offer 10 90 – – – warming_up"


def test_long_names_wrap_without_truncating_numbers():
    output = render_text(create_record(arm="a very long name for an arm " * 3))
    assert {"1,000", "9,000", "+0.0600", "+0.0500", "+0.0700", "-0.0300", "benefit"} <= set(output.split())
    assert "…" not in output


def test_segments_follow_their_arm():
    output = render_text(
        create_record(arm="first"),
        create_record(arm="second"),
        create_record(arm="first", segment="city=Oslo"),
    )
    assert output.index("first") < output.index("city=Oslo") < output.index("second")


def test_problems_and_alarms_are_deduplicated():
    problem_fields = {
        "problems": [{"kind": "overlap", "message": "Trim the population."}],
        "drift": [create_alarm()],
    }
    output = render_text(create_record(**problem_fields), create_record(arm="other", **problem_fields))
    assert output.count("Trim the population.") == output.count("The effect fell.") == 1


def test_a_segment_problem_names_the_segment():
    segment = create_record(segment="city=Oslo", problems=[{"kind": "overlap", "message": "Trim it."}])
    assert "overlap in city=Oslo: Trim it." in render_text(create_record(), segment)


def test_the_verdict_is_in_the_since_change_row():
    since_change = {"n": 5000, "estimate": -0.07}
    changed_record = create_record(
        verdict="harm", since_change=since_change, decision_interval=(-0.09, -0.05)
    )
    assert render_last_row(changed_record) == "since change 5,000 total -0.0700 -0.0900 to -0.0500 harm"


def test_markup_and_escape_sequences_in_names_are_escaped():
    name = "[red]:smile:\x1b[2J"
    output = render_text(
        create_record(experiment=name, arm=name, drift=[create_alarm(message=name)]), width=200
    )
    assert output.count(r"[red]:smile:\x1b[2J") == 3


def test_a_record_without_arm_counts_shows_its_total():
    assert render_last_row(create_record(n_arm=None, n_control=None)).startswith("offer 10,000 total +0.0600")


def test_an_unhealthy_record_states_that_its_interval_shows_harm():
    output = render_text(
        create_record(estimate=-0.06, verdict="unhealthy"),
        create_record(estimate=-0.06, verdict="unhealthy", segment="city=Oslo"),
        create_record(estimate=0.06, verdict="unhealthy", segment="city=Bergen"),
        create_record(estimate=-0.06, verdict="harm", arm="other"),
    )
    assert [line for line in output.splitlines() if "shows harm" in line] == [
        "interval shows harm: offer on purchase, -0.0720 to -0.0480",
        "interval shows harm: offer on purchase in city=Oslo, -0.0720 to -0.0480",
    ]
