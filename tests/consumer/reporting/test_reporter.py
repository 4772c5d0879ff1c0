import json

import msgspec
import numpy as np
import pytest

from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings
from consumer.processing.partition_summary import PartitionSummary
from consumer.reporting.reporter import Reporter
from estimators import OneStep, merge


def test_estimates_are_null_before_the_first_summary(create_experiment):
    (record,) = Reporter(create_experiment().settings).build_report(0, [0, 1]).records
    data = json.loads(record.model_dump_json())
    assert (data["n"], data["verdict"], data["time"]) == (0, "warming_up", "1970-01-01T00:00:00Z")
    assert all(data[key] is None for key in ("estimate", "interval", "decision_interval", "recent", "lift"))


@pytest.mark.parametrize("row_count", [1, 37, 137])
def test_rows_of_an_incomplete_minibatch_are_counted(create_experiment, row_count):
    assert create_experiment(2).send_and_analyze(row_count).n == row_count


def test_record_equals_the_library_result_for_the_same_partitions(create_experiment):
    experiment = create_experiment(3, propensity=None)
    rows = experiment.draw_rows(4000, 0.5)
    experiment.send(rows)
    batches = [rows.take(slice(start, None, 3)) for start in range(3)]
    effect = merge(
        OneStep("continuous").update(batch.covariates, batch.treatment, batch.outcomes).summary()
        for batch in batches
    ).effect()
    (record,) = experiment.run_analysis()
    assert (record.estimate, record.interval) == (effect.estimate, effect.interval)
    assert (record.verdict, record.offsets) == ("benefit", {"0": 1334, "1": 1333, "2": 1333})


def test_report_does_not_depend_on_serialization_or_summary_order(create_experiment):
    experiment = create_experiment(3, segments=["s"], unit="id")
    experiment.send_and_analyze(
        3000,
        segments=experiment.rng.choice(["a", "b"], 3000),
        units=experiment.rng.integers(1, 2**64, 3000, np.uint64),
    )
    other_reporter = Reporter(experiment.settings)
    for task in reversed(experiment.states):
        data = msgspec.msgpack.encode(task.get_summary().to_state(binary=True))
        other_reporter.add_summary(PartitionSummary.from_state(msgspec.msgpack.decode(data)), 0)
    assert other_reporter.build_report(0, range(3)) == experiment.report


def test_older_summary_does_not_replace_a_newer_one(create_experiment):
    experiment = create_experiment()
    experiment.send_and_analyze(200)
    older_summary = experiment.states[0].get_summary()
    experiment.send_and_analyze(200)
    experiment.reporter.add_summary(older_summary, 0)
    assert experiment.reporter.build_report(0, [0]).records[0].n == 400


def test_missing_partition_is_named_and_suppresses_benefit(create_experiment):
    experiment = create_experiment(2)
    assert experiment.send_and_analyze(2000, 1).verdict == "benefit"
    report = experiment.reporter.build_report(0, range(3))
    assert (report.records[0].verdict, report.experiments[0].partitions_expected) == ("unhealthy", 3)
    assert "missing: 2" in report.records[0].problems[0].message


def test_partition_is_stale_until_its_next_summary(create_experiment):
    experiment = create_experiment(2, is_live=True)
    experiment.send_and_analyze(2000, 1)
    experiment.reporter.add_summary(experiment.states[0].get_summary(), 60)
    assert "stale: 1" in experiment.reporter.build_report(60, range(2)).records[0].problems[0].message
    assert experiment.run_analysis(61)[0].verdict == "benefit"


def test_alpha_is_split_separately_for_overall_and_segment_effects():
    outcomes = [{"field": "y", "type": "continuous"}, {"field": "z", "type": "continuous"}]
    service = InProcessService(build_settings(0, arms=[1, 2], outcomes=outcomes, segments=["s"]))
    rng = np.random.default_rng(0)
    segments = rng.choice(["a", "b", "c"], 3000)
    service.send(
        build_rows(
            np.empty((3000, 0)), rng.integers(3, size=3000), rng.normal(size=(3000, 2)), segments=segments
        )
    )
    records, summary = service.run_analysis(), service.states[0].get_summary()
    code = next(code for code, label in summary.segment_labels[0].items() if label == "a")
    assert len({record.key for record in records}) == 16
    assert records[0].decision_interval == summary.estimator_summary.effect(alpha=0.05 / 4).interval
    assert records[4].segment == "s=a"
    assert (
        records[4].decision_interval
        == summary.estimator_summary.effect(1, 0, (0, code), alpha=0.05 / 12).interval
    )


def test_segment_is_omitted_if_a_partition_exceeded_its_segment_limit(create_experiment):
    experiment = create_experiment(2, segments=["s"])
    experiment.send(experiment.draw_rows(400, segments=["late", "first"] * 200), 0)
    experiment.send(experiment.draw_rows(400, segments=["first", *map(str, range(40)), *["late"] * 359]), 1)
    segments = {record.segment for record in experiment.run_analysis()}
    assert "s=first" in segments
    assert "s=late" not in segments


def test_recent_effect_is_computed_for_each_segment(create_experiment):
    experiment = create_experiment(2, segments=["s"])
    for partition, order in enumerate((["up", "down"], ["down", "up"])):
        labels = np.array(order * 5000)
        experiment.send(
            experiment.draw_rows(10_000, np.where(labels == "up", 1, -1), segments=labels), partition
        )
    recent = {record.segment: record.recent.estimate for record in experiment.run_analysis()}
    assert recent == pytest.approx({None: 0, "s=down": -1, "s=up": 1}, abs=0.12)


def test_idle_partition_drops_out_of_the_recent_effect(create_experiment):
    experiment = create_experiment(2)
    experiment.send_and_analyze(40_000, 1)
    record = experiment.send_and_analyze(40_000, -1, partition=0)
    assert record.recent.interval[0] < -1 < record.recent.interval[1] < -0.9


def test_recent_effect_uses_the_configured_weight(create_experiment):
    experiment = create_experiment(monitoring={"weight": "equal"})
    experiment.send_and_analyze(10_000, 1)
    assert experiment.send_and_analyze(10_000, -1).recent.estimate == pytest.approx(0, abs=0.06)


def test_idle_experiment_is_reported_again_with_the_new_time(create_experiment):
    experiment = create_experiment(is_live=True)
    first = experiment.send_and_analyze(500)
    (second,) = experiment.run_analysis(now=5)
    assert (second.time.timestamp(), second.model_copy(update={"time": first.time})) == (5, first)
