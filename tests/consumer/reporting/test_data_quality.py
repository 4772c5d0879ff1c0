import numpy as np
import pytest

from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings
from consumer.decoding import Decoder, RejectedRecord, RejectionReason
from tests.support import inputs


def create_rejections(count, reason=RejectionReason.MALFORMED, arm=None):
    return [RejectedRecord(index, reason, "", arm) for index in range(count)]


@pytest.mark.parametrize("partition_count", [1, 24])
def test_arm_without_rows_is_a_sample_ratio_mismatch(partition_count):
    service = InProcessService(
        build_settings(0, arms=[1, 2], propensity=dict.fromkeys("012", 0.333)), partition_count
    )
    rng = np.random.default_rng(0)
    service.send(build_rows(np.empty((1200, 0)), rng.permutation([0, 1] * 600), rng.normal(size=1200), 1 / 3))
    for record in service.run_analysis():
        assert record.verdict == "unhealthy"
        assert [problem.kind for problem in record.problems].count("sample_ratio") == 1


def test_logged_ramp_is_a_sample_ratio_mismatch_only_after_treated_rows_are_lost(create_experiment):
    experiment = create_experiment(propensity="p")
    for treated_fraction in (0.05, 0.2, 0.5):
        assert experiment.send_and_analyze(5000, treated_fraction=treated_fraction).problems == []
    rows = experiment.draw_rows(40_000)
    experiment.send(rows.take((rows.treatment == 0) | (experiment.rng.random(40_000) > 0.1)))
    assert experiment.find_problem_kinds() == ["sample_ratio"]


def test_units_repeated_across_partitions_are_detected(create_experiment):
    experiment = create_experiment(2, unit="id")
    units = experiment.rng.integers(1, 2**64, 5000, np.uint64)
    assert experiment.send_and_analyze(5000, units=units, partition=0).problems == []
    experiment.send(experiment.draw_rows(1000, units=units[:1000]), 1)
    assert experiment.find_problem_kinds() == ["repeated_units"]


def test_rows_without_a_unit_id_are_not_repeated_units(create_experiment):
    assert create_experiment(unit="id").send_and_analyze(1000, units=np.zeros(1000, np.uint64)).problems == []


@pytest.mark.parametrize(("rejected_count", "expected"), [(60, []), (300, ["rejects"])])
def test_high_rejection_rate_is_a_problem(create_experiment, rejected_count, expected):
    experiment = create_experiment()
    experiment.send(experiment.draw_rows(2000), rejects=create_rejections(rejected_count))
    assert experiment.find_problem_kinds() == expected


def test_recent_rejections_are_a_problem_until_valid_records_follow(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(50_000)
    experiment.send(experiment.draw_rows(100), rejects=create_rejections(500))
    assert experiment.find_problem_kinds() == ["rejects"]
    assert experiment.send_and_analyze(10_000).problems == []


def test_differential_attrition_of_one_outcome_does_not_affect_another(create_experiment):
    experiment = create_experiment(
        outcomes=[{"field": "y", "type": "continuous"}, {"field": "z", "type": "continuous"}]
    )
    rows = experiment.draw_rows(4000)
    is_lost = experiment.rng.random(4000) < 0.1 + 0.1 * rows.treatment
    rows.outcomes = np.column_stack([rows.outcomes, np.where(is_lost, np.nan, rows.outcomes[:, 0])])
    experiment.send(rows)
    assert [[problem.kind for problem in record.problems] for record in experiment.run_analysis()] == [
        [],
        ["missing_outcomes"],
    ]


def test_offset_gap_is_published_under_a_new_generation(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(1000)
    experiment.states[0].record_gap(1500)
    record = experiment.send_and_analyze(1000)
    assert (record.verdict, record.position, record.n) == ("unhealthy", (1, 2500), 2000)
    assert record.problems[0].message.startswith("Up to 500 records")


@pytest.mark.parametrize(("propensity", "expected"), [(None, [True]), ("p", [])])
def test_absent_covariate_is_a_problem_only_with_an_estimated_propensity(
    create_experiment, propensity, expected
):
    experiment = create_experiment(2, propensity=propensity)
    rows = experiment.draw_rows(1000)
    rows.covariates[:, 1] = np.nan
    experiment.send(rows)
    assert [
        "a value for w1," in problem.message for problem in experiment.run_analysis()[0].problems
    ] == expected


def find_unmatched_problems(records, **overrides):
    """Process ``records`` on two partitions. Return each estimate's verdict and ``unmatched`` messages."""
    settings = inputs.build_settings(numeric=[], **overrides)
    service, indices = InProcessService(settings, 2), np.arange(len(records))
    service.pipeline.process_batch(
        Decoder(settings).decode(inputs.encode_records(records)), indices % 2, indices // 2
    )
    return [
        (record.verdict, [problem.message for problem in record.problems if problem.kind == "unmatched"])
        for record in service.run_analysis()
    ]


def create_orders(order_count):
    """One order in 40 is paid, and one in 41 is in a small arm."""
    arms = np.random.default_rng(0).choice(
        ["control", "new", "canary"], order_count, p=[20 / 41, 20 / 41, 1 / 41]
    )
    return [
        {"arm": arm, "y": "paid" if index % 40 == 0 else "left", "os": "ios"}
        for index, arm in enumerate(arms)
    ]


def create_order_settings(**overrides):
    """Return experiment settings for the orders. ``overrides`` override those of the outcome."""
    return {
        "arms": ["new", "canary"],
        "outcomes": [{"field": "y", "type": "binary", "success": "paid"} | overrides],
    }


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        (create_order_settings(success="payed"), "None of 2,000 rows has y = 'payed'"),
        (
            create_order_settings(success="payed", failure="left"),
            "y = 'payed', while 50 records were rejected",
        ),
        (create_order_settings(field="why"), "None of 2,000 records has a value for why"),
        (create_order_settings() | {"where": {"os": "iso"}}, "All 2,000 records were left out by `where`"),
        (create_order_settings() | {"arms": ["new", "canery"]}, "No row has arm = 'canery'"),
    ],
)
def test_unmatched_name_is_reported_after_enough_records(overrides, expected_text):
    verdict, (message,) = find_unmatched_problems(create_orders(2000), **overrides)[-1]
    assert verdict == "unhealthy"
    assert expected_text in message
    assert find_unmatched_problems(create_orders(500), **overrides)[-1][1] == []


def test_absent_outcome_does_not_affect_another():
    outcomes = [*create_order_settings()["outcomes"], {"field": "spend", "type": "continuous"}]
    results = find_unmatched_problems(create_orders(2000), **create_order_settings() | {"outcomes": outcomes})
    assert [len(messages) for _, messages in results] == [0, 0, 1, 1]


@pytest.mark.parametrize("success", ["paid", "left"])
def test_success_value_that_occurs_is_not_unmatched(success):
    assert find_unmatched_problems(create_orders(2000), **create_order_settings(success=success))[0][1] == []


def test_absent_success_is_not_unmatched_if_failure_is_configured():
    records = [record | {"y": "left"} for record in create_orders(2000)]
    assert find_unmatched_problems(records, **create_order_settings(failure="left"))[0] == ("warming_up", [])
