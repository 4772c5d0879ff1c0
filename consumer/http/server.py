"""The HTTP endpoints of a worker: metrics, health checks and the status page."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs, urlsplit

from prometheus_client import generate_latest

from consumer.config import HttpSettings
from consumer.errors import OlosError
from consumer.metrics.prometheus import create_registry
from consumer.metrics.worker_status import WorkerStatus
lazy from consumer.http.page import render_status_page  # Most workers never serve the page.

_TEXT_CONTENT_TYPE = "text/plain; charset=utf-8"
_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@contextmanager
def run_http_server(worker_status: WorkerStatus, http: HttpSettings) -> Iterator[int]:
    """Serve ``worker_status`` at the address in ``http`` on a background thread. Yield the bound port."""
    try:
        server = _StatusServer(worker_status, http)
    except OSError as error:
        raise OlosError(
            f"cannot listen on {http.host}:{http.port} ({error.strerror}); "
            "set [http] host and port, or OLOS_HTTP__PORT"
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class _StatusServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, worker_status: WorkerStatus, http: HttpSettings) -> None:
        self.address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
        self.worker_status = worker_status
        self.registry = create_registry(worker_status)
        super().__init__((http.host, http.port), _RequestHandler)


class _RequestHandler(BaseHTTPRequestHandler):
    server: _StatusServer
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.wfile.write(self._send_headers())

    def do_HEAD(self) -> None:
        self._send_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log, which probes and scrapes would flood."""

    def _send_headers(self) -> bytes:
        """Send the response's status line and headers, and return its body."""
        status, content_type, body = self._route_request()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return body

    def _route_request(self) -> tuple[HTTPStatus, str, bytes]:
        worker_status, url = self.server.worker_status, urlsplit(self.path)
        match url.path:
            case "/metrics":
                return HTTPStatus.OK, _METRICS_CONTENT_TYPE, generate_latest(self.server.registry)
            case "/healthz":
                return _build_probe_response(worker_status.is_alive, b"the poll loop is stalled\n")
            case "/readyz":
                return _build_probe_response(worker_status.is_ready, b"the state is not restored\n")
            case "/":
                page = render_status_page(
                    worker_status, last_hour=parse_qs(url.query).get("range") == ["hour"]
                )
                return HTTPStatus.OK, "text/html; charset=utf-8", page.encode()
        return (
            HTTPStatus.NOT_FOUND,
            _TEXT_CONTENT_TYPE,
            b"not found; the paths are /, /metrics, /healthz and /readyz\n",
        )


def _build_probe_response(is_passing: bool, failure_body: bytes) -> tuple[HTTPStatus, str, bytes]:
    return (
        (HTTPStatus.OK, _TEXT_CONTENT_TYPE, b"ok\n")
        if is_passing
        else (HTTPStatus.SERVICE_UNAVAILABLE, _TEXT_CONTENT_TYPE, failure_body)
    )
