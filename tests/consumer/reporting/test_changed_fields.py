"""Problems caused by a producer whose fields change during an experiment."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings

EVEN_SPLIT = {"0": 0.5, "1": 0.5}


class SimulatedProducer(InProcessService):
    """Covariate w0 predicts the outcome, and confounds it unless the split is given. w1 only predicts it."""

    def __init__(self, partition_count=1, *, propensity=None, **outcome):
        outcomes = [{"field": "y", "type": "continuous"} | outcome]
        super().__init__(build_settings(2, propensity=propensity, outcomes=outcomes), partition_count)
        self.rng, self.is_randomized = np.random.default_rng(0), propensity is not None

    def send_and_analyze(self, row_count, change=None, effect=0.0):
        """Send rows after ``change`` has edited or replaced them, and return the estimate record."""
        covariates = self.rng.normal(size=(row_count, 2))
        propensity = 0.5 if self.is_randomized else expit(covariates[:, 0])
        treatment = (self.rng.random(row_count) < propensity).astype(int)
        outcome = self.rng.normal(10 + covariates.sum(axis=1) + effect * treatment)
        rows = build_rows(covariates + 5, treatment, outcome, 0.5 if self.is_randomized else None)
        self.send((change and change(rows)) or rows)
        return self.run_analysis()[0]


def get_problem_kinds(record):
    return [problem.kind for problem in record.problems]


def set_covariate(column, value, step=1):
    return lambda rows: rows.covariates[::step, column].fill(value)


def scale_covariate(factor):
    return lambda rows: replace(rows, covariates=rows.covariates * [factor, 1])


def set_outcomes(value, ratio=1.0):
    def overwrite_outcomes(rows):
        rows.outcomes[np.random.default_rng(1).random(len(rows)) < ratio] = value

    return overwrite_outcomes


@pytest.mark.parametrize("partition_count", [1, 12])
@pytest.mark.parametrize(
    "change",
    [set_covariate(0, np.nan), set_covariate(0, np.nan, step=4), set_covariate(0, 0), scale_covariate(0.001)],
    ids=["emptied", "emptied by one producer of four", "defaulted to zero", "scaled down"],
)
def test_changed_confounder_is_named_also_after_its_repair(change, partition_count):
    producer = SimulatedProducer(partition_count)
    assert producer.send_and_analyze(42_000).problems == []
    for record in producer.send_and_analyze(12_000, change), producer.send_and_analyze(12_000):
        assert (record.verdict, get_problem_kinds(record)) == ("unhealthy", ["confounding"])
        assert record.problems[0].message.startswith("w0 ")


@pytest.mark.parametrize("partition_count", [1, 12])
def test_confounder_with_a_default_value_at_first_is_a_problem(partition_count):
    producer = SimulatedProducer(partition_count)
    producer.send_and_analyze(8000, set_covariate(0, 5))
    assert get_problem_kinds(producer.send_and_analyze(16_000)) == ["confounding"]


def test_population_that_narrows_to_one_value_of_a_confounder_is_no_problem():
    producer = SimulatedProducer()
    producer.send_and_analyze(20_000)
    record = producer.send_and_analyze(100_000, lambda rows: rows.take(abs(rows.covariates[:, 0] - 5) < 0.1))
    assert record.problems == []


def test_real_change_of_effect_beside_a_change_of_population_is_no_problem():
    producer = SimulatedProducer()
    producer.send_and_analyze(20_000, effect=0.5)
    record = producer.send_and_analyze(20_000, lambda rows: rows.take(rows.covariates[:, 1] > 5), effect=-0.5)
    assert (record.verdict, record.problems) == ("harm", [])


def test_briefly_emptied_confounder_is_a_problem_only_while_it_is_empty():
    producer = SimulatedProducer()
    producer.send_and_analyze(100_000)
    assert get_problem_kinds(producer.send_and_analyze(200, set_covariate(0, np.nan))) == ["confounding"]
    assert producer.send_and_analyze(4000).problems == []


@pytest.mark.parametrize(("propensity", "column"), [(None, 1), (EVEN_SPLIT, 0)])
def test_emptied_covariate_that_does_not_confound_is_no_problem(propensity, column):
    producer = SimulatedProducer(propensity=propensity)
    producer.send_and_analyze(10_000)
    record = producer.send_and_analyze(20_000, set_covariate(column, np.nan))
    assert record.problems == []
    assert abs(record.estimate) < 3 * record.std_error


def test_confounder_that_is_absent_at_first_is_a_problem():
    producer = SimulatedProducer()
    producer.send_and_analyze(6000, set_covariate(0, np.nan))
    assert get_problem_kinds(producer.send_and_analyze(20_000)) == ["confounding"]


@pytest.mark.parametrize(("missing", "expected"), [(None, ["missing_outcomes"]), ("unknown", [])])
@pytest.mark.parametrize(("clean_row_count", "ratio"), [(100, 0.6), (60_000, 0.3)], ids=["heavy", "sudden"])
def test_heavy_or_sudden_loss_is_a_problem_unless_missing_is_configured(
    missing, expected, clean_row_count, ratio
):
    producer = SimulatedProducer(3, propensity=EVEN_SPLIT, missing=missing)
    producer.send_and_analyze(clean_row_count)
    record = producer.send_and_analyze(3000, set_outcomes(np.nan, ratio))
    assert get_problem_kinds(record) == expected
    assert all("missing = 0" in problem.message for problem in record.problems)


def test_past_period_of_heavy_loss_is_a_problem_and_a_short_outage_is_not():
    for ratio, expected in (0.9, ["missing_outcomes"]), (1.0, []):
        producer = SimulatedProducer(propensity=EVEN_SPLIT)
        producer.send_and_analyze(20_000)
        producer.send_and_analyze(1500, set_outcomes(np.nan, ratio))
        assert get_problem_kinds(producer.send_and_analyze(40_000)) == expected


@pytest.mark.parametrize(("missing", "value"), [("unknown", np.nan), (0, 0), (None, 0)])
def test_constant_or_blank_outcome_is_a_problem_for_any_missing_setting(missing, value):
    producer = SimulatedProducer(propensity=EVEN_SPLIT, missing=missing)
    assert producer.send_and_analyze(30_000, set_outcomes(value, 0.8)).problems == []
    assert get_problem_kinds(producer.send_and_analyze(1500, set_outcomes(value))) == ["missing_outcomes"]


def test_differential_attrition_explained_by_a_confounder_is_no_problem():
    def lose_by_confounder(rows):
        is_lost = np.random.default_rng(1).random(len(rows)) < expit(rows.covariates[:, 0] - 6.5)
        rows.outcomes[is_lost] = np.nan

    record = SimulatedProducer().send_and_analyze(30_000, lose_by_confounder)
    assert record.problems == []
    assert abs(record.estimate) < 3 * record.std_error


@pytest.mark.parametrize("factor", [0.001, 100])
def test_outcome_in_another_unit_is_a_problem(factor):
    producer = SimulatedProducer(2, propensity=EVEN_SPLIT, margin=0.1)
    assert producer.send_and_analyze(20_000, effect=-0.5).verdict == "harm"
    record = producer.send_and_analyze(
        3000, lambda rows: replace(rows, outcomes=rows.outcomes * factor), effect=-0.5
    )
    assert (record.verdict, get_problem_kinds(record)) == ("unhealthy", ["rescaled_outcome"])


@pytest.mark.parametrize("partition_count", [1, 12])
def test_unit_that_changes_early_in_one_arm_is_a_problem(partition_count):
    def rescale_arm(rows):
        rows.outcomes[rows.treatment == 1] /= 1000

    producer = SimulatedProducer(partition_count, propensity=EVEN_SPLIT, better="lower")
    producer.send_and_analyze(1200, effect=1)
    record = producer.send_and_analyze(30_000, rescale_arm, effect=1)
    assert (record.verdict, get_problem_kinds(record)) == ("unhealthy", ["rescaled_outcome"])


def test_tenfold_slowdown_is_not_a_change_of_unit():
    producer = SimulatedProducer(12, propensity=EVEN_SPLIT)
    producer.send_and_analyze(10_000)
    assert (
        producer.send_and_analyze(5000, lambda rows: replace(rows, outcomes=rows.outcomes * 10)).problems
        == []
    )


def test_sorted_rows_do_not_fail_the_sample_ratio_of_the_latest_window():
    producer = SimulatedProducer(propensity=EVEN_SPLIT)
    record = producer.send_and_analyze(
        20_000, lambda rows: rows.take(rows.outcomes[:, 0].argsort()), effect=-1
    )
    assert (record.verdict, record.problems) == ("harm", [])


def test_recent_sample_ratio_mismatch_is_detected_after_many_valid_rows():
    producer = SimulatedProducer(propensity=EVEN_SPLIT)
    producer.send_and_analyze(400_000)
    record = producer.send_and_analyze(
        3000, lambda rows: rows.take((rows.treatment == 0) | (np.arange(3000) % 2 == 0))
    )
    assert get_problem_kinds(record) == ["sample_ratio"]
    assert record.problems[0].message.startswith("The latest")


def test_reversal_is_reported_in_rows_ordered_by_outcome():
    def sort_by_outcome(rows):
        return rows.take(np.argsort(-rows.outcomes[:, 0]))

    producer = SimulatedProducer(propensity=EVEN_SPLIT)
    for _ in range(8):
        record = producer.send_and_analyze(5000, sort_by_outcome, effect=0.5)
    assert (record.verdict, record.recent, record.since_change) == ("benefit", None, None)
    assert "harm" in [producer.send_and_analyze(5000, sort_by_outcome, effect=-0.5).verdict for _ in range(3)]
