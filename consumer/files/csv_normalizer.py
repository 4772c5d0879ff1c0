"""The slow path for delimited text: rewrites irregular lines so that every row has its header's shape."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.decoding import RejectedRecord, RejectionReason
from consumer.errors import UsageError
from consumer.files.csv_dialect import (
    SAMPLE_LINE_COUNT,
    CsvDialect,
    HeaderDetector,
    align_header,
    count_cells,
)
from consumer.files.projection import ColumnProjection

ENCODING_ADVICE = (
    'save the file as UTF-8, or name its encoding, like input.encoding = "windows-1252" or "utf-16" '
    "(--encoding for olos init)"
)
_SURROGATE = re.compile(r"[\udc80-\udcff]")


@dataclass
class Section:
    """Normalized ``rows`` under one header. A rejected line is an empty row, and is also in ``rejects``."""

    dialect: CsvDialect
    rows: list[str] = field(default_factory=list)
    rejects: dict[RejectedRecord, bytes] = field(default_factory=dict)


class CsvRowNormalizer:
    """Normalizes the blocks of one file in order, starting after the header that ends at ``line_count``.

    ``dialect`` is that of the latest header, and ``line_count`` is the number of lines consumed.
    ``pending_text`` must precede the next block: it starts at a row or header that may continue there.
    """

    def __init__(self, dialect: CsvDialect, line_count: int, projection: ColumnProjection) -> None:
        self.line_count = line_count
        self.pending_text = ""
        self._projection = projection
        self._set_dialect(dialect)
        self.header_detector = HeaderDetector(dialect.header, projection)

    def normalize_block(self, text: str, *, is_last: bool) -> Iterator[Section]:
        """Yield the rows of ``text`` without blank ones, in one section for each change of header."""
        lines = [f"{line}\n" for line in text.split("\n")[:-1]]
        candidates = self.header_detector.find_candidates(lines)
        section = Section(self.dialect)
        start, self.pending_text = 0, ""
        while start < len(lines):
            line = lines[start]
            if start in candidates and (header := self.header_detector.parse_header(line, self.dialect)):
                if start + 1 == len(lines) and not is_last:  # Alignment needs the header's data rows.
                    break
                # A header with additional leading columns has data rows of its own width.
                next_line = "".join(lines[start + 1 : start + 2])
                if next_line.count(header.delimiter) + 1 < count_cells(header.header):
                    self._check_line_break([line], start)
                self._apply_header(header, lines, start, candidates)
                if self.dialect != section.dialect:
                    yield section
                    section = Section(self.dialect)
                start += 1
            elif self._is_regular(line):
                section.rows.append(line)
                start += 1
            else:
                cells, stop = self._parse_row(lines, start)
                if cells is None and stop == len(lines) and not is_last:
                    break
                start = self._append_row(section, cells, lines[start:stop], start)
        self.pending_text = "".join(lines[start:])
        self.line_count += start
        yield section

    def _set_dialect(self, dialect: CsvDialect) -> None:
        self.dialect = dialect
        indices = self._projection.resolve_column_indices(dialect.header)
        # Undecodable bytes are harmless in other columns. Without a configuration, any column may be used.
        self._used_indices = [indices[name] for name in self._projection.fields or indices]

    def _apply_header(self, header: CsvDialect, lines: list[str], index: int, candidates: set[int]) -> None:
        """Switch to ``header``, found at ``lines[index]``. Raises UsageError if it lacks a field."""
        location = f"line {self.line_count + index + 1:,} starts another table"
        if header.delimiter != self.dialect.delimiter:
            raise UsageError(
                f"{location}, delimited by {header.delimiter!r} instead of {self.dialect.delimiter!r}: "
                "save both in one format"
            )
        following = range(index + 1, min(index + SAMPLE_LINE_COUNT, len(lines)))
        data_indices = takewhile(lambda other: other == index + 1 or other not in candidates, following)
        dialect = align_header(header.delimiter, header.header, [lines[other] for other in data_indices])
        if dialect != self.dialect:
            try:
                self._set_dialect(dialect)
            except UsageError as error:
                raise UsageError(f"{location}, in which {error}") from None

    def _check_line_break(self, row_lines: list[str], start: int) -> None:
        """Raise UsageError if a header is appended to the row in ``row_lines``, at index ``start``."""
        if self.header_detector.has_appended_header(row_lines, self.dialect):
            raise UsageError(
                f"line {self.line_count + start + 1:,} has a data row followed by the header of another "
                "table: insert a line break before that header"
            )

    def _is_regular(self, line: str) -> bool:
        delimiter, header = self.dialect
        return (
            line.count(delimiter) == len(header) - 1
            and '"' not in line
            and bool(line.strip(f"{delimiter} \n"))
            and is_decodable(line)
        )

    def _parse_row(self, lines: list[str], start: int) -> tuple[list[str] | None, int]:
        """Return the cells of the row at ``lines[start]``, or None for bad quoting, and the next index."""
        remaining = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=self.dialect.delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        return cells, start + reader.line_num

    def _append_row(self, section: Section, cells: list[str] | None, row_lines: list[str], start: int) -> int:
        """Add the row that spans ``row_lines`` to ``section``, and return the index of the next line."""
        if error := self._find_error(cells, row_lines):
            self._check_line_break(row_lines, start)
            reason, detail = error
            reject = RejectedRecord(
                len(section.rows), reason, f"line {self.line_count + start + 1:,} {detail}"
            )
            section.rejects[reject] = row_lines[0].rstrip().encode(errors="surrogateescape")
            section.rows.append(self._format_row([]))
            return start + 1  # Lines that a stray quote enclosed are parsed again.
        if cells and any(map(str.strip, cells)):
            section.rows.append(self._format_row(cells))
        return start + len(row_lines)

    def _find_error(
        self, cells: list[str] | None, row_lines: list[str]
    ) -> tuple[RejectionReason, str] | None:
        if cells is None and sum(map(len, row_lines)) > MAX_MESSAGE_BYTES:
            limit = MAX_MESSAGE_BYTES // 2**20
            return (
                RejectionReason.MALFORMED,
                f"has a cell of over {limit} MiB, or a double quote that is not closed",
            )
        if cells is None:
            return RejectionReason.MALFORMED, "has a double quote that is not closed at the end of its cell"
        if not any(map(str.strip, cells)):
            return None
        header = self.dialect.header
        if len(cells) < count_cells(header) or count_cells(cells) > len(header):
            return RejectionReason.MALFORMED, f"has {len(cells)} cells where the header has {len(header)}"
        if not is_decodable("".join(map(cells.__getitem__, self._used_indices))):
            return RejectionReason.NOT_UTF8, f"is not text: {ENCODING_ADVICE}"
        return None

    def _format_row(self, cells: list[str]) -> str:
        delimiter, header = self.dialect
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells[: len(header)]]
        return delimiter.join(quoted + ['""'] * (len(header) - len(quoted))) + "\n"


def is_decodable(text: str) -> bool:
    """Return whether ``text`` is free of the surrogates that stand for undecodable bytes."""
    return text.isascii() or not _SURROGATE.search(text)
