import pytest

from benchmarks.study.cell import check_mean, check_rate

LIMITS = [(0.95, 1), (0, 0.05), (0, 0.01), (0.93, 0.97)]


def evaluate_count(event_count, run_count, low, high):
    return check_rate("rate", [index < event_count for index in range(run_count)], low, high)


@pytest.mark.parametrize("event_count", [0, 1])
@pytest.mark.parametrize("limits", [(0.95, 1), (0, 0.05), (0.93, 0.97)])
def test_rate_of_one_run_is_not_judged(limits, event_count):
    finding = evaluate_count(event_count, 1, *limits)
    assert (finding.passed, finding.status) == (None, "not judged")


@pytest.mark.parametrize("run_count", [1, 2, 3, 8, 100])
@pytest.mark.parametrize("limits", LIMITS)
def test_rate_passes_only_if_another_count_would_fail(limits, run_count):
    results = {evaluate_count(count, run_count, *limits).passed for count in range(run_count + 1)}
    assert results in ({None}, {True, False})


@pytest.mark.parametrize(
    ("event_count", "run_count", "limits", "expected"),
    [
        (1, 3, (0, 0.05), True),
        (2, 3, (0, 0.05), False),
        (2, 3, (0.95, 1), True),
        (1, 3, (0.95, 1), False),
        (11, 100, (0, 0.05), True),
        (12, 100, (0, 0.05), False),
        (300, 300, (0.93, 0.97), False),
    ],
)
def test_rate_fails_beyond_the_binomial_critical_value(event_count, run_count, limits, expected):
    assert evaluate_count(event_count, run_count, *limits).passed is expected


def test_target_names_a_limit_that_cannot_fail():
    assert evaluate_count(4, 4, 0.93, 0.97).target == "93% to 97%; upper limit not judged"
    assert evaluate_count(285, 300, 0.93, 0.97).target == "93% to 97%"


def test_mean_of_one_run_has_no_standard_error():
    assert check_mean("bias", [0.25], 0.5).value == "+0.25"
