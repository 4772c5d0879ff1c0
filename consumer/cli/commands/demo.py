"""``olos demo``."""

import math
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from consumer.errors import OlosError
lazy from consumer.cli.demo_view import DemoView
lazy from consumer.demo.deployment import UNITS_PER_SECOND, run_deployment
lazy from consumer.demo.scenario import DemoScenario
lazy from consumer.runtime.estimate_feed import EstimateFeed

_FLIP_SECONDS = 30
# -P prevents a "consumer" package in the working directory from shadowing this one.
_WORKER_COMMAND = (sys.executable, "-P", "-m", "consumer.cli.child_process")


def demo(
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="Stop after this duration. Default: at Ctrl-C."),
    ] = None,
) -> None:
    """Run two workers on simulated exposures and orders, whose confounded effect turns from benefit to harm.

    It starts an embedded broker. Example: olos demo --duration 60
    """
    duration_seconds = math.inf if duration is None else duration
    deadline = time.monotonic() + duration_seconds
    flip_after = round(min(_FLIP_SECONDS, duration_seconds / 2)) * UNITS_PER_SECOND
    with (
        suppress(KeyboardInterrupt),
        run_deployment(_WORKER_COMMAND, flip_after) as deployment,
        EstimateFeed(deployment.settings) as feed,
    ):
        view = DemoView(DemoScenario(flip_after), deployment.status_page_url)
        while time.monotonic() < deadline:
            time.sleep(0.25)
            deployment.check_processes()
            for record in feed.get_latest_records():
                view.print_record(record)
        if view.is_empty:
            raise OlosError(
                f"no estimate was published within {duration_seconds:g} s: set a longer --duration"
            )
