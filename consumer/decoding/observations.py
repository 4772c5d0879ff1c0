"""The results of decoding: an experiment's accepted observations and rejected records."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from consumer.errors import OlosError
from estimators.arrays import Booleans, Floats, Integers


class RegistryUnavailableError(OlosError):
    """A transient Schema Registry failure. No record is rejected, and the batch should be retried."""


class RejectionReason(StrEnum):
    """The reason for a rejection. The values appear in metric labels, dead letters and stored counts."""

    TOMBSTONE = "tombstone"
    EMPTY = "empty"
    TOO_LARGE = "too_large"
    NOT_UTF8 = "not_utf8"
    MALFORMED = "malformed"
    WRONG_FORMAT = "wrong_format"
    UNKNOWN_SCHEMA = "unknown_schema"
    MISSING_ARM = "missing_arm"
    UNKNOWN_ARM = "unknown_arm"
    BAD_OUTCOME = "bad_outcome"
    BAD_COVARIATE = "bad_covariate"
    BAD_PROPENSITY = "bad_propensity"
    MISSING_UNIT = "missing_unit"
    BAD_TIME = "bad_time"


class RejectedRecord(NamedTuple):
    """A rejected record. ``index`` is its index in the batch; ``arm`` is its arm index, if valid."""

    index: int  # type: ignore[assignment]
    reason: RejectionReason
    detail: str
    arm: int | None = None


@dataclass(slots=True)
class ObservationBatch:
    """Accepted records. NaN is a missing covariate, outcome or segment. A row may lack every outcome.

    ``treatment`` holds arm indices, with 0 for the control. ``units`` holds uniform hashes, with 0 for a
    missing id. ``labels`` maps each code in ``segments`` to its text. ``is_filled`` has the shape of
    ``outcomes``, and is true where the outcome's ``missing`` number replaced a missing value. It is None if
    no outcome has such a number.
    """

    covariates: Floats
    treatment: Integers
    outcomes: Floats
    propensity: Floats | None
    segments: Floats
    units: Integers | None
    labels: Mapping[float, str]
    is_filled: Booleans | None = None

    def __len__(self) -> int:
        return len(self.treatment)

    def take(self, index: Integers | Booleans | slice) -> ObservationBatch:
        return ObservationBatch(
            self.covariates[index],
            self.treatment[index],
            self.outcomes[index],
            None if self.propensity is None else self.propensity[index],
            self.segments[index],
            None if self.units is None else self.units[index],
            self.labels,
            None if self.is_filled is None else self.is_filled[index],
        )

    @staticmethod
    def concatenate(parts: Sequence[ObservationBatch]) -> ObservationBatch:
        """Return the rows of all ``parts``, which come from one experiment, in order."""
        columns = {name: [getattr(part, name) for part in parts] for name in ObservationBatch.__slots__}
        labels = {code: text for mapping in columns.pop("labels") for code, text in mapping.items()}
        joined: dict[str, Any] = {
            name: None if arrays[0] is None else np.concatenate(arrays) for name, arrays in columns.items()
        }
        return ObservationBatch(**joined, labels=labels)


@dataclass(slots=True)
class DecodedBatch:
    """One batch, decoded for one experiment.

    ``index`` holds the batch index of each of ``rows``. Both ``index`` and ``rejects`` are in ascending
    order. A record that is in neither was filtered out.
    """

    rows: ObservationBatch
    index: Integers
    rejects: list[RejectedRecord]

    @staticmethod
    def merge_batches(parts: Sequence[DecodedBatch], indices: Sequence[Integers]) -> DecodedBatch:
        """Merge ``parts``. ``indices`` maps each part's record indices to indices in the result."""
        pairs = list(zip(parts, indices, strict=True))
        index = np.concatenate([new_indices[part.index] for part, new_indices in pairs])
        rejects = [
            RejectedRecord(new_indices.item(reject.index), *reject[1:])
            for part, new_indices in pairs
            for reject in part.rejects
        ]
        rows = ObservationBatch.concatenate([part.rows for part in parts])
        if (index[1:] < index[:-1]).any():
            order = index.argsort()
            rows, index = rows.take(order), index[order]
        return DecodedBatch(rows, index, sorted(rejects))

    def slice_records(self, start: int, stop: int) -> DecodedBatch:
        """Return the records from ``start`` up to but excluding ``stop``, reindexed from 0."""
        part = slice(*np.searchsorted(self.index, (start, stop)))
        rejects = self.rejects[bisect_left(self.rejects, (start,)) : bisect_left(self.rejects, (stop,))]
        reindexed_rejects = [RejectedRecord(reject.index - start, *reject[1:]) for reject in rejects]
        return DecodedBatch(self.rows.take(part), self.index[part] - start, reindexed_rejects)
