"""Validation of the parameters of weights, learners and intervals."""

import math
from numbers import Integral


def require_positive(name: str, value: float, *, max_value: float = math.inf) -> None:
    """Raise ``ValueError`` naming ``name`` unless ``value`` is finite and in (0, ``max_value``]."""
    if not (0 < value <= max_value and math.isfinite(value)):
        expected_range = "finite and above 0" if max_value == math.inf else f"in (0, {max_value}]"
        raise ValueError(f"{name} must be {expected_range}, not {value!r}")


def require_count(name: str, value: object, *, max_value: int) -> None:
    """Raise ``ValueError`` naming ``name`` unless ``value`` is an integer from 1 to ``max_value``."""
    if not (isinstance(value, Integral) and 1 <= int(value) <= max_value):
        raise ValueError(f"{name} must be a whole number from 1 to {max_value}, not {value!r}")


def require_alpha(alpha: float) -> None:
    """Raise ``ValueError`` unless the significance level ``alpha`` is in (0, 1)."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
