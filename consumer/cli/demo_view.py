"""The demo's output: one line of estimates every two seconds, suitable for a terminal or a log."""

import time

from rich.console import Console
from rich.text import Text

from consumer.cli.tables import VERDICT_STYLES
from consumer.demo.scenario import DemoScenario
from consumer.reporting.schemas import EstimateRecord

_LINE_INTERVAL_SECONDS = 2
_LINE_FORMAT = "{:>4} {:>9} {:>7} {:>7} {:>8} {:^17} {:>7}  "
_HEADER = (
    _LINE_FORMAT.format("time", "customers", "truth", "naive", "adjusted", "95% interval", "recent")
    + "verdict"
)


class DemoView:
    def __init__(self, scenario: DemoScenario, status_page_url: str) -> None:
        self._scenario = scenario
        self._console = Console(markup=False, highlight=False)
        self._start_time = time.monotonic()
        self._last_line_time: float | None = None
        self._console.print(scenario.introduction, style="bold")
        self._console.print(f"Two workers are starting. Status page: {status_page_url}  Ctrl-C stops.")

    @property
    def is_empty(self) -> bool:
        return self._last_line_time is None

    def print_record(self, record: EstimateRecord) -> None:
        """Print ``record`` if it shows a new event or ``_LINE_INTERVAL_SECONDS`` have elapsed."""
        if record.interval is None or record.unadjusted is None:
            return
        now = time.monotonic()
        messages = list(self._scenario.pop_new_messages(record))
        if (
            not messages
            and self._last_line_time is not None
            and now < self._last_line_time + _LINE_INTERVAL_SECONDS
        ):
            return
        for message in messages:
            self._console.print(f"\n{message}", style="bold")
        if messages or self.is_empty:
            self._console.print(f"\n{_HEADER}", style="dim", soft_wrap=True)
        self._last_line_time = now
        cells = _LINE_FORMAT.format(
            f"{now - self._start_time:.0f}s",
            f"{record.n:,}",
            f"{self._scenario.compute_true_effect(record.n):+.3f}",
            f"{record.unadjusted.estimate:+.3f}",
            f"{record.estimate:+.3f}",
            "{:+.3f} to {:+.3f}".format(*record.interval),
            f"{record.recent.estimate:+.3f}" if record.recent else "",
        )
        verdict = (record.verdict, VERDICT_STYLES.get(record.verdict, ""))
        self._console.print(Text.assemble(cells, verdict), soft_wrap=True)
