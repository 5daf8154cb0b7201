"""Dimensions that an exporter names with a formula, such as `past_length + length`."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from edgeproof.graph.ports import Dim

_LONGEST = 200
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def terms(dim: Dim) -> list[str]:
    """The names that its size follows from. A plain name is its own term."""
    formula = _formula(dim)
    names = (node.id for node in ast.walk(formula) if isinstance(node, ast.Name)) if formula else ()
    return list(dict.fromkeys(names))


def worked_out(dim: Dim, sizes: Mapping[str, Any]) -> Dim:
    """Its size if `sizes` has it or all its terms, and otherwise the dimension as it is."""
    if isinstance(dim, str) and dim in sizes:
        return int(sizes[dim])
    formula = _formula(dim)
    try:
        size = _value(formula, sizes) if formula else -1
    except (KeyError, ZeroDivisionError):
        return dim
    return size if size >= 0 else dim


def _formula(dim: Dim) -> ast.expr | None:
    if not isinstance(dim, str) or len(dim) > _LONGEST:
        return None
    try:
        formula = ast.parse(dim.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return formula if _is_arithmetic(formula) else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and all(map(_is_arithmetic, (node.left, node.right)))
    return type(node.value) is int if isinstance(node, ast.Constant) else isinstance(node, ast.Name)


def _value(node: Any, sizes: Mapping[str, Any]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
    return int(sizes[node.id]) if isinstance(node, ast.Name) else node.value
