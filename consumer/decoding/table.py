"""The columnar interface that every input format implements."""

from collections.abc import Sequence
from typing import Any, Protocol

from consumer.decoding.lookup import MemoizedParser
from consumer.decoding.observations import RejectedRecord
from estimators.arrays import Floats, Integers


class Table(Protocol):
    """A batch of records, read one field at a time. An absent field's value is None.

    Implementations differ only in speed: their results equal those of the parsers in ``values``.
    """

    def __len__(self) -> int: ...

    def take(self, index: Integers) -> Table:
        """Return the records at ``index``."""

    def has_field(self, field: str) -> bool:
        """Return False only if no record has ``field``."""

    def get_values(self, field: str) -> Sequence[Any]:
        """Return the unparsed value of ``field`` in each record."""

    def parse_numbers(self, fields: tuple[str, ...]) -> Floats:
        """Return a matrix with a row for each record and a column for each of ``fields``."""

    def parse_arrays(self, field: str, size: int) -> Floats:
        """Return a matrix with a row for each record and the ``size`` elements of ``field`` as columns."""

    def parse_labels(self, field: str, parser: MemoizedParser) -> Floats:
        """Return the value of ``field`` in each record, parsed by the memoized ``parser``."""


# A table and its parse errors, in index order. An unparsable record keeps its index, and has no fields.
ParseResult = tuple[Table, list[RejectedRecord]]
