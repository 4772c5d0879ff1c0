"""Prometheus and Alertmanager on loopback, configured from deploy/ except for addresses and intervals."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.support.http_client import fetch_text
from tests.support.ports import HOST, find_free_port
from tests.support.programs import require_program
from tests.support.waiting import wait_until

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def find_program(name):
    return require_program(name, "on Debian, .ci/tools installs it")


def run_checker(name, *arguments, **options):
    """Run ``name`` with ``arguments``, assert that it exits with 0, and return its standard output."""
    result = subprocess.run([name, *arguments], capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def load_deploy_yaml(path):
    return yaml.safe_load((DEPLOY_DIRECTORY / path).read_text(encoding="utf-8"))


@contextmanager
def serve_webhook():
    """Yield a webhook URL and the list of received alerts, each with its notification's ``group_labels``."""
    alerts = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            alerts.extend(alert | {"group_labels": body["groupLabels"]} for alert in body["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer((HOST, 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{HOST}:{server.server_port}", alerts
        finally:
            server.shutdown()


@contextmanager
def run_alertmanager(directory, webhook_url):
    config = load_deploy_yaml("prometheus/alertmanager.yml")
    config["receivers"][0]["webhook_configs"] = [{"url": webhook_url}]
    options = [f"--storage.path={directory / 'silences'}", "--cluster.listen-address="]
    with _run_server("prometheus-alertmanager", directory, config, options) as address:
        yield address


@contextmanager
def run_prometheus(directory, worker_ports, alertmanager_address):
    """Scrape ``worker_ports``, and yield a function that returns the result of a PromQL expression."""
    config = load_deploy_yaml("prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY_DIRECTORY / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"] = [{"static_configs": [{"targets": [alertmanager_address]}]}]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"{HOST}:{port}" for port in worker_ports]}]
    with _run_server(
        "prometheus", directory, config, [f"--storage.tsdb.path={directory / 'series'}"]
    ) as address:

        def run_query(expression):
            response = fetch_text(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
            assert response, f"Prometheus rejected {expression}"
            return json.loads(response)["data"]["result"]

        yield run_query


@contextmanager
def _run_server(name, directory, config, options):
    address, config_file = f"{HOST}:{find_free_port()}", directory / f"{name}.yml"
    config_file.write_text(yaml.safe_dump(config))
    command = [
        find_program(name),
        f"--config.file={config_file}",
        f"--web.listen-address={address}",
        *options,
    ]

    def is_ready():
        assert process.poll() is None, f"{name} exited with {process.returncode}"
        return fetch_text(f"http://{address}/-/ready")

    with subprocess.Popen([*command, "--log.level=warn"]) as process:
        try:
            wait_until(is_ready, f"{name} to be ready")
            yield address
        finally:
            process.kill()
