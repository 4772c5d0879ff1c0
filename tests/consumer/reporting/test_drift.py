import msgspec
import numpy as np
import pytest

from benchmarks import designs
from benchmarks.study.drift import run_pipeline_alarms
from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings
from consumer.processing.estimation_task import EstimationTask
from consumer.reporting.drift import DriftState
from consumer.reporting.reporter import Reporter
from estimators.categories import category_code


def get_effect_alarms(record):
    return [alarm for alarm in record.drift if alarm.kind == "effect"]


def serialize_state(storable):
    return msgspec.msgpack.encode(storable.to_state(binary=True))


@pytest.mark.parametrize("partition_count", [1, 12])
def test_harm_after_a_long_benefit_is_detected(create_experiment, partition_count):
    experiment = create_experiment(partition_count)
    assert experiment.send_and_analyze(100_000, 0.5, now=100).verdict == "benefit"
    record = experiment.send_and_analyze(5000, -0.5, now=105)
    (alarm,) = get_effect_alarms(record)
    assert (record.verdict, record.estimate > 0.4) == ("harm", True)
    assert (alarm.before, alarm.after) == pytest.approx((0.5, -0.5), abs=0.12)
    assert alarm.changed_offset == pytest.approx(100_000, abs=1500)
    assert alarm.changed_at.timestamp() == pytest.approx(100, abs=1.5)
    assert alarm.message.startswith("The effect of 1 on y fell by")


