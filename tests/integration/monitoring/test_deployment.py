"""Static checks of deploy/ that need no Docker engine, Kubernetes cluster or Grafana."""

import json
import re
import sys
from pathlib import Path

import pytest

from consumer.config import load_settings
from deploy.grafana.generate import OUTPUT_DIRECTORY, render_dashboards
from tests.support.monitoring import DEPLOY_DIRECTORY, find_program, load_deploy_yaml, run_checker

RULES = [rule for group in load_deploy_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def services():
    output = run_checker(
        find_program("docker-compose"), "--file", DEPLOY_DIRECTORY / "compose.yml", "config", "--format=json"
    )
    return json.loads(output)["services"].values()


def test_compose_publishes_ports_only_on_loopback(services):
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_compose_mounts_files_that_exist(services):
    mounts = [mount for service in services for mount in service["volumes"] if mount["type"] == "bind"]
    assert {Path(mount["source"]).exists() for mount in mounts} == {True}


def test_the_manifests_pass_strict_validation():
    manifests = sorted((DEPLOY_DIRECTORY / "kubernetes").iterdir())
    output = run_checker(Path(sys.executable).with_name("kubernetes-validate"), "--strict", *manifests)
    assert output.count("passed for resource") == len(manifests)


def test_the_settings_of_both_deployments_load(tmp_path):
    (tmp_path / "olos.toml").write_text(load_deploy_yaml("kubernetes/settings.yml")["data"]["olos.toml"])
    (container,) = load_deploy_yaml("kubernetes/deployment.yml")["spec"]["template"]["spec"]["containers"]
    for directory in (tmp_path, DEPLOY_DIRECTORY):
        assert load_settings(directory / "olos.toml").http.port == container["ports"][0]["containerPort"]


def test_prometheus_accepts_its_configuration():
    output = run_checker(
        find_program("promtool"), "check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yml"
    )
    assert f"{len(RULES)} rules found" in output


def test_the_rules_pass_their_unit_tests():
    assert "SUCCESS" in run_checker(
        find_program("promtool"), "test", "rules", DEPLOY_DIRECTORY / "prometheus/alerts.test.yml"
    )


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_has_a_runbook_entry_and_firing_and_inactive_test_cases(rule):
    page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
    assert anchor == rule["alert"].lower()
    assert re.search(
        f"^## {rule['alert']}$", (DEPLOY_DIRECTORY.parent / page).read_text(encoding="utf-8"), re.M
    )
    tests = load_deploy_yaml("prometheus/alerts.test.yml")["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {"exp_alerts" in case for case in cases if case["alertname"] == rule["alert"]} == {True, False}


def test_the_committed_dashboards_are_current():
    committed_dashboards = {path: path.read_text(encoding="utf-8") for path in OUTPUT_DIRECTORY.iterdir()}
    assert committed_dashboards == render_dashboards(), "run `make dashboards`"


def test_every_aggregation_in_a_rule_keeps_the_deployment_labels():
    # OlosDown also reads `up`, which has no consumer_group label; its promtool cases cover that.
    expressions = " ".join(rule["expr"] for rule in RULES if rule["alert"] != "OlosDown")
    label_lists = re.findall(r"\b(?:by|on) \((.*?)\)", expressions)
    assert {tuple(labels.split(", ")[:3]) for labels in label_lists} == {
        ("job", "namespace", "consumer_group")
    }


def test_every_panel_and_annotation_selects_one_deployment():
    selectors = [
        (metric, matchers)
        for dashboard_json in render_dashboards().values()
        for expression in re.findall(r'"expr": (".*")', dashboard_json)
        for metric, matchers in re.findall(r"\b((?:olos|process)_\w+)(\{.*?\})?", json.loads(expression))
    ]
    assert len(selectors) > 30
    for metric, matchers in selectors:
        assert 'job="$job", namespace="$namespace"' in matchers, metric
        assert metric.startswith("process_") or 'consumer_group="$consumer_group"' in matchers, metric
