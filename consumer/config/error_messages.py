"""Formats TOML syntax errors and validation errors as one line. Values are omitted: they may be secrets."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from tomllib import TOMLDecodeError
from types import NoneType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from consumer.config.base import ConfigSection
from consumer.config.labels import format_suggestion
from consumer.config.settings import Settings

_MAX_REPORTED_KEYS = 3
_MESSAGE_TEMPLATES = {
    "missing": "is missing",
    "tuple_type": "should be a list (a list of tables is written [[like.this]])",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
    "too_long": "has {actual_length} entries, and the maximum is {max_length}",
    "value_error": "{error}",
}
# The errors that mean "this value has another type", with the expected type, in the order of listing.
_EXPECTED_TYPES = {
    "string_type": ("text",),
    "float_type": ("a number",),
    "float_parsing": ("a number",),
    "int_type": ("a whole number",),
    "int_parsing": ("a whole number",),
    "model_type": ("a table",),
    "dict_type": ("a table",),
    "literal_error": ("{expected}",),
    "bool_type": ("true", "false"),
    "bool_parsing": ("true", "false"),
}
# The Unicode categories of the spaces, quotation marks and invisible characters that word processors insert.
_CONFUSABLE_CATEGORIES = ("Zs", "Pi", "Pf", "Cf")
_SYNTAX_HINTS = {
    "Invalid value": 'put text in "quotes", and write true and false in lower case',
    "Unescaped '\\'": "put a Windows path in 'single quotes'",
    "Invalid hex value": "put a Windows path in 'single quotes'",
    "Cannot overwrite": "this key is set twice",
    "Expected '='": 'write key = value, with "quotes" around a key that has spaces',
    "Unclosed array": "a comma or a ] is missing before this position",
}


def format_syntax_hint(text: str, error: TOMLDecodeError) -> str:
    """Return a suffix with the likely cause of ``error`` in the TOML ``text``, or "" if it is unknown."""
    if position := re.search(r"line (\d+), column (\d+)", str(error)):
        line_tail = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :]
        if line_tail.startswith("```"):
            return "; delete the ``` lines around the configuration"
        if not line_tail[:1].isascii() and unicodedata.category(line_tail[0]) in _CONFUSABLE_CATEGORIES:
            name = unicodedata.name(line_tail[0]).lower()
            return f"; found a {name}, but TOML accepts only ASCII spaces and straight quotes"
    return next((f"; {hint}" for prefix, hint in _SYNTAX_HINTS.items() if str(error).startswith(prefix)), "")


def format_validation_error(error: ValidationError) -> str:
    """Return one line with a message for each of the first invalid keys."""
    details = [detail for detail in error.errors() if detail["type"] != "default_factory_not_called"]
    # An unknown key comes first, since a misspelling also causes a missing key. Deeper errors come next:
    # they belong to the member of a union that matches the value's type.
    details.sort(key=lambda detail: (detail["type"] != "extra_forbidden", -len(detail["loc"])))
    details_by_path: dict[str, list[ErrorDetails]] = defaultdict(list)
    for detail in details:
        path, _ = _resolve_location(detail["loc"])
        if not any(known_path.startswith((f"{path}.", f"{path}[")) for known_path in details_by_path):
            details_by_path[path].append(detail)
    messages = [_format_key_errors(path, key_details) for path, key_details in details_by_path.items()]
    omitted_count = len(messages) - _MAX_REPORTED_KEYS
    suffix = f" (and {omitted_count} more)" if omitted_count > 0 else ""
    return " | ".join(messages[:_MAX_REPORTED_KEYS]) + suffix


def _format_key_errors(path: str, details: Sequence[ErrorDetails]) -> str:
    """Return the message for the key at ``path``. A union has an entry in ``details`` for each member."""
    constraint_errors = [detail for detail in details if detail["type"] not in _EXPECTED_TYPES]
    message = _format_detail(constraint_errors[0]) if constraint_errors else _format_type_errors(details)
    variable = "OLOS_" + path.upper().replace(".", "__")
    if variable in os.environ:
        message += f" (set by {variable})"
    return f"{path}: {message}" if path else message


def _format_detail(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        _, keys = _resolve_location(detail["loc"])
        hint = format_suggestion(str(detail["loc"][-1]), keys) or f"; the valid keys are {', '.join(keys)}"
        return f"unknown key{hint}"
    if detail["type"] in _MESSAGE_TEMPLATES:
        return _MESSAGE_TEMPLATES[detail["type"]].format_map(detail.get("ctx", {}))
    return detail["msg"].removeprefix("Input ")


def _format_type_errors(details: Sequence[ErrorDetails]) -> str:
    contexts = {detail["type"]: detail.get("ctx", {}) for detail in details}
    names = [
        name.format_map(contexts[error_type])
        for error_type, type_names in _EXPECTED_TYPES.items()
        if error_type in contexts
        for name in type_names
    ]
    names = list(dict.fromkeys(names))
    if "a number" in names and "a whole number" in names:
        names.remove("a whole number")
    return "should be " + " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _resolve_location(location: Sequence[int | str]) -> tuple[str, list[str]]:
    """Return the key path for pydantic's ``location``, and the valid keys of its innermost section."""
    path, keys = "", []
    annotation: Any = Settings
    for part in location:
        members = _list_union_members(annotation)
        if len(members) > 1:  # The part is pydantic's label for a member. Only a table has nested keys.
            tables = [member for member in members if _is_table(member)] or [Any]
            annotation = next((table for table in tables if table.__name__ in str(part)), tables[0])
        elif part != "[key]":
            path += f"[{part}]" if isinstance(part, int) else f".{part}"
            if fields := getattr(members[0], "model_fields", None):
                keys, annotation = list(fields), fields[part].annotation if part in fields else Any
            else:  # The item type of tuple[Item, ...] or dict[Key, Item].
                annotation = (get_args(members[0]) or (Any, Any))[not isinstance(part, int)]
    return path.removeprefix("."), keys


def _list_union_members(annotation: Any) -> list[Any]:
    """Return the types other than None that ``annotation`` allows, without their metadata."""
    if get_origin(annotation) is Annotated:
        return _list_union_members(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for argument in get_args(annotation) for member in _list_union_members(argument)]
    return [] if annotation is NoneType else [annotation]


def _is_table(annotation: Any) -> bool:
    return get_origin(annotation) is dict or (
        isinstance(annotation, type) and issubclass(annotation, ConfigSection)
    )
