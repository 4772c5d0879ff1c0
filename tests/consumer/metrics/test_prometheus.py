import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from consumer.config.kafka import KafkaSettings
from consumer.metrics.prometheus import (
    DECISION_HARM_METRIC,
    ESTIMATE_METRICS,
    EXPERIMENT_METRICS,
    JOIN_METRICS,
    WORKER_METRICS,
    create_registry,
)
from consumer.metrics.worker_status import WorkerStatus
from consumer.reporting.schemas import DriftKind, ProblemKind
from tests.support.reports import (
    create_alarm,
    create_empty_record,
    create_record,
    create_report,
    create_settings,
)

ROOT = Path(__file__).parents[3]
METRIC_NAMES = {
    definition.name
    for definition in [
        *ESTIMATE_METRICS,
        DECISION_HARM_METRIC,
        *EXPERIMENT_METRICS,
        *JOIN_METRICS,
        *WORKER_METRICS,
    ]
}


@pytest.fixture
def status():
    return WorkerStatus(create_settings())


def scrape_samples(status, name, label="segment"):
    families = text_string_to_metric_families(generate_latest(create_registry(status)).decode())
    return {
        sample.labels.get(label): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("olos_effect", 0.06),
        ("olos_effect_lower", 0.05),
        ("olos_effect_upper", 0.07),
        ("olos_decision_lower", 0.048),
        ("olos_recent_effect_upper", 0.06),
        ("olos_unadjusted_effect", -0.03),
        ("olos_lift", 0.2),
        ("olos_observations", 10_000),
        ("olos_arm_observations", 1000),
        ("olos_control_observations", 9000),
    ],
)
def test_the_publisher_exports_each_record(status, name, value):
    status.update_report(
        create_report(create_record(), create_record(segment="city=Oslo")), is_publisher=True
    )
    assert scrape_samples(status, name) == pytest.approx({"": value, "city=Oslo": value})


def test_none_has_no_series_and_zero_has_one(status):
    status.update_report(
        create_report(create_record(estimate=0.0), create_empty_record(segment="city=Oslo")),
        is_publisher=True,
    )
    assert scrape_samples(status, "olos_effect") == {"": 0}
    assert scrape_samples(status, "olos_effect_lower").keys() == {""}
    assert scrape_samples(status, "olos_last_checkpoint_timestamp_seconds") == {}


def test_verdicts_and_drift_kinds_are_one_hot_encoded(status):
    status.update_report(
        create_report(create_record(verdict="harm", drift=[create_alarm()])), is_publisher=True
    )
    assert scrape_samples(status, "olos_drift", "kind") == {
        "effect": 1,
        "outcome": 0,
        "treatment": 0,
        "covariate": 0,
    }
    verdicts = scrape_samples(status, "olos_verdict", "verdict")
    assert (verdicts.pop("harm"), list(verdicts.values())) == (1, [0] * 5)


@pytest.mark.parametrize(
    ("outcome", "interval", "expected"),
    [
        ({}, (-0.09, -0.05), {"": 1}),
        ({}, (-0.09, 0.01), {"": 0}),
        ({}, (0.05, 0.09), {"": 0}),
        ({"better": "lower"}, (0.05, 0.09), {"": 1}),
        ({"better": "lower"}, (-0.09, -0.05), {"": 0}),
        ({"margin": 0.06}, (-0.09, -0.05), {"": 0}),
        ({}, None, {}),
    ],
)
def test_harm_is_read_from_the_decision_interval_of_an_unhealthy_record(outcome, interval, expected):
    status = WorkerStatus(create_settings(**outcome))
    status.update_report(
        create_report(create_record(verdict="unhealthy", decision_interval=interval)), is_publisher=True
    )
    assert scrape_samples(status, "olos_decision_harm") == expected


def test_a_problem_is_exported_while_the_verdict_is_harm(status):
    problems = [{"kind": "rejects", "message": "Fix the producer."}]
    status.update_report(
        create_report(create_record(estimate=-0.06, verdict="harm", problems=problems)), is_publisher=True
    )
    assert scrape_samples(status, "olos_problem", "kind")["rejects"] == 1


def test_every_series_has_the_consumer_group_label():
    status = WorkerStatus(create_settings().model_copy(update={"kafka": KafkaSettings(group="production")}))
    status.update_report(create_report(create_record()), is_publisher=True)
    families = [family for family in create_registry(status).collect() if family.name.startswith("olos_")]
    groups = {sample.labels["consumer_group"] for family in families for sample in family.samples}
    assert groups == {"production"}


def test_a_removed_record_has_no_series(status):
    status.update_report(
        create_report(create_record(), create_record(segment="city=Oslo")), is_publisher=True
    )
    status.update_report(create_report(create_record()), is_publisher=True)
    assert scrape_samples(status, "olos_effect").keys() == {""}


def test_a_worker_that_stops_publishing_exports_no_estimates(status):
    status.update_report(create_report(create_record()), is_publisher=True)
    status.update_report(create_report(create_record()), is_publisher=False)
    assert scrape_samples(status, "olos_effect") == scrape_samples(status, "olos_partitions_merged") == {}
    assert scrape_samples(status, "olos_publisher") == {None: 0}


def test_a_stalled_publisher_exports_no_estimates(status, monkeypatch):
    status.update_report(create_report(create_record()), is_publisher=True)
    monkeypatch.setattr(inspect.getmodule(WorkerStatus), "LIVENESS_TIMEOUT_SECONDS", 0)
    assert scrape_samples(status, "olos_effect") == {}


def test_counters_start_at_zero(status):
    status.metrics.rejection_counts["coupon", "empty"] += 2
    rejection_counts = scrape_samples(status, "olos_rejects_total", "reason")
    assert (rejection_counts["empty"], rejection_counts["malformed"]) == (2, 0)
    assert scrape_samples(status, "olos_checkpoint_failures_total") == {None: 0}


def test_an_unknown_lag_is_absent(status):
    status.metrics.lag_by_partition = {0: 7, 1: None}
    assert scrape_samples(status, "olos_lag_messages", "partition") == {"0": 7}
    assert scrape_samples(status, "olos_partitions_assigned") == {None: 2}


def test_label_values_are_escaped(status):
    arm = 'é\\"} 1\nolos_effect{arm="forged'
    status.update_report(create_report(create_record(arm=arm)), is_publisher=True)
    assert scrape_samples(status, "olos_effect", "arm") == {arm: 0.06}


def find_metric_names(path):
    return set(re.findall(r"\bolos_[a-z_]+", (ROOT / path).read_text(encoding="utf-8")))


def test_the_documented_metrics_equal_the_exported_metrics():
    assert find_metric_names("docs/output.md") == METRIC_NAMES


@pytest.mark.parametrize("path", ["deploy/prometheus/alerts.yml", "docs/runbook.md"])
def test_alerts_name_only_metrics_that_exist(path):
    assert find_metric_names(path) <= METRIC_NAMES


@pytest.mark.parametrize("kind", [*get_args(ProblemKind), *get_args(DriftKind)])
def test_the_runbook_explains_every_kind_that_an_alert_can_name(kind):
    assert f"`{kind}`" in (ROOT / "docs/runbook.md").read_text(encoding="utf-8")
