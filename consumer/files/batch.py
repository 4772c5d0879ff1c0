"""The batch interface that all file formats implement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from consumer.decoding import RejectedRecord, Table


class BatchDecoder[Result](Protocol):
    """Decodes a batch into rows or into events."""

    def decode_json(
        self, messages: Sequence[bytes | None], errors: Mapping[int, RejectedRecord], /
    ) -> Result: ...

    def decode_table(self, table: Table, errors: list[RejectedRecord], /) -> Result: ...


class FileBatch(Protocol):
    """Consecutive records of about ``byte_count`` uncompressed bytes.

    Decoding the batch gives the same rows as the service gets from decoding its messages.
    """

    byte_count: int

    def __len__(self) -> int: ...

    def decode[Result](self, decoder: BatchDecoder[Result]) -> Result:
        """Return the records as ``decoder`` decodes them."""

    def encode_messages(self) -> Sequence[bytes]:
        """Return each record as the JSON message that represents it on a topic."""


@dataclass
class JsonLinesBatch(FileBatch):
    """Lines of a JSON Lines file, each of which is a message."""

    lines: list[bytes]
    byte_count: int

    def __len__(self) -> int:
        return len(self.lines)

    def decode[Result](self, decoder: BatchDecoder[Result]) -> Result:
        return decoder.decode_json(self.lines, {})

    def encode_messages(self) -> list[bytes]:
        return self.lines
