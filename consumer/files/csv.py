"""Reads delimited text with Arrow, a block at a time. Irregular blocks are normalized first."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from consumer.config.input import InputSettings
from consumer.decoding.values import MISSING_WORDS
from consumer.errors import UsageError
from consumer.files.arrow_columns import ArrowTable, Column, ColumnBatch
from consumer.files.csv_dialect import CsvDialect, HeaderDetector, detect_dialect
from consumer.files.csv_normalizer import ENCODING_ADVICE, CsvRowNormalizer, is_decodable
from consumer.files.number_formats import NumberNormalizer
from consumer.files.projection import ColumnProjection

# Arrow matches null values case-sensitively. Other spellings go through the slower text conversion.
# So do codes that start like a number, because comparing them with each number slows parsing.
_NULL_VALUES = sorted(
    {text for word in MISSING_WORDS if not word.startswith(("-", "1")) for text in (word, word.upper())}
)


def read_csv_batches(
    blocks: Iterator[str], projection: ColumnProjection, settings: InputSettings
) -> Iterator[ColumnBatch]:
    """Yield the rows of ``blocks``, which hold whole lines. The first block contains the header."""
    first_block = next(blocks)
    dialect, header_line_count = detect_dialect(first_block, projection.field_keys)
    if not is_decodable("".join(dialect.header)):
        raise UsageError(f"the header is not {settings.encoding} text: {ENCODING_ADVICE}")
    numbers = NumberNormalizer(settings.decimal, dialect.delimiter)
    normalizer = CsvRowNormalizer(dialect, header_line_count, projection)
    parser = _BlockParser(dialect, projection, numbers)
    # None marks the end of the file, where a quote that is still open is an error.
    for block in chain([first_block.split("\n", header_line_count)[-1]], blocks, [None]):
        text = normalizer.pending_text + (block or "")
        if block and not normalizer.pending_text:
            columns = parser.parse_regular_block(text, normalizer.header_detector)
            if columns:
                normalizer.line_count += len(ArrowTable(columns))
                yield ColumnBatch(
                    numbers.normalize_columns(columns, projection.numeric_fields), projection, len(text)
                )
                continue
        for section in normalizer.normalize_block(text, is_last=block is None):
            if section.dialect != parser.dialect:
                parser = _BlockParser(section.dialect, projection, numbers)
            if data := "".join(section.rows).encode(errors="replace"):
                columns = numbers.normalize_columns(parser.parse_rows(data), projection.numeric_fields)
                yield ColumnBatch(columns, projection, len(data), section.rejects)


class _BlockParser:
    """Parses the projected columns of rows that have the shape of ``dialect``'s header."""

    def __init__(self, dialect: CsvDialect, projection: ColumnProjection, numbers: NumberNormalizer) -> None:
        self.dialect = dialect
        self._numbers, self._join_key_fields = numbers, projection.join_key_fields
        # Arrow's columns are named by index, because header names may be empty or repeated.
        self._all_ids = [str(index) for index in range(len(dialect.header))]
        self._ids = {
            name: str(index) for name, index in projection.resolve_column_indices(dialect.header).items()
        }
        self._text_types = dict.fromkeys(self._ids.values(), pa.string())
        # A message keeps the text of a number as the file has it.
        numeric_fields = (
            set() if projection.include_all_columns else projection.numeric_fields - projection.label_fields
        )
        self._numeric_types = self._text_types | {self._ids[name]: pa.float64() for name in numeric_fields}

    def parse_regular_block(self, text: str, detector: HeaderDetector) -> dict[str, Column] | None:
        """Return the columns of ``text``, or None unless each line is one complete data row."""
        if '"' in text and (text.count('"') % 2 or f'{self.dialect.delimiter} "' in text):
            return None
        try:
            data = text.encode()
            columns = self.parse_rows(data)
        except pa.ArrowInvalid, UnicodeEncodeError:
            return None
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        has_blank_row = (np.diff(line_ends, prepend=-1) == len(self._all_ids)).any()  # Only delimiters.
        if has_blank_row or len(ArrowTable(columns)) != len(line_ends):
            return None
        # A number in every row rules out a header, which saves a search of the text.
        if not detector.has_numeric_names and any(map(_is_complete_numeric, columns.values())):
            return columns
        return None if detector.find_candidates([text]) else columns

    def parse_rows(self, data: bytes) -> dict[str, Column]:
        """Return the columns of ``data`` by field. Numeric fields stay text unless all values are plain."""
        if (separator := self._numbers.confirmed_separator) and self._numeric_types != self._text_types:
            with suppress(pa.ArrowInvalid):
                return self._read_columns(data, self._numeric_types, separator)
        return self._read_columns(data, self._text_types, ".")

    def _read_columns(
        self, data: bytes, types: Mapping[str, pa.DataType], decimal_separator: str
    ) -> dict[str, Column]:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=self._all_ids, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types=dict(types),
                null_values=_NULL_VALUES,
                decimal_point=decimal_separator,
                check_utf8=False,
            ),
        )
        columns = dict(zip(types, table.columns, strict=True))
        by_name = {name: columns[column_id].chunk(0) for name, column_id in self._ids.items()}
        # pandas writes the id 7 as 7.0 if its column has a blank, and it must match 7 in another file.
        return by_name | {
            name: pc.replace_substring_regex(by_name[name], r"^(\d+)\.0$", r"\1")
            for name in self._join_key_fields
        }


def _is_complete_numeric(column: Column) -> bool:
    return pa.types.is_floating(column.type) and not column.null_count
