"""A progress bar for reading a file."""

from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from consumer.files import DataFile, FileBatch


def read_with_progress(file: DataFile, *, visible: bool = True) -> Iterator[FileBatch]:
    """Yield the batches of ``file``. If ``visible``, show a temporary progress bar on a terminal."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.fields[row_count]:,} rows"), BarColumn(), TimeRemainingColumn())
    hidden = not (visible and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task, row_count = bar.add_task("", total=None, row_count=0), 0
        for batch in file:
            yield batch
            row_count += len(batch)
            bar.update(task, total=file.progress and 1, completed=file.progress, row_count=row_count)
