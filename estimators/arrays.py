"""Type aliases for NumPy arrays, and two array operations."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]


def fill_masked_with_nan(values: ArrayLike) -> ArrayLike:
    """Return ``values`` with NaN for masked entries. NumPy's conversions would expose the masked data."""
    return np.ma.filled(values.astype(float), np.nan) if isinstance(values, np.ma.MaskedArray) else values


def multiply_matrices(rows: Floats, matrix: Floats) -> Floats:
    """Return ``rows @ matrix``. For up to 3 rows, matrix-vector products avoid BLAS's copy of ``matrix``."""
    return rows @ matrix if len(rows) > 3 else np.array([row @ matrix for row in rows])
