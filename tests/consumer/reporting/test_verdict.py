import math

import pytest

from consumer.config import Outcome
from consumer.reporting.findings import Finding
from consumer.reporting.schemas import Problem
from consumer.reporting.verdict import OutcomeLevels, compute_verdict

BENEFIT, HARM, NEGLIGIBLE = (1.5, 2.0), (-2.0, -1.5), (-0.5, 0.5)
OUTCOME = Outcome(field="y", type="continuous", margin=1)
LEVELS = OutcomeLevels(control_mean=0, arm_mean=-1.75, standard_deviation=1)


def create_finding(kind, max_bias=0.0, **bounds):
    return Finding(Problem(kind=kind, message=""), max_bias, **bounds)


def get_verdict(interval, *findings, outcome=OUTCOME, levels=LEVELS, is_drifting=False):
    return compute_verdict(interval, outcome, findings, levels, is_drifting=is_drifting)


@pytest.mark.parametrize(
    ("interval", "better", "margin", "expected"),
    [
        (None, "higher", None, "warming_up"),
        ((0.1, 2), "higher", None, "benefit"),
        ((0.1, 2), "lower", None, "harm"),
        ((-2, -0.1), "lower", None, "benefit"),
        ((-1e-9, 1e-9), "higher", None, "inconclusive"),
        ((0.1, 0.9), "higher", 1, "within_margin"),
        ((-0.9, -0.1), "higher", 1, "within_margin"),
        ((0.1, 2), "higher", 1, "inconclusive"),
        ((1.1, 2), "lower", 1, "harm"),
    ],
)
def test_verdict_follows_direction_and_margin(interval, better, margin, expected):
    outcome = Outcome(field="y", type="continuous", better=better, margin=margin)
    assert get_verdict(interval, outcome=outcome) == expected


def test_effect_alarm_suppresses_only_favorable_verdicts():
    verdicts = [get_verdict(interval, is_drifting=True) for interval in (BENEFIT, NEGLIGIBLE, HARM)]
    assert verdicts == ["inconclusive", "inconclusive", "harm"]


def test_missing_partition_suppresses_only_favorable_verdicts():
    verdicts = [
        get_verdict(interval, create_finding("incomplete")) for interval in (BENEFIT, NEGLIGIBLE, HARM, None)
    ]
    assert verdicts == ["unhealthy", "unhealthy", "harm", "warming_up"]


@pytest.mark.parametrize("interval", [BENEFIT, HARM, None])
def test_problem_with_unbounded_bias_is_unhealthy_for_any_interval(interval):
    assert get_verdict(interval, create_finding("row_order", math.inf)) == "unhealthy"


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"max_bias": 0.49}, "harm"),
        ({"max_bias": 0.51}, "unhealthy"),
        ({"design_effect": 8.9}, "harm"),
        ({"design_effect": 9.1}, "unhealthy"),
        # Trimming a fifth of the rows moves a mean by at most half a standard deviation.
        ({"control_loss": 0.19}, "harm"),
        ({"control_loss": 0.21}, "unhealthy"),
    ],
)
def test_harm_is_reported_unless_the_bias_bound_reaches_the_margin(bounds, expected):
    assert get_verdict(HARM, create_finding("rejects", **bounds)) == expected


def test_biases_of_different_kinds_add_and_those_of_one_kind_do_not():
    rejects, confounding = create_finding("rejects", 0.3), create_finding("confounding", 0.3)
    assert (get_verdict(HARM, rejects, rejects), get_verdict(HARM, rejects, confounding)) == (
        "harm",
        "unhealthy",
    )


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize(("true_arm_rate", "expected"), [(0.1, "unhealthy"), (0.15, "harm")])
@pytest.mark.parametrize(
    ("control_factors", "arm_factors"),
    [((1, 1), (2, 1)), ((0.2, 1), (1, 1)), ((1, 1), (1, 0.7)), ((1, 1.3), (1, 1))],
    ids=[
        "arm repeats failures",
        "control loses failures",
        "arm loses successes",
        "control repeats successes",
    ],
)
def test_harm_caused_by_lost_or_extra_rows_is_not_reported(
    better, true_arm_rate, expected, control_factors, arm_factors
):
    """The factors multiply an arm's failures and successes. Control's true failure rate is 0.1."""
    sizes, rates = [], []
    for rate, (failure_factor, success_factor) in (0.1, control_factors), (true_arm_rate, arm_factors):
        sizes.append(rate * failure_factor + (1 - rate) * success_factor)
        failure_rate = rate * failure_factor / sizes[-1]
        rates.append(failure_rate if better == "lower" else 1 - failure_rate)
    effect = rates[1] - rates[0]
    verdict = get_verdict(
        (effect - 0.001, effect + 0.001),
        create_finding("sample_ratio", log_size_ratio=math.log(sizes[1] / sizes[0])),
        outcome=Outcome(field="y", type="binary", better=better),
        levels=OutcomeLevels(*rates, 0.3),
    )
    assert verdict == expected
