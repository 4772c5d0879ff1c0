"""Three seeds of every robustness cell. A criterion fails when two of the three runs violate it."""

import pytest

from benchmarks.study import robustness

RUN_COUNT = 3


@pytest.mark.parametrize("cell", robustness.CELLS, ids=lambda cell: cell.name)
def test_cell_meets_every_target(cell):
    findings = cell.evaluate([cell.run(seed) for seed in range(RUN_COUNT)])
    assert findings
    assert [finding for finding in findings if finding.passed is not True] == []


@pytest.mark.parametrize(
    ("effect", "outcome", "expected"),
    [
        (0.0, {}, "inconclusive"),
        (0.1, {}, "benefit"),
        (0.1, {"better": "lower"}, "harm"),
        (-0.1, {"margin": 0.05}, "harm"),
        (-0.1, {"margin": 0.2}, "within_margin"),
    ],
)
def test_true_verdict_follows_direction_and_margin(effect, outcome, expected):
    scenario = robustness.Scenario("test", lambda rng: {}, (), effect, outcome=outcome)
    assert scenario.get_true_verdict() == expected
