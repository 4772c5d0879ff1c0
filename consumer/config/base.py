"""The base class of configuration sections, and key flattening."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from consumer.config.limits import MAX_PATH_PARTS


class ConfigSection(BaseModel):
    """An immutable table of the configuration file. An unknown key is a validation error."""

    # Error messages omit input values, which may be secrets.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def flatten_to_dotted_paths(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaf values of ``nested``, keyed by ``prefix`` and their dotted paths.

    >>> flatten_to_dotted_paths({"a": {"b": 1}, "c": 2})
    {'a.b': 1, 'c': 2}
    """
    leaves: dict[str, Any] = {}
    # A longer path cannot name a field, and JSON nesting can exceed the recursion limit.
    is_below_max_depth = prefix.count(".") < MAX_PATH_PARTS
    for key, value in nested.items():
        is_branch = is_below_max_depth and isinstance(value, Mapping)
        leaves |= flatten_to_dotted_paths(value, f"{prefix}{key}.") if is_branch else {prefix + key: value}
    return leaves
