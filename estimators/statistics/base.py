"""The base class of the statistics: input validation, merging and ``repr``."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.arrays import Floats, fill_masked_with_nan
from estimators.serialization.storable import Storable

SCALAR_TYPES = (float, int)
NOT_FINITE_MESSAGE = "values must be finite; drop missing and infinite ones first"


class Statistic(Storable, ABC):
    """A summary of the first ``n`` observations of a stream.

    ``parameter_names`` lists the attributes that must be equal for two statistics to merge.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    n: int

    @property
    @abstractmethod
    def value(self) -> Any:
        """The statistic, or ``None`` if ``n`` is too small to define the statistic."""

    @abstractmethod
    def update(self, values: ArrayLike) -> Self:
        """Add one observation or an ordered array of ``values``, and return ``self``.

        The state is unchanged if an exception is raised.
        """

    def merge(self, other: Self) -> Self:
        """Return a new statistic of the streams of ``self`` and ``other``, which are unchanged.

        The streams are treated as concurrent, like partitions: each keeps the relative weights of its
        observations and contributes in proportion to its ``n``. The result equals a single pass over all
        observations only under equal weights.
        """
        if type(other) is not type(self):
            raise TypeError(f"cannot merge a {type(self).__name__} with a {type(other).__name__}")
        for name in self.parameter_names:
            value, other_value = getattr(self, name), getattr(other, name)
            if value != other_value:
                raise ValueError(
                    f"cannot merge statistics whose {name} differs: {value!r} and {other_value!r}"
                )
        merged = copy.copy(self)
        merged._merge_in_place(other)
        return merged

    @abstractmethod
    def _merge_in_place(self, other: Self) -> None:
        """Merge ``other`` into ``self``, a shallow copy: rebind attributes, and never mutate them."""

    def __repr__(self) -> str:
        value = np.array2string(np.array(self.value), separator=", ", formatter={"float": "{:g}".format})
        parameters = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.parameter_names)
        return f"{type(self).__name__}(n={self.n}, value={' '.join(value.split())}, {parameters})"


def to_float_array(values: ArrayLike, dimension_count: int) -> Floats:
    """Return ``values`` as float64 with ``dimension_count`` dimensions. Axis 0 indexes observations."""
    array = np.array(fill_masked_with_nan(values), dtype=np.float64, copy=None, ndmin=dimension_count)
    if array.ndim > dimension_count:
        raise ValueError(
            f"expected at most {dimension_count} dimension(s), not an array of shape {array.shape}"
        )
    return array


def require_finite(values: Floats) -> None:
    """Raise ``ValueError`` if ``values`` contains NaN or infinity."""
    if not np.isfinite(values).all():
        raise ValueError(NOT_FINITE_MESSAGE)
