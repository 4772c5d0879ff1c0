"""Opens a file in any supported format, which is detected from its content and not from its name."""

# ruff: noqa: SIM115 (an ExitStack closes the files)
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from consumer.config import Settings
from consumer.config.input import InputSettings
from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.errors import UsageError
from consumer.files.batch import FileBatch, JsonLinesBatch
from consumer.files.csv import read_csv_batches
from consumer.files.csv_dialect import BYTE_ORDER_MARK, SAMPLE_LINE_COUNT
from consumer.files.csv_normalizer import ENCODING_ADVICE
from consumer.files.parquet import read_parquet_batches
from consumer.files.projection import ColumnProjection
from consumer.files.unsupported_formats import SIGNATURE_BYTES, reject_unsupported_format

_BLOCK_CHARACTERS = 2**21
_LONG_LINE_CHARACTERS = 2_000
_MAX_BLOCK_MULTIPLIER = 6
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*\{|\{\s*\n\s*")')


class DataFile:
    """Iterates over the batches of the file at ``path``, or of standard input for ``-``.

    With ``settings``, a table must have the configured columns, and only those are read unless
    ``include_all_columns`` is set. Without them, ``encoding`` replaces ``input.encoding``, and
    ``header_hints`` are column names that identify the header. ``progress`` is the fraction read, if known.
    Any failure raises UsageError.
    """

    def __init__(
        self,
        path: Path,
        settings: Settings | None,
        *,
        include_all_columns: bool,
        encoding: str = "utf-8",
        header_hints: Sequence[str] = (),
    ) -> None:
        self.name = "standard input" if path == Path("-") else str(path)
        self.progress: float | None = None
        self._path = path
        self._input = settings.input if settings else InputSettings(encoding=encoding)
        self._projection = ColumnProjection(
            settings, include_all_columns=include_all_columns, header_hints=header_hints
        )

    def __iter__(self) -> Iterator[FileBatch]:
        try:
            with ExitStack() as stack:
                batches = filter(None, self._read_batches(stack))
                if (first_batch := next(batches, None)) is None:
                    raise UsageError("there are no rows")
                yield first_batch
                yield from batches
        except UnicodeError:
            raise UsageError(f"{self.name} is not {self._input.encoding} text: {ENCODING_ADVICE}") from None
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise UsageError(
                f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}"
            ) from None
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None

    def _read_batches(self, stack: ExitStack) -> Iterator[FileBatch]:
        raw: Any = sys.stdin.buffer if self._path == Path("-") else stack.enter_context(self._path.open("rb"))
        stream = stack.enter_context(gzip.open(raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        if stream.peek(4).startswith(b"PAR1"):
            if stream is not raw or not raw.seekable():  # Parquet's metadata is at the end of the file.
                temporary_file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, temporary_file)
                stream = temporary_file
            for batch, self.progress in read_parquet_batches(stream, self._projection):  # noqa: B020
                yield batch
            return
        reject_unsupported_format(stream.peek(SIGNATURE_BYTES))
        file_size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        text = stack.enter_context(io.TextIOWrapper(stream, self._input.encoding, "surrogateescape"))
        for text_batch in self._parse_blocks(_read_blocks(text)):
            self.progress = raw.tell() / file_size if file_size else None
            yield text_batch

    def _parse_blocks(self, blocks: Iterator[str]) -> Iterator[FileBatch]:
        """Parse ``blocks`` as JSON Lines or as delimited text, according to the first lines."""
        first_block = next(blocks, "").removeprefix(BYTE_ORDER_MARK)
        first_lines = first_block.split("\n", SAMPLE_LINE_COUNT)[:SAMPLE_LINE_COUNT]
        lines = [line.lstrip() for line in first_lines if line.strip()]
        if not lines:
            return iter(())
        if "\0" in lines[0]:
            raise UnicodeError
        if _JSON_DOCUMENT.match(first_block):
            raise UsageError("this is JSON, not JSON Lines: put one object on each line, as jq -c '.[]' does")
        blocks = chain([first_block], blocks)
        if 2 * sum(line.startswith("{") for line in lines) < len(lines):
            return read_csv_batches(blocks, self._projection, self._input)
        encoded = (block.encode(errors="surrogateescape") for block in blocks)
        return (JsonLinesBatch(list(filter(bytes.strip, data.split(b"\n"))), len(data)) for data in encoded)


def _read_blocks(text: io.TextIOWrapper) -> Iterator[str]:
    """Yield ``text`` in blocks of a few megabytes, each of which ends in a line break."""
    block_size = _BLOCK_CHARACTERS
    while block := text.read(block_size):
        block += text.readline(MAX_MESSAGE_BYTES)
        line_length = len(block) - block.rfind("\n", 0, -1) - 1
        if line_length >= MAX_MESSAGE_BYTES:
            raise UsageError(f"a line is longer than the limit of {MAX_MESSAGE_BYTES // 2**20} MiB")
        # Each column has a fixed cost per block, so long lines need larger blocks.
        block_size = _BLOCK_CHARACTERS * min(1 + line_length // _LONG_LINE_CHARACTERS, _MAX_BLOCK_MULTIPLIER)
        yield block if block.endswith("\n") else f"{block}\n"
