"""End to end from Kafka to a webhook, with the experiment, traffic, rules and dashboards of deploy/."""

import json
import re
from functools import partial
from string import Template

from consumer.config import load_settings
from tests.support.event_scenario import generate_events, get_past_time
from tests.support.monitoring import (
    DEPLOY_DIRECTORY,
    find_program,
    load_deploy_yaml,
    run_alertmanager,
    run_checker,
    run_prometheus,
    serve_webhook,
)
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

VARIABLES = {
    "job": "olos",
    "namespace": "",
    "experiment": "coupon",
    "outcome": "purchase",
    "arm": "coupon",
    "__rate_interval": "1m",
}


def list_dashboard_queries():
    for path in (DEPLOY_DIRECTORY / "grafana/dashboards").iterdir():
        dashboard = json.loads(path.read_text(encoding="utf-8"))
        yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
        yield from (annotation["expr"] for annotation in dashboard["annotations"].get("list", []))
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                yield f'{selector} and on ({label}) {{job="$job", {label}="${label}"}}'


def send_traffic(service, *options):
    """Run the Compose stack's traffic command. ``options`` override its options."""
    command = load_deploy_yaml("compose.yml")["services"]["traffic"]["command"]
    result = run_olos(*command, "--config", service.config_path, "--rate=1000000", *options)
    assert result.returncode == 0, result.stderr


def get_critical_alerts(alerts):
    critical_alerts = [alert for alert in alerts if alert["labels"]["severity"] == "critical"]
    return {alert["labels"]["alertname"]: alert["annotations"]["description"] for alert in critical_alerts}


def assert_queries_return_data(queries, run_query, service, worker):
    settings = load_settings(service.config_path)
    variables = VARIABLES | {
        "consumer_group": settings.kafka.group,
        "experiment": settings.experiments[0].name,
    }
    for query in queries:  # A scrape timeout briefly marks every series stale.
        expression = Template(query).substitute(variables)
        wait_until(partial(run_query, expression), f"a series from {expression}")
    run_checker(find_program("promtool"), "check", "metrics", input=worker.fetch_text("/metrics"))


def test_an_effect_reversal_pages_and_every_dashboard_query_returns_data(service, topics, tmp_path):
    config_text = (DEPLOY_DIRECTORY / "olos.toml").read_text(encoding="utf-8")
    service.configure(config_text[config_text.index("[[experiments]]") :], checkpoint_seconds=1)
    topics.create(service.input_topic, 2)
    worker = service.start()
    with (
        serve_webhook() as (url, alerts),
        run_alertmanager(tmp_path, url) as address,
        run_prometheus(tmp_path, [worker.port], address) as run_query,
    ):
        send_traffic(service, "--rows=100000", "--seed=1")
        service.wait_for_offsets(100_000)
        wait_until(lambda: run_query('olos_verdict{verdict="benefit", segment=""} == 1'), "a benefit")
        assert run_query('ALERTS{alertname=~"OlosHarm|OlosDrift|OlosUnhealthy"}') == []

        topics.send(service.input_topic, [b"not JSON"])
        send_traffic(service, "--rows=40000", "--seed=2", "--flip-after=0")
        expected_alerts = {
            "OlosHarm": "In coupon, arm coupon makes purchase worse than control does.",
            "OlosDrift": "In coupon, effect drift affects purchase under arm coupon.",
        }
        wait_until(
            lambda: get_critical_alerts(alerts).keys() >= expected_alerts.keys(), "the harm and drift alerts"
        )
        assert get_critical_alerts(alerts).items() >= expected_alerts.items()
        # A segment's interval can show harm before the whole population's does.
        assert get_critical_alerts(alerts).keys() - expected_alerts.keys() <= {"OlosSegmentHarm"}

        queries = [query for query in list_dashboard_queries() if "olos_join_" not in query]
        assert len(queries) > 30
        assert_queries_return_data(queries, run_query, service, worker)


def test_every_dashboard_query_of_the_join_returns_data(event_scenario, tmp_path):
    event_scenario.send_history(*generate_events(2000, get_past_time(30), 3 * 86_400))
    worker = event_scenario.start()
    with (
        serve_webhook() as (url, _),
        run_alertmanager(tmp_path, url) as address,
        run_prometheus(tmp_path, [worker.port], address) as run_query,
    ):
        queries = [query for query in list_dashboard_queries() if "olos_join_" in query]
        assert len(queries) >= 8
        assert_queries_return_data(queries, run_query, event_scenario, worker)