def test_buffered_rows_can_raise_an_alarm(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(30_000)
    while experiment.states[0].estimator.pending():
        experiment.send(experiment.draw_rows(100))
    assert get_effect_alarms(experiment.send_and_analyze(250, 3))


def test_first_analysis_of_a_backlog_detects_the_change(create_experiment):
    experiment = create_experiment(4)
    experiment.send(experiment.draw_rows(40_000, 0.5))
    record = experiment.send_and_analyze(20_000, -0.3)
    assert (record.verdict, len(get_effect_alarms(record))) == ("harm", 1)


def test_segment_verdicts_use_the_rows_since_the_change(create_experiment):
    experiment = create_experiment(2, segments=["s"])
    labels = np.array(["a", "a", "b", "b"] * 10_000)
    experiment.send_and_analyze(40_000, 1, segments=labels)
    experiment.send_and_analyze(8000, np.where(labels[:8000] == "a", -1, 1), segments=labels[:8000])
    assert {record.segment: record.verdict for record in experiment.report.records[1:]} == {
        "s=a": "harm",
        "s=b": "inconclusive",
    }


def test_benefit_is_reported_again_after_the_alarm_clears(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(20_000, 1)
    raised = experiment.send_and_analyze(3000, 0.4)
    still_active = experiment.send_and_analyze(10_000, 0.4)
    assert (still_active.verdict, get_effect_alarms(still_active)[0].id) == (
        "inconclusive",
        get_effect_alarms(raised)[0].id,
    )
    settled = experiment.send_and_analyze(12_000, 0.4)
    assert (settled.verdict, settled.drift) == ("benefit", [])
    assert settled.decision_interval[0] < 0.4 < settled.decision_interval[1] < settled.estimate
    assert experiment.report.experiments[0].cleared[0].id == get_effect_alarms(raised)[0].id


def test_live_alarm_stays_active_for_hold_seconds(create_experiment):
    experiment = create_experiment(is_live=True)
    experiment.send_and_analyze(5000)
    experiment.send_and_analyze(1000, 2)
    assert get_effect_alarms(experiment.send_and_analyze(20_000, 2, now=100))
    assert not experiment.run_analysis(now=121)[0].drift


@pytest.mark.parametrize("restores_state", [True, False])
def test_new_publisher_reports_the_same_alarm_id(create_experiment, restores_state):
    experiment = create_experiment(3)
    experiment.send_and_analyze(20_000, 1)
    (alarm,) = get_effect_alarms(experiment.send_and_analyze(3000, -1))
    stored_state, experiment.reporter = (
        serialize_state(experiment.reporter.drift_states["study"]),
        Reporter(experiment.settings),
    )
    if restores_state:
        experiment.reporter.drift_states["study"] = DriftState.from_state(
            msgspec.msgpack.decode(stored_state)
        )
    (later,) = get_effect_alarms(experiment.send_and_analyze(1000, -1, now=50))
    assert (later.id, later.raised_at == alarm.raised_at) == (alarm.id, restores_state)


def test_only_the_publisher_raises_alarms(create_experiment):
    experiment = create_experiment()
    experiment.send(experiment.draw_rows(5000))
    experiment.send(experiment.draw_rows(1000, 3))
    experiment.reporter.add_summary(experiment.states[0].get_summary(), 0)
    assert experiment.reporter.build_report(0, [0], detect_drift=False).records[0].drift == []
    assert experiment.reporter.drift_states["study"].revision == 0


def test_reset_discards_the_alarms(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(5000)
    assert experiment.send_and_analyze(1000, 3).drift
    reset_task = EstimationTask(experiment.settings.experiments[0], 0, generation=1)
    experiment.states = [experiment.pipeline.open_task("study", 0, reset_task)]
    record = experiment.send_and_analyze(2000, 1)
    assert (record.drift, record.since_change, record.verdict) == ([], None, "benefit")


def test_shift_in_the_outcome_mean_raises_no_effect_alarm(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(20_000, control_mean=1e9)
    (alarm,) = experiment.send_and_analyze(3000, control_mean=1e9 + 0.5).drift
    assert (alarm.kind, alarm.after - alarm.before) == ("outcome", pytest.approx(0.5, abs=0.08))


def test_shift_in_the_treated_fraction_raises_a_treatment_alarm(create_experiment):
    experiment = create_experiment(propensity="p")
    experiment.send_and_analyze(20_000, treated_fraction=0.2)
    (alarm,) = experiment.send_and_analyze(3000, treated_fraction=0.4).drift
    assert (alarm.kind, alarm.arm) == ("treatment", "1")
    assert (alarm.before, alarm.after) == pytest.approx((0.2, 0.4), abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values - 0.5, "The mean of w1 fell"),
        (lambda values: values * np.nan, "The share of rows without w1 rose"),
    ],
)
def test_covariate_shift_is_detected_despite_extreme_outliers(create_experiment, change, message):
    experiment = create_experiment(2)
    before, after = experiment.draw_rows(20_000), experiment.draw_rows(2000)
    before.covariates[[3, 9000], 1] = 1e20
    after.covariates[:, 1] = change(after.covariates[:, 1])
    experiment.send(before)
    experiment.send(after)
    (alarm,) = experiment.run_analysis()[0].drift
    assert (alarm.covariate, alarm.message[: len(message)]) == ("w1", message)


def test_shift_in_a_categorical_distribution_raises_one_alarm(create_experiment):
    experiment = create_experiment(2, numeric=["w0"], categorical=["shop"])
    codes = [category_code(label) for label in ("web", "phone", "store")]
    for row_count, probabilities in (
        (20_000, [0.5, 0.3, 0.2]),
        (3000, [0.3, 0.5, 0.2]),
        (3000, [0.3, 0.5, 0.2]),
    ):
        rows = experiment.draw_rows(row_count)
        rows.covariates[:, 1] = experiment.rng.choice(codes, row_count, p=probabilities)
        experiment.send(rows)
        experiment.run_analysis()
    (alarm,) = experiment.alarms.values()
    assert (alarm.covariate, abs(alarm.after - alarm.before)) == ("shop", pytest.approx(0.2, abs=0.04))


def test_serialized_size_is_bounded_when_hundreds_of_covariates_drift():
    service, rng = InProcessService(build_settings(500, propensity="p")), np.random.default_rng(0)
    for mean in (0, 1):
        service.send(
            build_rows(
                rng.normal(mean, size=(800, 500)), rng.integers(2, size=800), rng.normal(size=800), 0.5
            )
        )
    assert len(service.run_analysis()[0].drift) == 10
    assert len(serialize_state(service.reporter.drift_states["study"])) < 20_000
    assert len(serialize_state(service.states[0].get_summary())) < 100_000


def test_constant_outcome_raises_no_alarm(create_experiment):
    experiment = create_experiment(propensity=None)
    for _ in range(10):
        rows = experiment.draw_rows(2000)
        rows.outcomes[:] = 0.1
        experiment.send(rows)
        assert experiment.run_analysis()[0].drift == []


@pytest.mark.parametrize("partition_count", [1, 12])
def test_learner_convergence_raises_no_alarm(partition_count):
    assert run_pipeline_alarms(0, designs.build_nonlinear_design(), 40_000, 2500, partition_count)["all"] == 0


def test_restored_alarms_are_reported_before_the_first_summary(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(5000)
    raised, successor = experiment.send_and_analyze(1000, 3).drift, Reporter(experiment.settings)
    successor.drift_states = experiment.reporter.drift_states
    assert {alarm.id for alarm in successor.build_report(0, [0]).records[0].drift} == {
        alarm.id for alarm in raised
    }
