"""The step size γₜ of the t-th observation in the update θₜ = (1 − γₜ)θₜ₋₁ + γₜxₜ.

The weights and their defaults are those of OnlineStats.jl. Each is a pure function of the count t,
which starts at 1 and may be an array.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from estimators.arrays import Floats
from estimators.serialization.storable import Storable
from estimators.validation import require_positive

WeightLike = Callable[[int], float]


class Weight(Storable, ABC):
    """An immutable function of the count ``t`` with values in (0, 1]."""

    @abstractmethod
    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        """Return γₜ."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return ``self``. A copy of a user's callable would compare unequal, and prevent merging."""
        return self


@dataclass(frozen=True)
class EqualWeight(Weight):
    """γₜ = 1/t: all observations have equal weight, as in an offline statistic.

    >>> EqualWeight()(4)
    0.25
    """

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        return 1 / t


@dataclass(frozen=True, init=False)
class ExponentialWeight(Weight):
    """γₜ = λ, given as ``smoothing`` (0.1 by default) or as 2/(``lookback`` + 1).

    >>> ExponentialWeight(lookback=19)
    ExponentialWeight(smoothing=0.1)
    """

    smoothing: float

    def __init__(self, smoothing: float | None = None, *, lookback: float | None = None) -> None:
        if lookback is not None:
            if smoothing is not None:
                raise ValueError("pass either smoothing or lookback, not both")
            if not 1 <= lookback < math.inf:
                raise ValueError(f"lookback must be a finite number of at least 1, not {lookback!r}")
            smoothing = 2 / (lookback + 1)
        elif smoothing is None:
            smoothing = 0.1
        if not 0 < smoothing <= 1:
            raise ValueError(
                f"smoothing must be in (0, 1], not {smoothing!r}; pass a number of observations as lookback"
            )
        object.__setattr__(self, "smoothing", float(smoothing))

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        # Adding 0 * t broadcasts to the shape of t.
        return self.smoothing + 0 * t


@dataclass(frozen=True)
class LearningRate(Weight):
    """γₜ = t^−r. Stochastic approximation converges for ½ < r ≤ 1.

    >>> LearningRate(0.5)(16)
    0.25
    """

    r: float = 0.6

    def __post_init__(self) -> None:
        require_positive("r", self.r, max_value=1)

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        step: Count = t**-self.r
        return step


@dataclass(frozen=True)
class LearningRate2(Weight):
    """γₜ = 1/(1 + c(t − 1)).

    >>> LearningRate2()(3)
    0.5
    """

    c: float = 0.5

    def __post_init__(self) -> None:
        require_positive("c", self.c)

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        return 1 / (1 + self.c * (t - 1))


@dataclass(frozen=True)
class HarmonicWeight(Weight):
    """γₜ = a/(a + t − 1).

    >>> HarmonicWeight()(11)
    0.5
    """

    a: float = 10.0

    def __post_init__(self) -> None:
        require_positive("a", self.a)

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        # The parentheses make γ₁ exactly 1.
        return self.a / (self.a + (t - 1))


@dataclass(frozen=True)
class McclainWeight(Weight):
    """γₜ = α/(1 − (1 − α)ᵗ): tends from equal to exponential weights, with γ₁ = 1.

    >>> McclainWeight(0.5)(1), McclainWeight(0.5)(1000)
    (1.0, 0.5)
    """

    alpha: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < 1 - self.alpha < 1:
            raise ValueError(f"alpha must be in (0, 1), not {self.alpha!r}")

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        decay = 1 - self.alpha
        step: Count = (1 - decay) / (1 - decay**t)
        return step


@dataclass(frozen=True)
class ChapterRate(Weight):
    """γₜ = γ₀/(1 + γ₀αt), the step size in "Online Estimation of the Average Treatment Effect".

    The chapter's α is 0.01 for the outcome and 0.1 for the propensity.

    >>> ChapterRate(0.1)(200)
    0.025
    """

    alpha: float = 0.01
    initial: float = 0.05

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)
        require_positive("initial", self.initial, max_value=1)

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        return self.initial / (1 + self.initial * self.alpha * t)


@dataclass(frozen=True)
class CallableWeight(Weight):
    """A user's ``function`` of the count, validated on every call. Serializable only if ``Storable``."""

    function: WeightLike

    def __call__[Count: (float, Floats)](self, t: Count) -> Count:
        if isinstance(t, np.ndarray):
            return np.array([self(count) for count in t.ravel().tolist()]).reshape(t.shape)
        step: Any = self.function(int(t))
        if not (isinstance(step, (float, np.ndarray, Real)) and 0 < float(step) <= 1):
            raise ValueError(f"a weight must be in (0, 1], but {self.function!r} gave {step!r} at t={int(t)}")
        return float(step)


def to_weight(weight: WeightLike) -> Weight:
    """Return ``weight`` if it is a ``Weight``; wrap any other callable in a ``CallableWeight``."""
    if isinstance(weight, Weight):
        return weight
    if isinstance(weight, type) or not callable(weight):
        raise TypeError(
            f"a weight is a callable of the count, such as ExponentialWeight(0.1), not {weight!r}"
        )
    return CallableWeight(weight)
