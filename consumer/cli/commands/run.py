"""``olos run``: one member of the consumer group."""

import gc
import logging
import signal

from consumer.cli.console import escape_control_characters
from consumer.cli.options import ConfigOption

# A batch allocates thousands of short-lived objects without cycles, which need no garbage collection.
_GC_THRESHOLD = 100_000


def run_service(config: ConfigOption) -> None:
    """Estimate the effects in the input topic until stopped. Start more workers to share the partitions.

    Example: olos run -c olos.toml
    """
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if signal_number == signal.SIGINT:  # A second Ctrl-C does not wait for the checkpoint.
            signal.signal(signal_number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, handle_signal)
    signal.signal(signal.SIGTERM, handle_signal)

    # Not lazy imports: these must load after the signal handlers are installed, and before gc.freeze.
    from consumer.config import load_settings
    from consumer.http.server import run_http_server
    from consumer.log import logger
    from consumer.metrics.worker_status import WorkerStatus
    from consumer.runtime.worker import run_worker

    settings = load_settings(config)
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    status = WorkerStatus(settings)
    with run_http_server(status, settings.http) as http_port:
        run_worker(settings, status, http_port, lambda: bool(received_signals))


class _SingleLineFormatter(logging.Formatter):
    """Escapes control characters, so that text from a record cannot add a log line."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))
