"""Detects the delimiter and the header of a delimited file, and recognizes headers later in the file."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from consumer.config import Outcome
from consumer.config.labels import compute_match_key
from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.decoding.values import parse_binary_outcome, parse_number
from consumer.files.arrow_columns import Column, match_pattern
from consumer.files.projection import ColumnProjection

BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
SAMPLE_LINE_COUNT = 50
_DELIMITERS = (",", "\t", ";", "|", " ")
_CELL_BOUNDARY = f'[{"".join(_DELIMITERS)}"\n{BYTE_ORDER_MARK}]'
_MAX_SEARCHED_NAMES = 64
# Row names are unique, except where a row was copied or an export was appended without its header.
_MIN_DISTINCT_FRACTION = 0.9
_BINARY_OUTCOME = Outcome(field="any", type="binary")

# The default is 128 KiB, and the limit is process-wide. CsvRowNormalizer relies on this setting too.
csv.field_size_limit(MAX_MESSAGE_BYTES)


class CsvDialect(NamedTuple):
    """``header`` has one name for each column. The name of a column of row names is empty."""

    delimiter: str
    header: list[str]


class _Row(NamedTuple):
    cells: list[str]
    line_number: int


def detect_dialect(text: str, field_keys: set[str]) -> tuple[CsvDialect, int]:
    """Return the dialect of ``text`` and the number of the header's last line.

    The header is the row that names the most of ``field_keys``, or else the one most like a header.

    >>> detect_dialect("Sales, by arm\\n\\narm;spend\\na;1,5\\nb;2\\n", set())
    (CsvDialect(delimiter=';', header=['arm', 'spend']), 3)
    """
    lines = [f"{line}\n" for line in text.split("\n", SAMPLE_LINE_COUNT)[:SAMPLE_LINE_COUNT]]
    candidates = []
    for delimiter in _DELIMITERS:
        rows = _parse_rows(lines, delimiter)
        cell_counts = Counter(len(row.cells) for row in rows)
        # A data row may hold only words too, but those recur in different rows. A repeated header is one row.
        occurrences = Counter(cell for cells in {frozenset(row.cells) for row in rows} for cell in cells)
        for row in rows:
            # Data rows may have a row name in front, or a delimiter at the end, that the header lacks.
            widths = range(count_cells(row.cells), len(row.cells) + 2)
            is_tabular = widths[0] > 1 and 2 * sum(map(cell_counts.__getitem__, widths)) > len(rows)
            names = {
                compute_match_key(cell) for cell in row.cells if occurrences[cell] == 1 and _is_word(cell)
            }
            field_count = len(field_keys.intersection(map(compute_match_key, row.cells))) if field_keys else 0
            score = field_count, is_tabular, is_tabular and delimiter != " ", len(names)
            candidates.append((score, delimiter, row))
    _, delimiter, row = max(candidates, key=lambda candidate: candidate[0], default=(0, ",", _Row([], 0)))
    return align_header(delimiter, row.cells, lines[row.line_number :]), row.line_number


def align_header(delimiter: str, names: list[str], next_lines: Sequence[str]) -> CsvDialect:
    """Return the dialect whose header is ``names``, aligned with the data rows in ``next_lines``.

    R's ``write.table`` starts each data row with a distinct row name, for which the header has no cell.

    >>> align_header(" ", ["arm", "y"], ['"1" "new" 5', '"2" "new" 7']).header
    ['', 'arm', 'y']
    """
    rows = [row.cells for row in _parse_rows(next_lines, delimiter)]
    if delimiter == " ":
        # Trailing spaces are not cells, but keeping them where all rows have them allows the fast path.
        if not all(len(cells) == len(names) and not cells[-1] for cells in rows):
            names = names[: count_cells(names)]
        rows = [cells[: count_cells(cells)] for cells in rows]
    longer_rows = [cells for cells in rows if len(cells) == len(names) + 1]
    has_row_names = (
        2 * len(longer_rows) > len(rows)
        and any(cells[-1].strip() for cells in longer_rows)  # Otherwise each row ends in a delimiter.
        and len({cells[0] for cells in longer_rows}) >= _MIN_DISTINCT_FRACTION * len(longer_rows)
    )
    return CsvDialect(delimiter, ["", *names] if has_row_names else names)


def count_cells(cells: Sequence[str]) -> int:
    """Return the number of ``cells`` up to the last one that is not blank."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


