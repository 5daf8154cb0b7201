"""Forms that a source spells out in pieces and that overflow in half precision, made safe."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, is_steered_by_constants, reduced_axes
from edgeproof.graph.build import make, op
from edgeproof.graph.cost import nbytes
from edgeproof.graph.decompose.forms import along, scalar, squeeze, times
from edgeproof.graph.decompose.norms import unit_mean_square
from edgeproof.graph.decompose.quantization import centered_operands
from edgeproof.graph.families import BROADCASTING, RESHAPES
from edgeproof.graph.half import overflows, peak
from edgeproof.graph.ir import Graph, Node, Origin, Value, constant
from edgeproof.graph.rewrite import Replacement, rewrite, rewrite_at
from edgeproof.graph.simplify.terms import number
from edgeproof.precision.half.exponentials import without_large_exponentials
from edgeproof.precision.half.floors import with_sound_floors
from edgeproof.precision.half.wholes import with_exact_wholes

FINITE_MASK = 30000
"""Far beyond any score, and two such masks still add up to a finite number."""
_FULL_ROWS = "Only a row that is masked in full can differ."

# Operator -> the input that it takes a softmax of.
_SCORES = {"Softmax": 0, "LogSoftmax": 0, "Attention": 3}
_CARRY_MASKS = (
    BROADCASTING
    | RESHAPES
    | {"Cast", "CastLike", "Not", "Neg", "Identity", "ReduceMax", "ReduceMin", "ReduceSum"}
    | {"Concat", "Expand", "Gather", "Pad", "ScatterND", "Slice", "Tile", "Transpose", "Trilu"}
)


def guard(graph: Graph) -> Graph:
    graph = rewrite(with_exact_wholes(_with_finite_masks(graph)), _safe_form)
    return with_sound_floors(graph)


def _with_finite_masks(graph: Graph) -> Graph:
    """A mask's huge constant would become infinite, and zero times that is NaN."""
    masks = _masks(graph)
    notes = list(graph.notes)

    def shrink(node: Node) -> Replacement:
        huge = [x for x in node.operands if (node.origin, node.op, x) in masks]
        if not huge:
            return None
        largest = max(peak(x.known()) for x in huge)
        notes.append(
            node.origin.finding(
                f"its mask of magnitude {largest:.3g} became {FINITE_MASK}, to fit half precision",
                _FULL_ROWS,
            )
        )
        inputs = [_finite(x) if x and x in huge else x for x in node.inputs]
        return make(node.op, inputs, node.attrs, len(node.outputs))

    return replace(rewrite(graph, shrink), notes=tuple(dict.fromkeys(notes)))


def with_floored_masks(graph: Graph) -> Graph:
    """A GPU must search each row of scores for minus infinity. One floor on the mask is cheaper."""
    infinite = {x for x in graph.inputs.values() if x.dtype.kind == "f"}
    for node in graph.nodes:
        infinite.update(x for x in node.operands if x.data is not None and _reaches_minus_inf(x))
        if node.op in _CARRY_MASKS and not infinite.isdisjoint(node.operands):
            infinite.update(y for y in node.outputs if y.dtype.kind == "f")
    floor = cache(lambda mask: op("Max", mask, -FINITE_MASK))
    rules: dict[Node, Callable[[Node], Replacement]] = {}
    notes = {}
    for softmax in graph.nodes:
        masking = softmax.operands[0].made_by("Add", "Where") if softmax.op == "Softmax" else None
        # A second reader of the weights may be looking for the NaN of a row masked in full.
        if not masking or graph.uses[masking.outputs[0]] > 1 or graph.uses[softmax.outputs[0]] > 1:
            continue
        masks = [x for x in masking.operands if x in infinite]
        is_small = masks and nbytes(masks[0]) < nbytes(masking.outputs[0])
        if len(masks) == 1 and (is_small or masks[0].data is not None):
            rules[masking] = partial(_with_operand, floor, masking.operands.index(masks[0]))
            notes[masks[0]] = masking.origin.finding(
                f"its mask has a floor of -{FINITE_MASK}, in place of minus infinity", _FULL_ROWS
            )
    return replace(rewrite_at(graph, rules), notes=(*graph.notes, *[*notes.values()][:1]))


def _reaches_minus_inf(x: Value) -> bool:
    return x.dtype.kind == "f" and x.known().min(initial=0) == -np.inf


def _with_operand(change: Callable[[Value], Value], index: int, node: Node) -> Value:
    return op(node.op, *(change(x) if i == index else x for i, x in enumerate(node.operands)))


def _masks(graph: Graph) -> set[tuple[Origin, str, Value]]:
    """Where huge constants enter values that reach a softmax with no product on the way."""
    found: set[tuple[Origin, str, Value]] = set()
    wanted: set[Value | None] = set()
    for node in reversed(graph.nodes):
        read = [argument(node, _SCORES[node.op])] if node.op in _SCORES else []
        if node.op in _CARRY_MASKS and node.outputs[0] in wanted:
            read += node.operands
        wanted.update(read)
        found.update((node.origin, node.op, x) for x in read if x and overflows(x.data))
        for body in node.bodies.values():
            found |= _masks(body)
    return found


def _finite(x: Value) -> Value:
    data = x.known()
    return constant(np.where(np.isfinite(data), data.clip(-FINITE_MASK, FINITE_MASK), data))


