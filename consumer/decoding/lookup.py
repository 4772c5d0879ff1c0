"""Memoized parsers for low-cardinality fields."""

import math
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

from consumer.config.labels import Scalar, normalize_label
from consumer.config.limits import MAX_LABEL_CHARACTERS
from consumer.decoding.values import INVALID, MISSING, MISSING_CATEGORY_WORDS, pack_floats
from estimators.arrays import Floats
from estimators.categories import category_code

_MAX_CACHE_SIZE = 50_000


def create_item_getter(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """Return an ``itemgetter`` for ``keys`` that returns a sequence even for zero keys or one."""
    return itemgetter(*keys) if len(keys) > 1 else lambda source: [source[key] for key in keys]


class MemoizedParser(dict[Any, float]):
    """Caches the result of ``parse`` for each value. As dictionary keys, 1, 1.0 and True are equal."""

    def __init__(self, parse: Callable[[Scalar], float]) -> None:
        self._parse = parse

    def parse_values(self, values: Sequence[Any]) -> Floats:
        """Return the parsed number for each of ``values``."""
        if len(self) > _MAX_CACHE_SIZE:
            self.clear()
        try:
            return pack_floats(create_item_getter(values)(self))
        except TypeError:
            return pack_floats(
                [INVALID if isinstance(value, list | dict) else self[value] for value in values]
            )

    def __missing__(self, value: Scalar | None) -> float:
        if isinstance(value, float) and not math.isfinite(value):
            return INVALID
        if isinstance(value, str) and len(value) > MAX_LABEL_CHARACTERS:
            return INVALID
        parsed = self[value] = MISSING if value is None else self._parse(value)
        return parsed


class CategoryEncoder(MemoizedParser):
    """Maps each category to its code. ``labels`` maps the codes back to text."""

    def __init__(self, configured_words: Collection[str] = ()) -> None:
        """``configured_words`` are the missing words that are categories in this field."""
        super().__init__(self._encode_category)
        self._missing_words = MISSING_CATEGORY_WORDS.difference(configured_words)
        self.labels: dict[float, str] = {}

    def parse_values(self, values: Sequence[Any]) -> Floats:
        codes = super().parse_values(values)
        if (0 in self or 1 in self) and bool in set(map(type, values)):
            # Label the segment "mobile=true", as for a CSV file, rather than "mobile=1".
            return super().parse_values(
                [("false", "true")[value] if type(value) is bool else value for value in values]
            )
        return codes

    def clear(self) -> None:
        super().clear()
        self.labels = {}  # Batches that were already returned keep the previous mapping.

    def _encode_category(self, value: Scalar) -> float:
        # JSON can encode a lone surrogate, which UTF-8 output cannot.
        text = (
            normalize_label(int(value) if isinstance(value, bool) else value)
            .encode(errors="replace")
            .decode()
        )
        if text.lower() in self._missing_words:
            return MISSING
        code = category_code(text)
        self.labels[code] = text
        return code
