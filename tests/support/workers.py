"""Runs ``olos`` as a subprocess."""

import signal
import subprocess
import sys
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from tests.support.http_client import fetch_text
from tests.support.ports import HOST, find_free_port
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

OLOS_EXECUTABLE = Path(sys.executable).with_name("olos")


def run_olos(*arguments, **options):
    """Run a command to completion and return the process. ``options`` go to ``subprocess.run``."""
    command = [OLOS_EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"timeout": 300} | options)


class Worker:
    """One ``olos run`` process on a separate HTTP port, with its output in ``log_path``."""

    def __init__(self, config_path, log_path, environment):
        self.port = int(environment.get("OLOS_HTTP__PORT") or find_free_port())
        self._log_path = log_path
        with self._log_path.open("w") as output:
            self.process = subprocess.Popen(
                [OLOS_EXECUTABLE, "run", "-c", config_path],
                env=environment | {"OLOS_HTTP__PORT": str(self.port)},
                stdout=output,
                stderr=output,
            )

    @property
    def log(self):
        return self._log_path.read_text()

    def assert_running(self):
        assert self.process.poll() is None, f"the worker exited with {self.process.returncode}:\n{self.log}"

    def fetch_text(self, path):
        """Return the response body for ``path``, or ``None`` if the request fails."""
        return fetch_text(f"http://{HOST}:{self.port}{path}")

    def fetch_samples(self, name):
        """Return the samples of the metric ``name`` on /metrics, each with ``labels`` and ``value``."""
        families = text_string_to_metric_families(self.fetch_text("/metrics") or "")
        return [sample for family in families for sample in family.samples if sample.name == name]

    def wait_until_serving(self, path="/healthz") -> Self:
        def is_serving():
            self.assert_running()
            return self.fetch_text(path) is not None

        wait_until(is_serving, f"the worker to answer {path}")
        return self

    def wait_until_ready(self) -> Self:
        return self.wait_until_serving("/readyz")

    def wait(self, timeout_seconds=TIMEOUT_SECONDS):
        """Wait for the process to exit, and return the exit status."""
        return self.process.wait(timeout_seconds)

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
