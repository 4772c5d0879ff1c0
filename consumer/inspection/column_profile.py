"""Summarizes the values of one field in a sample."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from consumer.config import Outcome
from consumer.config.fields import check_field_path
from consumer.config.labels import Scalar, compute_match_key, normalize_label
from consumer.decoding.values import MISSING_WORDS, parse_binary_outcome, parse_number
from consumer.files.number_formats import find_formatted_numbers

# If this fraction of the values has a property, the others are assumed to be bad records.
_MIN_CONFORMING_FRACTION = 0.98
# With fewer values, any field may be unique by chance.
_MIN_VALUE_COUNT = 20
_TIME_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?([/.-])\d\d?\2(\d\d){1,2})([T ].*)?")
_TIME_NAME_PATTERN = re.compile(r"\b(ts|time|timestamp|date|at)\b")
# Unix times have had ten digits since 2001.
_MIN_UNIX_SECONDS = 1e9
_ID_NAME_PATTERN = re.compile(
    r"\b((uu|gu|u|p)?id|pidnum|key|index|row|unnamed)\b|(user|customer|patient|session)id\b"
)


class ColumnProfile:
    """The sampled ``values`` of the field ``name``.

    ``label_counts`` counts the scalars that are not missing, and ``numbers`` lists those that are finite.
    ``array_size`` is the length of an array of numbers, and 0 for any other field.
    """

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name = name
        self.values = values
        self.name_words = split_words(name)
        scalars = [
            value
            for value in values
            if isinstance(value, Scalar) and compute_match_key(value) not in MISSING_WORDS
        ]
        self.label_counts = Counter(map(normalize_label, scalars))
        self.numbers = list(filter(math.isfinite, map(parse_number, scalars)))
        sizes = {
            len(value)
            for value in values
            if isinstance(value, list) and math.inf not in map(parse_number, value)
        }
        self.array_size = sizes.pop() if len(sizes) == 1 else 0

    @cached_property
    def levels(self) -> Counter[str]:
        """The counts of the values as arms are matched, under the most common spelling. "None" is a level."""
        texts = Counter(normalize_label(value) for value in self.values if isinstance(value, Scalar))
        spellings: dict[str, str] = {}
        levels: Counter[str] = Counter()
        for text, count in texts.most_common():
            if text in self.label_counts or (compute_match_key(text) == "none" and self.kind == "category"):
                levels[spellings.setdefault(compute_match_key(text), text)] += count
        return levels

    @cached_property
    def kind(self) -> Literal["binary", "number", "category"]:
        binary = Outcome(field="any", type="binary")
        min_count = _MIN_CONFORMING_FRACTION * self.label_counts.total()
        event_count = sum(
            count for text, count in self.label_counts.items() if parse_binary_outcome(text, binary) in (0, 1)
        )
        texts = Counter(
            value for value in self.values if isinstance(value, str) and parse_number(value) == math.inf
        )
        formatted_count = sum(texts[text] for text in find_formatted_numbers(texts))
        # Revenue is nearly all zeros, so one number other than 0 or 1 rules out a binary field.
        if event_count >= min_count and not formatted_count and set(self.numbers) <= {0, 1}:
            return "binary"
        return "number" if len(self.numbers) + formatted_count >= min_count else "category"

    @property
    def is_plain_number(self) -> bool:
        return len(self.numbers) == self.label_counts.total()

    @property
    def is_unique(self) -> bool:
        min_count = max(_MIN_CONFORMING_FRACTION * self.label_counts.total(), _MIN_VALUE_COUNT)
        return len(self.label_counts) >= min_count

    @property
    def has_valid_name(self) -> bool:
        """Whether a configuration can name this field."""
        try:
            return bool(check_field_path(self.name))
        except ValueError:
            return False

    @property
    def has_id_name(self) -> bool:
        return bool(_ID_NAME_PATTERN.search(self.name_words))

    @property
    def is_time(self) -> bool:
        if self.numbers:
            return bool(_TIME_NAME_PATTERN.search(self.name_words)) and min(self.numbers) >= _MIN_UNIX_SECONDS
        return bool(self.label_counts) and all(map(_TIME_PATTERN.fullmatch, self.label_counts))

    @property
    def has_value_as_name(self) -> bool:
        """Whether the name could be one of the values, as in a table without a header."""
        if normalize_label(self.name) in self.label_counts:
            return True
        if self.kind == "category":
            return self.is_unique or bool(_TIME_PATTERN.fullmatch(self.name))
        return bool(find_formatted_numbers([self.name]))

    def determines(self, other: ColumnProfile) -> bool:
        """Return whether ``other`` is, apart from bad records, a function of this field."""
        value_count = len(self.values)
        if value_count != len(other.values) or value_count < _MIN_VALUE_COUNT * len(self.label_counts):
            return False
        other_keys = list(map(_get_key, other.values))
        pairs = Counter(zip(map(_get_key, self.values), other_keys, strict=True))
        mode_counts = {key: count for (key, _), count in reversed(pairs.most_common())}
        # With a small arm, always predicting the mode is accurate too, so compare with its errors.
        baseline_error_count = value_count - max(Counter(other_keys).values())
        error_count = value_count - sum(mode_counts.values())
        return error_count <= (1 - _MIN_CONFORMING_FRACTION) * baseline_error_count


def split_words(name: str) -> str:
    """Return the words of the identifier ``name`` in lower case, separated by spaces.

    >>> split_words("user.orderValue_7d")
    'user order value 7d'
    """
    return " ".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", name)).lower()


def _get_key(value: Any) -> str:
    return compute_match_key(value) if isinstance(value, Scalar) else ""
