"""The ``olos`` logger, which limits the rate of repeated warnings."""

import logging
import time

_REPEAT_INTERVAL_SECONDS = 30


class _RepeatFilter(logging.Filter):
    """Drops a warning whose template and first argument were logged within the repeat interval."""

    def __init__(self) -> None:
        super().__init__()
        self._log_times: dict[tuple[str, str], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        now = time.monotonic()
        self._log_times = {
            key: log_time
            for key, log_time in self._log_times.items()
            if now - log_time < _REPEAT_INTERVAL_SECONDS
        }
        first_argument = record.args[0] if isinstance(record.args, tuple) and record.args else ""
        return self._log_times.setdefault((record.msg, str(first_argument)), now) is now


logger = logging.getLogger("olos")
logger.addFilter(_RepeatFilter())
