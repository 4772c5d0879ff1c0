"""Deployments that share one Prometheus and one Alertmanager do not mask each other's alerts."""

from contextlib import ExitStack

from consumer.config import HttpSettings
from consumer.config.kafka import KafkaSettings
from consumer.http.server import run_http_server
from consumer.metrics.worker_status import WorkerStatus
from tests.support.monitoring import (
    find_program,
    run_alertmanager,
    run_checker,
    run_prometheus,
    serve_webhook,
)
from tests.support.reports import create_record, create_report, create_settings
from tests.support.waiting import wait_until


def create_worker_status(group, estimate):
    """Return the status of a publisher in ``group`` whose only record is ``unhealthy``."""
    status = WorkerStatus(create_settings().model_copy(update={"kafka": KafkaSettings(group=group)}))
    problems = [{"kind": "rejects", "message": "Fix the producer."}]
    status.update_report(
        create_report(create_record(estimate=estimate, verdict="unhealthy", problems=problems)),
        is_publisher=True,
    )
    return status


def test_unhealthy_harm_pages_and_a_stopped_group_is_down_while_another_is_up(tmp_path):
    with (
        ExitStack() as production,
        run_http_server(create_worker_status("staging", 0.06), HttpSettings(port=0)) as staging_port,
        serve_webhook() as (url, alerts),
        run_alertmanager(tmp_path, url) as address,
    ):
        port = production.enter_context(
            run_http_server(create_worker_status("production", -0.06), HttpSettings(port=0))
        )
        with run_prometheus(tmp_path, [staging_port, port], address) as run_query:
            wait_until(lambda: alerts, "a notification")
            labels = [alert["labels"] for alert in alerts]
            assert {(row["alertname"], row["severity"], row["consumer_group"]) for row in labels} == {
                ("OlosHarm", "critical", "production")
            }
            assert run_query('ALERTS{alertname="OlosDown"}') == []

            production.close()
            wait_until(lambda: run_query('ALERTS{alertname="OlosDown"}'), "a pending OlosDown")
            down_series = run_query('ALERTS{alertname="OlosDown"}')
            assert [series["metric"]["consumer_group"] for series in down_series] == ["production"]


def test_a_down_deployment_inhibits_neither_harm_nor_another_deployment(tmp_path):
    down = {"job": "olos", "namespace": "staging", "consumer_group": "olos"}
    expected_alerts = [
        down | {"alertname": "OlosDown"},
        down | {"alertname": "OlosHarm"},
        down | {"alertname": "OlosSegmentHarm"},
        *(down | {"alertname": "OlosNotPublishing", label: "other"} for label in down),
    ]
    inhibited_alert = down | {"alertname": "OlosNotPublishing"}
    with serve_webhook() as (url, alerts), run_alertmanager(tmp_path, url) as address:
        command = [find_program("amtool"), f"--alertmanager.url=http://{address}", "alert"]
        for labels in [*expected_alerts, inhibited_alert]:
            run_checker(*command, "add", *(f"{name}={value}" for name, value in labels.items()))
        wait_until(lambda: len(alerts) >= len(expected_alerts), "every notification")
        assert sorted(sorted(alert["labels"].items()) for alert in alerts) == sorted(
            sorted(labels.items()) for labels in expected_alerts
        )
        # Each alert was notified in a separate group, so none waits for another's group_interval.
        assert all(alert["group_labels"] == alert["labels"] for alert in alerts)
        assert run_checker(*command, "query", "--inhibited").count("OlosNotPublishing") == 1
