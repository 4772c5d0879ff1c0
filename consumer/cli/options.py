"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_DATA_HELP = "A CSV, TSV, JSON Lines or Parquet file, which may be gzipped; - is standard input."

ConfigOption = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The TOML configuration.")]
OptionalDataArgument = Annotated[Path | None, typer.Argument(metavar="[DATA]", help=_DATA_HELP)]
SourceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--source", metavar="NAME=FILE", help="A source's events. Repeatable. DATA holds all others."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print estimate records as JSON Lines.")]
