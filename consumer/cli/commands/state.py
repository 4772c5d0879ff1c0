"""``olos state``: list the stored checkpoints, or reset an experiment."""

from dataclasses import asdict
from typing import Annotated

import typer
lazy import msgspec
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from consumer.cli.console import escape_control_characters, print_message
from consumer.cli.options import ConfigOption
lazy from consumer.config import load_settings
lazy from consumer.state.admin import StateAdmin

app = typer.Typer(help="Show or reset the stored state.\n\nExample: olos state show -c olos.toml")


@app.command("show")
def show_checkpoints(
    config: ConfigOption,
    json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each checkpoint.")] = False,
) -> None:
    """List the checkpoints in the state topic. Workers restore the highest that is whole and current.

    Example: olos state show -c olos.toml
    """
    settings = load_settings(config)
    rows = [asdict(checkpoint) for checkpoint in StateAdmin(settings).list_checkpoints()]
    if not rows:
        print_message(f"topic {settings.kafka.state_topic} holds no checkpoints")
    elif json:
        typer.echo(msgspec.json.Encoder().encode_lines(rows), nl=False)
    else:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column_name, value in rows[0].items():
            table.add_column(
                column_name, justify="right" if isinstance(value, int) else "left", overflow="fold"
            )
        for row in rows:
            table.add_row(*(Text(escape_control_characters(str(value))) for value in row.values()))
        Console().print(table)


@app.command("reset")
def reset_experiment(
    experiment: Annotated[str, typer.Argument(metavar="EXPERIMENT", help="The experiment's name.")],
    config: ConfigOption,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete an experiment's state, so that it starts again from what the input topic still holds.

    Example: olos state reset spring-email -c olos.toml
    """
    admin = StateAdmin(load_settings(config))
    admin.check_reset(experiment)
    question = (
        f"Delete the state of {experiment}? Rows that have left the input topic cannot be counted again"
    )
    if not yes:
        typer.confirm(escape_control_characters(question), abort=True, err=True)
    admin.reset_experiment(experiment)
    print_message(f"{experiment} was reset")
