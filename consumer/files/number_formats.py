"""Converts numbers as spreadsheets format them: decimal commas, digit grouping, currency and accounting."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from consumer.errors import UsageError
from consumer.files.arrow_columns import Column, match_pattern

_CURRENCY_SYMBOLS = "$€£¥₹"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUP_SEPARATORS = f"{_SPACES}'\N{RIGHT SINGLE QUOTATION MARK}"
# Unambiguous numbers required for each ambiguous one.
_MIN_EVIDENCE_RATIO = 0.02
# This many unambiguous numbers confirm the decimal separator.
_CONFIRMING_COUNT = 100
_OTHER_SEPARATOR = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    separator: rf"^ *[-+−(]? *([1-9]\d{{0,2}}([{other}{_GROUP_SEPARATORS}]\d{{3}})+|\d*)"
    rf"([{separator}]\d+)?([eE][-+]?\d+)?[-)]? *$"
    for separator, other in _OTHER_SEPARATOR.items()
}
_SYMBOL, _PADDING = f"[{_CURRENCY_SYMBOLS}]", f"[{_SPACES}]*"
# Excel's accounting format writes zero as a dash, followed by three spaces if there is no currency symbol.
# Any other dash may mean that the value is unknown.
_PADDED_DASH = "-   "
_ACCOUNTING_ZERO = (
    f"^({_PADDING}({_SYMBOL}{_PADDING}[-–—]|[-–—]{_PADDING}{_SYMBOL}){_PADDING}| ?{_PADDED_DASH})$"
)


class NumberNormalizer:
    """Infers a file's decimal separator from unambiguous numbers, and rewrites numbers in plain form.

    ``decimal_separator`` is the configured one, if any. Evidence accumulates over blocks, so a later block
    can reveal that an earlier one was misread. Ambiguous input raises UsageError.
    """

    def __init__(self, decimal_separator: str | None, delimiter: str) -> None:
        self.confirmed_separator = decimal_separator
        """The separator with which numbers without grouping can be parsed directly, once it is known."""
        self._is_configured = decimal_separator is not None
        self._separator = decimal_separator or "."
        # Spreadsheets delimit with semicolons in locales where 1.234 is over a thousand.
        self._is_point_ambiguous = delimiter == ";"
        # By column: numbers valid only with a decimal point, less those valid only with a decimal comma.
        self._point_margins: Counter[str] = Counter()
        # By column and the separator that they contain.
        self._ambiguous_counts: Counter[tuple[str, str]] = Counter()
        self._ambiguous_examples: dict[tuple[str, str], str] = {}
        self._currencies: dict[str, str] = {}

    def normalize_columns(self, columns: dict[str, Column], numeric_fields: set[str]) -> dict[str, Column]:
        """Return ``columns``, with a decimal point and no grouping or currency in ``numeric_fields``."""
        texts = {
            name: self._strip_currency(name, columns[name])
            for name in sorted(numeric_fields)
            if pa.types.is_string(columns[name].type)
        }
        informative = _OTHER_SEPARATOR[self.confirmed_separator] if self.confirmed_separator else ",."
        if not self._is_configured and any(_find_characters(text, informative) for text in texts.values()):
            self._infer_separator(texts)
        replaced = (",." if self._separator == "," else ",") + _GROUP_SEPARATORS
        return columns | {
            name: _rewrite_numbers(text, self._separator) if _find_characters(text, replaced) else text
            for name, text in texts.items()
        }

    def _strip_currency(self, name: str, column: Column) -> Column:
        text = _get_text(column)
        symbols = [symbol for symbol in _CURRENCY_SYMBOLS if symbol in text]
        for symbol in symbols:
            if (first := self._currencies.setdefault(name, symbol)) != symbol:
                raise UsageError(f"column {name!r} has both {first} and {symbol}: convert it to one currency")
        return _strip_accounting_format(column) if symbols or _PADDED_DASH in text else column

    def _infer_separator(self, columns: dict[str, Column]) -> None:
        already_parsed = next(iter(self._ambiguous_examples), None)
        has_commas = any(_find_characters(column, ",") for column in columns.values())
        for name, column in columns.items():
            # Counting is slow, and without commas more decimal points change nothing.
            if _find_characters(column, ",.") and (has_commas or not self._is_confirmed(".")):
                self._count_evidence(name, column)
        separator = "," if self._get_margin(",") > 0 else "."
        if already_parsed and separator != self._separator:
            detail = f"was read before later numbers showed a decimal separator of {separator!r}"
            self._raise_ambiguity(already_parsed, detail)
        separator = self._separator = self.confirmed_separator or separator
        for (name, contained), count in self._ambiguous_counts.items():
            needs_evidence = "," in (separator, contained) or self._is_point_ambiguous
            # Neither one stray cell nor another column's format may multiply a column by a thousand.
            if self._get_margin(separator, name) < 0 or (
                needs_evidence and self._get_margin(separator) < _MIN_EVIDENCE_RATIO * count
            ):
                self._raise_ambiguity((name, contained), "may have decimals or thousands")
        # Once 1.234 has been parsed with a decimal point, contrary evidence can only raise an error.
        if self._is_confirmed(separator) or (
            self._ambiguous_counts and separator == "." and not self._is_point_ambiguous
        ):
            self.confirmed_separator = separator

    def _get_margin(self, separator: str, name: str | None = None) -> int:
        """Return how many more numbers need ``separator`` than the other, in column ``name`` or in all."""
        margin = self._point_margins.total() if name is None else self._point_margins[name]
        return margin if separator == "." else -margin

    def _is_confirmed(self, separator: str) -> bool:
        return self._get_margin(separator) >= _CONFIRMING_COUNT

    def _count_evidence(self, name: str, column: Column) -> None:
        fits_point, fits_comma = (match_pattern(column, _NUMBER_PATTERNS[separator]) for separator in ".,")
        self._point_margins[name] += fits_point.true_count - fits_comma.true_count
        fits_both = column.filter(pc.and_(fits_point, fits_comma))
        for separator in ".,":
            if len(ambiguous := fits_both.filter(pc.match_substring(fits_both, separator))):
                self._ambiguous_counts[name, separator] += len(ambiguous)
                self._ambiguous_examples.setdefault((name, separator), ambiguous[0].as_py())

    def _raise_ambiguity(self, key: tuple[str, str], detail: str) -> NoReturn:
        raise UsageError(
            f'{self._ambiguous_examples[key]!r} in column {key[0]!r} {detail}: set input.decimal = "," or "."'
        )


def find_formatted_numbers(texts: Iterable[str]) -> set[str]:
    """Return those of ``texts`` that ``NumberNormalizer`` converts to a number, with either separator.

    >>> sorted(find_formatted_numbers(["$-", "$(1,234.50)", "12,5", "5%", "-"]))
    ['$(1,234.50)', '$-', '12,5']
    """
    texts = list(texts)
    column = _strip_accounting_format(
        pa.array([text.encode(errors="replace") for text in texts], pa.string())
    )
    is_number: Column = pc.and_(
        match_pattern(column, "|".join(_NUMBER_PATTERNS.values())), match_pattern(column, r"\d")
    )
    return set(compress(texts, is_number.to_pylist()))


def _strip_accounting_format(column: Column) -> Column:
    """Return ``column`` without currency symbols, and with 0 for the dash that stands for zero."""
    column = pc.replace_substring_regex(column, _ACCOUNTING_ZERO, "0")
    # A symbol without an adjacent digit stays, so that the cell is rejected instead of missing.
    column = pc.replace_substring_regex(column, rf"^([-+−( ]*){_SYMBOL}{_PADDING}([-−(]? *\.?\d)", r"\1\2")
    return pc.replace_substring_regex(column, rf"(\d[-)]?){_PADDING}{_SYMBOL}([-)]?) *$", r"\1\2")


def _get_text(column: Column) -> str:
    """Return the cells of a string ``column``, concatenated."""
    return bytes(column.buffers()[2] or b"").decode(errors="ignore")


def _find_characters(column: Column, characters: str) -> list[str]:
    text = _get_text(column)
    return [character for character in characters if character in text]


def _rewrite_numbers(column: Column, separator: str) -> Column:
    ungrouped = pc.replace_substring_regex(column, f"[{_OTHER_SEPARATOR[separator]}{_GROUP_SEPARATORS}]", "")
    is_number = match_pattern(column, _NUMBER_PATTERNS[separator])
    return pc.if_else(is_number, pc.replace_substring(ungrouped, separator, "."), column)
