"""The demo's true effect, and the messages that explain its estimates."""

from collections.abc import Iterator

from consumer.demo.traffic import LOG_ODDS_RATIO
from consumer.reporting.schemas import EstimateRecord
from estimators.simulation import compute_handbook_effect


class DemoScenario:
    def __init__(self, flip_after: int) -> None:
        self._flip_after = flip_after
        self._effect_before = compute_handbook_effect(LOG_ODDS_RATIO)
        self._effect_after = compute_handbook_effect(-LOG_ODDS_RATIO)
        self._reported_events: set[str] = set()

    @property
    def introduction(self) -> str:
        return (
            f"A shop's coupon raises the probability of a purchase by {self._effect_before:.3f}. "
            "But it goes mostly to customers who seldom buy, so a naive comparison makes it look harmful. "
            "olos joins each customer's exposure to the orders of the next 2 seconds."
        )

    def compute_true_effect(self, row_count: int) -> float:
        """Return the true effect, averaged over the first ``row_count`` rows."""
        fraction_before = min(1.0, self._flip_after / max(row_count, 1))
        return fraction_before * self._effect_before + (1 - fraction_before) * self._effect_after

    def pop_new_messages(self, record: EstimateRecord) -> Iterator[str]:
        """Yield the message of each event that ``record`` is the first to show."""
        for event, message in self._detect_events(record):
            if event not in self._reported_events:
                self._reported_events.add(event)
                yield message

    def _detect_events(self, record: EstimateRecord) -> Iterator[tuple[str, str]]:
        """Yield the id and the message of each event that ``record`` shows."""
        if record.verdict == "unhealthy" and {problem.kind for problem in record.problems} == {"incomplete"}:
            yield "joining", "The verdict is unhealthy until all partitions are assigned to workers."
        if record.verdict == "benefit":
            yield "benefit", "Adjusted for who gets the coupon, the estimate finds the benefit."
        if record.n > self._flip_after:
            yield (
                "flip",
                f"From customer {self._flip_after:,} the effect reverses to {self._effect_after:.3f}.",
            )
        for alarm in record.drift:
            yield alarm.id, f"Drift alarm: {alarm.message}"
        if record.verdict == "harm" and record.since_change:
            yield "harm", "The verdict is harm: it is based on the customers since the change."
