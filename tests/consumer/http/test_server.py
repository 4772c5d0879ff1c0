import inspect
import socket
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from consumer.config import HttpSettings
from consumer.errors import OlosError
from consumer.http.server import run_http_server
from consumer.metrics.worker_status import WorkerStatus
from tests.support.ports import HOST
from tests.support.reports import create_record, create_report, create_settings


@pytest.fixture
def status():
    return WorkerStatus(create_settings())


@pytest.fixture
def port(status):
    with run_http_server(status, HttpSettings(port=0)) as port:
        yield port


def send_get_request(port, path):
    connection = HTTPConnection(HOST, port, timeout=30)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_a_worker_is_alive_at_startup_and_ready_once_restored(status, port):
    assert (send_get_request(port, "/healthz")[0], send_get_request(port, "/readyz")[0]) == (200, 503)
    status.set_ready(True)
    assert send_get_request(port, "/readyz")[0] == 200


def test_probes_fail_after_the_liveness_timeout(status, port, monkeypatch):
    status.set_ready(True)
    monkeypatch.setattr(inspect.getmodule(WorkerStatus), "time", SimpleNamespace(monotonic=lambda: 1e12))
    assert (send_get_request(port, "/healthz")[0], send_get_request(port, "/readyz")[0]) == (503, 503)
    assert "poll loop is stalled" in send_get_request(port, "/")[1]
    status.record_heartbeat()
    assert send_get_request(port, "/healthz")[0] == 200


def test_a_non_publisher_serves_the_status_page(status, port):
    assert "No estimates yet" in send_get_request(port, "/")[1]
    status.update_report(create_report(create_record()), is_publisher=False)
    assert "+0.0600" in send_get_request(port, "/?range=hour")[1]


def test_an_idle_connection_does_not_block_a_scrape(port):
    with socket.create_connection((HOST, port)):
        assert 'olos_messages_total{consumer_group="olos"} 0.0' in send_get_request(port, "/metrics")[1]


def test_an_unknown_path_returns_404(port):
    assert send_get_request(port, "/health")[0] == 404


def test_a_bind_error_names_the_port_and_its_setting(status, port):
    with (
        pytest.raises(OlosError, match=f"{port}.*OLOS_HTTP__PORT"),
        run_http_server(status, HttpSettings(port=port)),
    ):
        pass
