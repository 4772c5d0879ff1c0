"""Reads a package's ``state_schema.toml``, and checks objects' fields against it."""

import ast
import operator
import tomllib
from collections.abc import Callable, Container
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from estimators.serialization.errors import StateFormatError

type Predicate = Callable[[Any], bool]
type ClassNameGetter = Callable[[type], Container[str]]

_AFTER_START = "AfterStart["
# As in type annotations, a bool is a valid int and an int is a valid float.
_BOOL_TYPES = (bool, np.bool_)
_INT_TYPES = (int, np.integer, np.bool_)
_SCALAR_TYPES: dict[str, tuple[type, ...]] = {
    "bool": _BOOL_TYPES,
    "int": _INT_TYPES,
    "float": (float, np.floating, *_INT_TYPES),
    "str": (str,),
    "bytes": (bytes,),
    "Any": (object,),
}
_DTYPE_KINDS = {"bool": "b", "int": "iu", "float": "f"}


@cache
def load_declarations(package: str) -> dict[str, dict[str, str]]:
    """Return the type expression of each field that each class of ``package`` declares, by class name."""
    return tomllib.loads(resources.read_text(package, "state_schema.toml"))


class ClassSchema:
    """The fields of one stored class, in their stored order.

    Args:
        class_name: The name that error messages use.
        field_types: The type expression of each field, inherited fields included.
        get_class_names: Returns the names of the built-in stored classes among a class and its bases.
    """

    def __init__(
        self, class_name: str, field_types: dict[str, str], get_class_names: ClassNameGetter
    ) -> None:
        self._class_name, self._field_types = class_name, field_types
        self._names = list(field_types)
        self._names_after_start = {
            name for name, expression in field_types.items() if expression.startswith(_AFTER_START)
        }
        self._exact_types = {name: _get_exact_type(expression) for name, expression in field_types.items()}
        self._predicates = {
            name: _compile_type(ast.parse(expression, mode="eval").body, get_class_names)
            for name, expression in field_types.items()
        }

    def validate_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return ``fields`` in the schema's order. Raise ``StateFormatError`` if they do not match it."""
        if list(fields) != self._names:
            fields = self._order_fields(fields)
        predicates, exact_types = self._predicates, self._exact_types
        for name, value in fields.items():
            if type(value) is not exact_types[name] and not predicates[name](value):
                expected, actual = self._field_types[name], _describe_value(value)
                raise StateFormatError(f"{self._class_name}.{name} must be {expected}, not {actual}")
        return fields

    def _order_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        is_started = not fields.keys().isdisjoint(self._names_after_start)
        names = [name for name in self._names if is_started or name not in self._names_after_start]
        problems = [f"{name} is missing" for name in names if name not in fields]
        problems += [f"{name} is not in the schema" for name in fields if name not in self._predicates]
        if problems:
            raise StateFormatError("; ".join(f"{self._class_name}.{problem}" for problem in problems))
        return {name: fields[name] for name in names}


def _compile_type(node: ast.expr, get_class_names: ClassNameGetter) -> Predicate:
    """Return a predicate that accepts the values of the type expression ``node``."""
    match node:
        case ast.Constant(None):
            return lambda value: value is None
        case ast.Name(name) if name in _SCALAR_TYPES:
            types = _SCALAR_TYPES[name]
            return lambda value: isinstance(value, types)
        case ast.Name(name):
            return lambda value: name in get_class_names(type(value))
        case ast.BinOp(left, ast.BitOr(), right):
            is_left, is_right = _compile_type(left, get_class_names), _compile_type(right, get_class_names)
            return lambda value: is_left(value) or is_right(value)
        case ast.Subscript(ast.Name("AfterStart"), inner):
            return _compile_type(inner, get_class_names)
    return _compile_container_type(node, get_class_names)


def _compile_container_type(node: ast.expr, get_class_names: ClassNameGetter) -> Predicate:
    match node:
        case ast.Subscript(ast.Name("array"), ast.Tuple([ast.Name(dtype), ast.Constant(int() as ndim)])):
            kinds = _DTYPE_KINDS[dtype]
            return lambda value: (
                isinstance(value, np.ndarray) and value.ndim == ndim and value.dtype.kind in kinds
            )
        case ast.Subscript(ast.Name("list"), item):
            are_items = _compile_item_type(item, get_class_names)
            return lambda value: isinstance(value, list) and are_items(value)
        case ast.Subscript(ast.Name("tuple"), ast.Tuple([item, ast.Constant(last)])) if last is Ellipsis:
            are_items = _compile_item_type(item, get_class_names)
            return lambda value: isinstance(value, tuple) and are_items(value)
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            predicates = [_compile_type(item, get_class_names) for item in items]
            return lambda value: (
                isinstance(value, tuple)
                and len(value) == len(predicates)
                and all(map(operator.call, predicates, value, strict=True))
            )
        case ast.Subscript(ast.Name("dict"), ast.Tuple([key, item])):
            are_keys, are_items = (_compile_item_type(part, get_class_names) for part in (key, item))
            return lambda value: isinstance(value, dict) and are_keys(value) and are_items(value.values())
    raise TypeError(f"{ast.unparse(node)!r} is not a type expression of the state schema")


def _compile_item_type(node: ast.expr, get_class_names: ClassNameGetter) -> Predicate:
    """Return a predicate that accepts collections whose items all have the type ``node``."""
    is_item, exact_types = _compile_type(node, get_class_names), {_get_exact_type(ast.unparse(node))}
    return lambda items: exact_types.issuperset(map(type, items)) or all(map(is_item, items))


def _get_exact_type(expression: str) -> type | None:
    """Return the Python type of a scalar ``expression``. Comparing with it is faster than a predicate."""
    return _SCALAR_TYPES[expression][0] if expression in _SCALAR_TYPES else None


def _describe_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"array[{value.dtype}, {value.ndim}]"
    return f"{type(value).__name__} {value!r:.80}"
