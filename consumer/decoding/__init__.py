"""Decodes messages and file rows into the arrays of each experiment."""

from consumer.decoding.decoder import Decoder
from consumer.decoding.observations import (
    DecodedBatch,
    ObservationBatch,
    RegistryUnavailableError,
    RejectedRecord,
    RejectionReason,
)
from consumer.decoding.table import Table

__all__ = [
    "DecodedBatch",
    "Decoder",
    "ObservationBatch",
    "RegistryUnavailableError",
    "RejectedRecord",
    "RejectionReason",
    "Table",
]