def _safe_form(node: Node) -> Replacement:
    if node.outputs[0].dtype.kind != "f":
        return None
    if node.op in ("Sqrt", "Pow"):
        return _rescaled_root(node)
    if node.op in ("Log", "Div") and (bounded := without_large_exponentials(node)):
        return bounded
    if node.op in ("Mul", "Div"):
        return _scaled_sum(node) or _scaled_integer_product(node)
    return None


def _peel(x: Value, *names: str) -> tuple[Value, float | None]:
    """The other operand and the number, if one of these operators combined x with a number."""
    if (node := x.made_by(*names)) and len(node.operands) == 2:
        for inner, other in (node.operands, node.operands[::-1])[: 1 if node.op == "Div" else 2]:
            if (given := number(other)) and inner.dims == x.dims:
                return inner, 1 / given if node.op == "Div" else given
    return x, None


def _sum(x: Value, *names: str) -> tuple[Node, list[int], int] | None:
    """The reduction that made x, its axes, and how many entries each result takes."""
    node = x.made_by(*names)
    if node is None or not is_steered_by_constants(node):
        return None
    axes = reduced_axes(node)
    over = Value(x.dtype, tuple(node.operands[0].dims[axis] for axis in axes))
    return (node, axes, math.prod(over.shape)) if axes and over.is_static else None


def _squared(x: Value) -> Value | None:
    if (node := x.made_by("Mul")) and node.operands[0] is node.operands[1]:
        return node.operands[0]
    if (node := x.made_by("Pow")) and number(node.operands[1]) == 2:
        return node.operands[0] if node.operands[0].dims == x.dims else None
    return None


def _rescaled_root(node: Node) -> Value | None:
    """sqrt(factor * sum(x²) + epsilon), however it is spelled, and its reciprocal."""
    exponent = 0.5 if node.op == "Sqrt" else number(node.operands[1])
    inner, epsilon = _peel(node.operands[0], "Add")
    inner, factor = _peel(inner, "Mul", "Div")
    found = _sum(inner, "ReduceMean", "ReduceSum", "ReduceSumSquare")
    if exponent not in (0.5, -0.5) or not found or inner.dims != node.outputs[0].dims:
        return None
    reduction, axes, count = found
    terms = reduction.operands[0]
    x = terms if reduction.op == "ReduceSumSquare" else _squared(terms)
    factor = (factor or 1) * (1 if reduction.op == "ReduceMean" else count)
    if x is None or factor <= 0 or (epsilon or 0) < 0 or _is_rescaled(x):
        return None
    _, largest, mean = unit_mean_square(x, axes, (epsilon or 0) / factor)
    root = times(op("Sqrt", mean), math.sqrt(factor)) * largest
    root = root if root.rank == inner.rank else squeeze(root, *axes)
    return root if exponent > 0 else op("Reciprocal", root)


def _is_rescaled(x: Value) -> bool:
    floored = (node := x.made_by("Div")) and node.operands[1].made_by("Max")
    return bool(floored and floored.operands[0].made_by("ReduceMax"))


def _scaled_sum(node: Node) -> Value | None:
    """A sum that is divided next is taken as a mean, which stays in range."""
    inner, factor = _peel(node.outputs[0], "Mul", "Div")
    if factor is not None:
        mean = _as_mean(inner)
        return times(mean[0], factor * mean[1]) if mean and abs(factor) < 1 else None
    above, below = map(_as_mean, node.operands)
    if node.op == "Div" and above and below:
        return times(above[0] / below[0], above[1] / below[1])
    return None


def _as_mean(x: Value) -> tuple[Value, int] | None:
    if not (found := _sum(x, "ReduceSum")):
        return None
    node, axes, count = found
    return ops.reduce("Mean", node.operands[0], axes, keep=x.rank == node.operands[0].rank), count


def _scaled_integer_product(node: Node) -> Value | None:
    """Dynamic quantization scales its sums, which overflow. Scale the two sides instead.

    Before:  Cast(MatMulInteger(a, b)) * (a_scale * b_scale)
    After:   ((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale)
    """
    casts = [x.made_by("Cast") for x in node.operands]
    products = [c and c.operands[0].made_by("MatMulInteger", "ConvInteger") for c in casts]
    product = products[0] or products[1]
    if node.op != "Mul" or not product or product.outputs[0].dims != node.outputs[0].dims:
        return None
    scale = node.operands[1 if products[0] else 0]
    pair = scale.made_by("Mul")
    factors = sorted(pair.operands if pair else [scale], key=lambda x: x.data is not None)
    a, b = centered_operands(product)
    is_conv = product.op == "ConvInteger"
    if pair and factors[0].is_static and math.prod(factors[0].shape) == 1:
        a = a * scalar(ops.cast(factors.pop(0), a.dtype))
    weight = ops.cast(factors[0] if len(factors) == 1 else scale, b.dtype)
    channel = (1 if is_conv else a.rank - 1) - a.rank
    if b.rank < 2 or any(n != 1 for i, n in enumerate(weight.dims, -weight.rank) if i != channel):
        return None
    b = b * along(weight, 0 if is_conv else -1, b.rank)
    y = op("Conv", a, b, **product.attrs) if is_conv else a @ b
    return ops.cast(y, node.outputs[0].dtype)
