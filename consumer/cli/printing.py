"""Writes estimate records to standard output."""

from collections.abc import Sequence

import typer
lazy from rich.console import Console

from consumer.config import Settings
from consumer.reporting.schemas import EstimateRecord
lazy from consumer.cli.tables import render_estimates
lazy from consumer.reporting.formatting import find_harm_keys


def print_estimates(records: Sequence[EstimateRecord], as_json: bool, settings: Settings) -> None:
    """Print ``records`` as JSON Lines or as tables. ``settings`` defines which intervals show harm."""
    if as_json:
        for record in records:
            typer.echo(record.model_dump_json().encode())
    else:
        Console().print(render_estimates(records, find_harm_keys(records, settings)))
