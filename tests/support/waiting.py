"""Polls for conditions instead of sleeping, so that machine load slows tests without failing them."""

import time

# Only a failing test reaches the timeout, so it can be many times the duration of the slowest step.
TIMEOUT_SECONDS = 240


def wait_until(condition, description, *, timeout_seconds=TIMEOUT_SECONDS, poll_interval_seconds=0.1):
    """Return the first truthy result of ``condition()``, or fail with ``description`` on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(poll_interval_seconds)
    return value
