"""Parses and evaluates formulas such as ``"log(income) * (age > 65)"``.

A formula is parsed once into a serialisable tree of tuples. It is never executed as Python.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Task

# ("column", index), ("number", value), ("arm",), or an operation name followed by its operands.
Formula = tuple[Any, ...]

_MAX_FORMULA_LENGTH = 300
_FUNCTIONS = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "sin": np.sin,
    "cos": np.cos,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATIONS: dict[str, np.ufunc] = {
    **_FUNCTIONS,
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "USub": np.negative,
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "Eq": np.equal,
}


def get_column_index(name: str, names: Sequence[str]) -> int:
    """Return the index of ``name`` in ``names``. If ``names`` is empty, covariates are x0, x1 and so on."""
    if name in names:
        return names.index(name)
    if not names and re.fullmatch("x[0-9]+", name):
        return int(name[1:])
    known_names = ", ".join(names[:20] or ["x0", "x1", "..."])
    raise ValueError(
        f"{name!r} is not a covariate; expected one of {known_names}{', ...' * (len(names) > 20)}"
    )


def require_covariates(task: Task, columns: Sequence[int], name_count: int) -> None:
    """Raise ``ValueError`` unless ``columns`` and ``name_count`` (0 if unnamed) are valid for ``task``."""
    if name_count not in (0, task.covariates):
        raise ValueError(
            f"{name_count} names were given, but this learner receives {task.covariates} covariates"
        )
    if not all(0 <= column < task.covariates for column in columns):
        raise ValueError(f"columns must be from 0 to {task.covariates - 1}, not {columns}")


def parse_formula(text: str, names: Sequence[str]) -> Formula:
    """Return the tree of ``text``. Raise ``ValueError`` unless it is arithmetic on ``names`` and ``arm``.

    >>> parse_formula("log(age) * 2", ["income", "age"])
    ('Mult', ('log', ('column', 1)), ('number', 2.0))
    """
    if text in names:
        return "column", names.index(text)
    if len(text) > _MAX_FORMULA_LENGTH:
        raise ValueError(f"a term may have at most {_MAX_FORMULA_LENGTH} characters, got {len(text)}")
    try:
        return _convert_ast_node(ast.parse(text.strip(), mode="eval").body, names)
    except SyntaxError as error:
        raise ValueError(f"cannot parse the term {text!r}: {error.msg}") from None


def _convert_ast_node(node: ast.expr, names: Sequence[str]) -> Formula:
    operands: list[ast.expr] = []
    match node:
        case ast.Constant(value=int() | float() as number):
            return "number", float(number)
        case ast.Constant(value=str() as name):
            return "column", get_column_index(name, names)
        case ast.Name(id="arm") if "arm" not in names:
            return ("arm",)
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return "column", get_column_index(ast.unparse(node), names)
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            operation, operands = type(operator).__name__, [left, right]
        case ast.UnaryOp(sign, operand):
            operation, operands = type(sign).__name__, [operand]
        case ast.Call(ast.Name(id=operation), operands, keywords=[]) if operation in _FUNCTIONS:
            pass
        case _:
            operation = ""
    if operation not in _OPERATIONS or len(operands) != _OPERATIONS[operation].nin:
        raise ValueError(
            f"cannot use {ast.unparse(node)!r} in a term; use + - * / **, one of < <= > >= ==, "
            f"or {', '.join(_FUNCTIONS)}"
        )
    return operation, *(_convert_ast_node(operand, names) for operand in operands)


def find_columns(formula: Formula) -> set[int]:
    """Return the indices of the covariates that ``formula`` references."""
    if formula[0] == "column":
        return {formula[1]}
    return {column for operand in formula if isinstance(operand, tuple) for column in find_columns(operand)}


def evaluate_formula(formula: Formula, columns: Mapping[int, Floats], arms: Floats) -> Floats:
    """Return the value of ``formula`` for each row. ``columns`` maps covariate indices to values."""
    kind, *operands = formula
    if kind == "column":
        return columns[operands[0]]
    if kind == "number":
        return np.full(len(arms), operands[0])
    if kind == "arm":
        return arms
    return np.asarray(
        _OPERATIONS[kind](*(evaluate_formula(operand, columns, arms) for operand in operands)), float
    )
