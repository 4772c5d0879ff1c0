"""A sketch of a few kilobytes that detects duplicate units, within or across partitions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from estimators.arrays import Integers
from estimators.serialization.storable import Storable

_SAMPLE_SIZE = 512
_BUCKET_COUNT = 256


@dataclass(frozen=True)
class UnitSketch(Storable):
    """Two sketches of the uniform 64-bit hashes of unit ids, independent of the order and grouping of rows.

    A bottom-k sample detects many units with a few duplicates each. An AMS sketch (Alon, Matias and
    Szegedy) of the second frequency moment detects a few units with many duplicates.

    Attributes:
        sample_hashes: The smallest distinct hashes, in ascending order: a random sample of the units.
        sample_counts: The exact row count of each sampled unit.
        bucket_counts: The row count of each AMS bucket for the positive sign, then for the negative sign.
    """

    sample_hashes: Integers = field(default_factory=lambda: np.zeros(0, np.uint64))
    sample_counts: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    bucket_counts: Integers = field(default_factory=lambda: np.zeros(2 * _BUCKET_COUNT, np.int64))

    def add_hashes(self, hashes: Integers) -> Self:
        """Return a copy that includes one row for each of the unsigned 64-bit ``hashes``."""
        bucket_indices = hashes.view(np.int64) & (2 * _BUCKET_COUNT - 1)
        bucket_counts = self.bucket_counts + np.bincount(bucket_indices, minlength=2 * _BUCKET_COUNT)
        if len(self.sample_hashes) == _SAMPLE_SIZE:
            hashes = hashes[hashes <= self.sample_hashes[-1]]
        if not len(hashes):
            return type(self)(self.sample_hashes, self.sample_counts, bucket_counts)
        counts = np.ones(len(hashes), np.int64)
        return self._merge_samples([self.sample_hashes, hashes], [self.sample_counts, counts], bucket_counts)

    @classmethod
    def merge(cls, sketches: Iterable[Self]) -> Self:
        """Return the sketch of all rows of ``sketches``."""
        sketches = [cls(), *sketches]
        return cls._merge_samples(
            [sketch.sample_hashes for sketch in sketches],
            [sketch.sample_counts for sketch in sketches],
            np.sum([sketch.bucket_counts for sketch in sketches], axis=0),
        )

    @property
    def duplicate_fraction(self) -> float:
        """The estimated fraction of units that have more than one row."""
        return float(np.mean(self.sample_counts > 1)) if len(self.sample_counts) else 0.0

    @property
    def rows_per_unit(self) -> float:
        """The mean row count of a random row's unit, with a relative standard error of about 9%.

        A variance that assumes independent rows may be too low by this factor.
        """
        signed_counts = (self.bucket_counts[:_BUCKET_COUNT] - self.bucket_counts[_BUCKET_COUNT:]).astype(
            float
        )
        return float(signed_counts @ signed_counts / max(self.bucket_counts.sum(), 1))

    @classmethod
    def _merge_samples(cls, hashes: list[Integers], counts: list[Integers], bucket_counts: Integers) -> Self:
        """Return a sketch of the smallest ``hashes``, with their summed ``counts`` and ``bucket_counts``."""
        distinct_hashes, indices = np.unique(np.concatenate(hashes), return_inverse=True)
        sample_counts = np.bincount(indices, np.concatenate(counts))[:_SAMPLE_SIZE].astype(np.int64)
        return cls(distinct_hashes[:_SAMPLE_SIZE].copy(), sample_counts, bucket_counts)
