"""Encodes category labels as floats, so that they share one matrix with numeric covariates."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from estimators.arrays import Floats


def category_code(label: str) -> float:
    """Return a 48-bit hash of ``label``, which is equal in every process and exact as a float.

    >>> category_code("Web") == category_code("Web") != category_code("Phone")
    True
    """
    return float(int.from_bytes(blake2b(label.encode(errors="surrogatepass"), digest_size=6).digest()))


def find_new_codes(codes: Floats, known: Iterable[float]) -> list[float]:
    """Return the distinct ``codes`` that are neither in ``known`` nor NaN, in order of first occurrence.

    >>> find_new_codes(np.array([7.0, np.nan, 2, 5, 7]), [2.0])
    [7.0, 5.0]
    """
    return list(dict.fromkeys(codes[~(np.isin(codes, list(known)) | np.isnan(codes))].tolist()))
