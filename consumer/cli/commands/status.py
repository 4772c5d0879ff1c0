"""``olos status``: the latest estimates, and a gate for rollout scripts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, get_args

import typer

from consumer.cli.console import print_message
from consumer.cli.options import ConfigOption, JsonOption
from consumer.errors import OlosError, UsageError
lazy from consumer.cli.printing import print_estimates
lazy from consumer.config import Settings, load_settings
lazy from consumer.reporting.formatting import find_harm_keys
lazy from consumer.reporting.schemas import EstimateRecord, Verdict
lazy from consumer.runtime.estimate_feed import EstimateFeed

_GATE_EXIT_STATUS = 3
# A running group repeats its estimates at least twice a minute.
_MAX_ESTIMATE_AGE = timedelta(minutes=5)


def show_status(
    config: ConfigOption,
    json: JsonOption = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VERDICT,...",
            help="Exit with 3 if an estimate has one of these verdicts. Old or missing ones are unhealthy. "
            "A decision interval that shows harm counts as harm, whatever the verdict.",
        ),
    ] = None,
) -> None:
    """Show the group's latest estimates on the output topic.

    Example: olos status -c olos.toml --fail-on harm,unhealthy
    """
    verdicts = _parse_verdicts(",".join(fail_on)) if fail_on else set()
    settings = load_settings(config)
    with EstimateFeed(settings) as feed:
        records = feed.get_latest_records()
    for warning in feed.warnings:
        print_message(warning)
    if not records:
        kafka = settings.kafka
        raise OlosError(
            f"topic {kafka.output_topic} has no estimates yet of group {kafka.group}; is olos run running?"
        )
    print_estimates(records, json, settings)
    staleness_warnings = list(_find_stale_experiments(settings, records, datetime.now(UTC)))
    gate_failures = list(_find_gate_failures(settings, records, verdicts))
    for message in staleness_warnings + gate_failures:
        print_message(message)
    if gate_failures or (staleness_warnings and "unhealthy" in verdicts):
        raise typer.Exit(_GATE_EXIT_STATUS)


def _find_gate_failures(
    settings: Settings, records: list[EstimateRecord], verdicts: set[str]
) -> Iterator[str]:
    """Yield a message for each of ``records`` that matches one of ``verdicts``."""
    harm_keys = find_harm_keys(records, settings) if "harm" in verdicts else set()
    for record in records:
        label = ", ".join(filter(None, record.key))
        if record.key in harm_keys and record.verdict != "harm":
            yield f"harm: {label}: the decision interval shows harm, although the verdict is {record.verdict}"
        elif record.verdict in verdicts:
            yield f"{record.verdict}: {label}"


def _find_stale_experiments(
    settings: Settings, records: list[EstimateRecord], now: datetime
) -> Iterator[str]:
    """Yield a warning for each configured experiment that has no recent record, as of ``now``."""
    for name in (experiment.name for experiment in settings.experiments):
        latest_time = max((record.time for record in records if record.experiment == name), default=None)
        if latest_time is None:
            yield f"{name} has no estimates; do the workers have this configuration?"
        elif now - latest_time > _MAX_ESTIMATE_AGE:
            yield f"{name} was last published at {latest_time:%Y-%m-%d %H:%M} UTC; is olos run running?"


def _parse_verdicts(text: str) -> set[str]:
    """Return the verdicts in the comma-separated ``text``. Raises UsageError for an unknown one."""
    verdicts = {name.strip().lower() for name in text.split(",")}
    for name in verdicts - set(get_args(Verdict)):
        raise UsageError(f"--fail-on: {name!r} is not one of {', '.join(get_args(Verdict))}")
    return verdicts
