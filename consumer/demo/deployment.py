"""Starts and stops the demo's broker, producer and workers."""

import os
import socket
import subprocess
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from threading import Event
from typing import IO

from consumer.config import HttpSettings, Settings
from consumer.demo.embedded_broker import run_embedded_broker
from consumer.demo.event_traffic import generate_batches
from consumer.demo.traffic import BATCH_ROWS, limit_rate
from consumer.errors import OlosError
from consumer.kafka.input_producer import send_records

UNITS_PER_SECOND = 2000
_CONFIG_PATH = Path(__file__).with_name("demo.toml")
_DEFAULT_HTTP = HttpSettings()


@dataclass(frozen=True)
class Deployment:
    settings: Settings
    status_page_url: str
    producer: Future[Counter[str]]
    workers: list[tuple[subprocess.Popen[bytes], IO[str]]]

    def check_processes(self) -> None:
        """Raise if the producer has failed or a worker has exited."""
        if self.producer.done():
            self.producer.result()
        for process, log in self.workers:
            if process.poll() is not None:
                log.seek(0)
                last_log_line = "".join(log.readlines()[-1:]).strip()
                raise OlosError(f"a worker exited with status {process.returncode}: {last_log_line}")


@contextmanager
def run_deployment(command: Sequence[str], flip_after: int) -> Iterator[Deployment]:
    """Run the demo's deployment, with the effect reversed after ``flip_after`` units.

    ``command`` must start olos in a process that exits when its standard input closes.
    """
    with ExitStack() as stack:
        address = stack.enter_context(run_embedded_broker())
        port = _reserve_port(stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
        workers = [
            stack.enter_context(_run_worker(command, address, worker_port)) for worker_port in (port, 0)
        ]
        document = tomllib.loads(_CONFIG_PATH.read_text(encoding="utf-8"))
        document["kafka"]["bootstrap_servers"] = address
        settings = Settings.model_validate(document)
        producer = stack.enter_context(_run_producer(settings, flip_after))
        yield Deployment(settings, f"http://{_DEFAULT_HTTP.host}:{port}/", producer, workers)


def _reserve_port(lock_socket: socket.socket) -> int:
    """Return the default HTTP port if it is free, or else an ephemeral port.

    The worker binds the port about a second later. Binding ``lock_socket`` to the same UDP port prevents
    a concurrent demo from choosing it meanwhile.
    """
    with suppress(OSError), socket.create_server((_DEFAULT_HTTP.host, _DEFAULT_HTTP.port)):
        lock_socket.bind((_DEFAULT_HTTP.host, _DEFAULT_HTTP.port))
        return _DEFAULT_HTTP.port
    with socket.create_server((_DEFAULT_HTTP.host, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _run_worker(
    command: Sequence[str], address: str, port: int
) -> Iterator[tuple[subprocess.Popen[bytes], IO[str]]]:
    # The user's OLOS_ variables configure a real deployment, which the demo must not access.
    environment = {name: text for name, text in os.environ.items() if not name.upper().startswith("OLOS_")}
    environment |= {"OLOS_KAFKA__BOOTSTRAP_SERVERS": address, "OLOS_HTTP__PORT": str(port)}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [*command, "run", "--config", _CONFIG_PATH],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process, log
        finally:
            # No graceful shutdown: a final checkpoint would be discarded with the broker.
            process.kill()
            process.wait()


@contextmanager
def _run_producer(settings: Settings, flip_after: int) -> Iterator[Future[Counter[str]]]:
    stop_event = Event()
    batches = limit_rate(
        generate_batches(settings, flip_after=flip_after, seed=0), UNITS_PER_SECOND / BATCH_ROWS
    )
    records = chain.from_iterable(takewhile(lambda _: not stop_event.is_set(), batches))
    with ThreadPoolExecutor(1) as executor:
        try:
            yield executor.submit(
                send_records, settings.kafka, [source.topic for source in settings.sources], records
            )
        finally:
            stop_event.set()
