"""Console output: messages on standard error, and write failures on standard output."""

import io
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

import typer

from consumer.errors import OlosError


def escape_control_characters(text: str) -> str:
    r"""Return ``text`` with control characters escaped, so that it cannot control a terminal or add a line.

    >>> print(escape_control_characters("a\x1b[2Jé\n"))
    a\x1b[2Jé\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_message(message: str) -> None:
    """Write ``message`` to standard error as one line."""
    typer.echo(escape_control_characters(message), err=True)


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Within the context, a failed write to standard output raises OlosError, whichever library writes."""
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    # Names from the data may contain characters that the locale cannot encode.
    stream = io.TextIOWrapper(_GuardedOutput(sys.stdout), encoding, "backslashreplace", write_through=True)
    with redirect_stdout(stream):
        yield


class _GuardedOutput(io.BufferedIOBase):
    """Writes through to ``stream``, which is None if the process started with standard output closed."""

    name = "<stdout>"

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno() if self._stream else super().fileno()

    def write(self, data: Buffer, /) -> int:
        if not (byte_count := memoryview(data).nbytes):
            return 0
        if self._stream is None:
            raise OlosError("cannot write to standard output: it is closed")
        try:
            self._stream.buffer.write(data)
            self._stream.buffer.flush()
        except OSError as error:
            with suppress(OSError):  # Closing discards the buffer, whose flush would fail again at exit.
                self._stream.close()
            self._stream = None
            raise OlosError(f"cannot write to standard output: {error.strerror}") from None
        return byte_count