class HeaderDetector:
    """Recognizes the header of another export that is concatenated to the first.

    ``header`` is the file's first header. A name that is also a valid value is no evidence of a header:
    a column named "treatment" may hold the arm "treatment", and a column named "y" may hold y and n.
    """

    def __init__(self, header: Sequence[str], projection: ColumnProjection) -> None:
        self._projection = projection
        self._names = {compute_match_key(name) for name in header} - {""}
        self._evidence = {
            key
            for key in self._names - projection.value_keys
            if _is_word(key) and parse_binary_outcome(key, _BINARY_OUTCOME) not in (0, 1)
        }
        self._treatments = projection.treatment_keys & self._evidence
        self.has_numeric_names = not all(map(_is_word, self._names))
        # A header has two known names, or else the treatment's. Fields are searched for first.
        names = sorted(
            filter(str.strip, header), key=lambda name: compute_match_key(name) not in projection.field_keys
        )
        any_name = _build_name_pattern(names[:_MAX_SEARCHED_NAMES])
        pattern = f"{any_name}{_CELL_BOUNDARY}([^\n]*{_CELL_BOUNDARY})?{any_name}"
        if treatments := [name for name in header if compute_match_key(name) in self._treatments]:
            pattern += f"|{_build_name_pattern(treatments)}"
        self._pattern = f"(?i)(^|{_CELL_BOUNDARY})({pattern}){_CELL_BOUNDARY}"

    def find_candidates(self, texts: Sequence[str]) -> set[int]:
        """Return the indices of the ``texts`` that may hold a header. Each text ends in a line break."""
        column = pa.array([text.encode(errors="replace") for text in texts], pa.binary()).view(pa.string())
        indices: Column = pc.indices_nonzero(match_pattern(column, self._pattern))
        return set(indices.to_pylist())

    def parse_header(self, line: str, dialect: CsvDialect) -> CsvDialect | None:
        """Return the delimiter and names of ``line``, or None if it is no header. ``dialect`` precedes it."""
        for delimiter in dict.fromkeys((dialect.delimiter, *_DELIMITERS[:-1])):
            for row in _parse_rows([line.removeprefix(BYTE_ORDER_MARK)], delimiter):
                if self._is_header(list(map(compute_match_key, row.cells)), dialect.header):
                    return CsvDialect(delimiter, row.cells)
        return None

    def has_appended_header(self, row_lines: Sequence[str], dialect: CsvDialect) -> bool:
        """Return whether ``row_lines`` hold a row of ``dialect``, then a header with no line break between.

        The row's last value and the header's first name then share one cell.
        """
        rows = _parse_rows(row_lines, dialect.delimiter)
        if not rows or count_cells(rows[0].cells) <= len(dialect.header):
            return False
        shared_key, *keys = (
            compute_match_key(cell.strip('"')) for cell in rows[0].cells[len(dialect.header) - 1 :]
        )
        for name in ("", *filter(shared_key.endswith, self._names)):
            last_value = shared_key.removesuffix(name)
            # A word such as "warm" ends in the name "arm", so the column index alone is no evidence.
            is_word_suffix = (
                name and last_value[-1:].isalpha() and last_value not in self._projection.value_keys
            )
            if self._is_header([name, *keys], [] if is_word_suffix else dialect.header):
                return True
        return self._is_header(keys, dialect.header)  # The row may end in a delimiter.

    def _is_header(self, keys: list[str], previous_header: list[str]) -> bool:
        known, unknown = self._names.intersection(keys), set(keys) - self._names - {""}
        if known.isdisjoint(self._evidence):
            return False
        if known == self._names:
            return True
        if any(math.isfinite(parse_number(key)) or key in ("yes", "no") for key in unknown):
            return False
        fields = self._projection.field_keys
        if sum(map(_is_word, known)) > max(len(unknown), 1) or (fields and fields <= known):
            return True
        pairs = zip(keys, map(compute_match_key, previous_header), strict=False)
        return any(key == previous and key in self._treatments for key, previous in pairs)


def _is_word(cell: str) -> bool:
    return parse_number(cell) == math.inf


def _build_name_pattern(names: Sequence[str]) -> str:
    """Return an RE2 pattern that matches any of ``names``, with any spacing between words."""
    return "(" + "|".join(" +".join(map(re.escape, name.split())) for name in names) + ")"


def _parse_rows(lines: Sequence[str], delimiter: str) -> list[_Row]:
    """Return the rows of ``lines`` that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[_Row] = []
    with suppress(csv.Error):  # With a wrong delimiter, one cell may exceed the size limit.
        rows.extend(_Row(cells, reader.line_num) for cells in reader if any(map(str.strip, cells)))
    return rows
