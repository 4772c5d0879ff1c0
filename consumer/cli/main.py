"""The entry point: registers the commands, and reports each failure as one line and an exit status."""

# ruff: noqa: E402
import os
import sys
from typing import Annotated

# Our matrices are small: more BLAS threads only cost time, and change the last digit of a result.
# The BLAS libraries read these variables when numpy is first imported.
for _variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ[_variable] = "1"

lazy from importlib.metadata import version

import typer

from consumer.cli.commands.check import check_config
from consumer.cli.commands.demo import demo
from consumer.cli.commands.init import draft_config
from consumer.cli.commands.produce import produce_records
from consumer.cli.commands.replay import replay_file
from consumer.cli.commands.run import run_service
from consumer.cli.commands.state import app as state_app
from consumer.cli.commands.status import show_status
from consumer.cli.console import guard_stdout, print_message
from consumer.errors import OlosError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command("demo")(demo)
app.command("init")(draft_config)
app.command("check")(check_config)
app.command("replay")(replay_file)
app.command("produce")(produce_records)
app.command("run")(run_service)
app.command("status")(show_status)
app.add_typer(state_app, name="state")


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"olos {version('olos')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Measure what a treatment is doing while it runs.

    Example: olos replay visits.csv -c olos.toml
    """


def main() -> None:
    try:
        with guard_stdout():
            # In standalone mode, Typer prints a usage error as a box of several lines.
            sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.Abort:
        sys.exit(1)
    except typer.TyperException as error:
        print_message(f"olos: {error.format_message()} (see --help)")
        sys.exit(error.exit_code)
    except OlosError as error:
        print_message(f"olos: {error}")
        sys.exit(error.exit_status)
