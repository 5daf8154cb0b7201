"""Operators that exporters write out in pieces, made whole again."""

import math

import numpy as np

from edgeproof.graph.arguments import argument, reduced_axes
from edgeproof.graph.bounds import Bounds
from edgeproof.graph.build import op
from edgeproof.graph.decompose.attention import with_live_rows
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.graph.simplify.terms import chain, is_near, multiple, number, polynomial

_TANH_GELU = [math.sqrt(2 / math.pi) * term for term in (0, 1, 0, 0.044715)]
_GELU_GATES = {"Erf": ("none", [0, math.sqrt(0.5)]), "Tanh": ("tanh", _TANH_GELU)}


def recognise(node: Node) -> Value | None:
    if node.op not in ("Mul", "Div", "Where") or node.outputs[0].dtype not in (
        "float32",
        "float16",
    ):
        return None
    if node.op == "Where":
        found = _prelu(*node.operands) or _guarded_softmax(*node.operands)
    elif node.op == "Div":
        found = _layer_norm(node.operands[0], radicand(node.operands[1], 0.5))
    else:
        a, b = node.operands
        found = _gated(a, b) or _gated(b, a)
        found = found or _layer_norm(a, radicand(b, -0.5)) or _layer_norm(b, radicand(a, -0.5))
    return found if found and found.dims == node.outputs[0].dims else None


def _gated(signal: Value, gate: Value) -> Value | None:
    """GELU and HardSwish: x times a function of x, with constant factors anywhere."""
    core = list(chain(gate))[-1]
    if not (shaper := core.made_by("Erf", "Tanh", "HardSigmoid", "Clip")):
        return None
    for x in chain(signal):
        if (outer := multiple(signal, x, [0, 1])) and (found := _activation(x, shaper, gate)):
            return found[0] * (found[1] * outer)
    return None


def _activation(x: Value, shaper: Node, gate: Value) -> tuple[Value, float] | None:
    """The activation that x * gate is a multiple of, and the factor."""
    inner, core = shaper.operands[0], shaper.outputs[0]
    if shaper.op in _GELU_GATES:
        form, wanted = _GELU_GATES[shaper.op]
        factor = multiple(gate, core, [0.5, 0.5])
        fits = factor and is_near(multiple(inner, x, wanted) or 0, 1, x)
        return (op("Gelu", x, approximate=form), factor) if factor and fits else None
    line, factor = polynomial(inner, x), multiple(gate, core, [0, 1])
    if line is None or len(line) != 2 or not factor:
        return None
    low, high = (value and number(value) for value in (argument(shaper, 1), argument(shaper, 2)))
    if shaper.op == "HardSigmoid":
        low, high = 0, 1
        line = line * shaper.attrs.get("alpha", 0.2) + [shaper.attrs.get("beta", 0.5), 0]
    if low != 0 or not isinstance(high, int | float) or not 0 < high < math.inf:
        return None
    return (op("HardSwish", x), factor * high) if is_near(line / high, [1 / 2, 1 / 6], x) else None


def radicand(y: Value, exponent: float) -> Value | None:
    """The value that gives `y` when raised to 0.5 or -0.5."""
    node = y.made_by("Sqrt", "Pow", "Reciprocal", "Div")
    if node is None:
        return None
    if node.op in ("Sqrt", "Pow"):
        own = 0.5 if node.op == "Sqrt" else number(node.operands[1])
        return node.operands[0] if own == exponent else None
    inverts = node.op == "Reciprocal" or number(node.operands[0]) == 1
    return radicand(node.operands[-1], -exponent) if inverts else None


def _layer_norm(deviation: Value, spread: Value | None) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon), over the last axes."""
    centering = deviation.made_by("Sub")
    if spread is None or centering is None:
        return None
    x, variance = centering.operands[0], list(chain(spread))[-1]
    mean, mean_square = (v.made_by("ReduceMean") for v in (centering.operands[1], variance))
    if not mean or not mean_square or mean.operands[0] is not x:
        return None
    axes, line = reduced_axes(mean), polynomial(spread, variance)
    if not axes or axes != list(range(axes[0], x.rank)) or axes != reduced_axes(mean_square):
        return None
    squares = multiple(mean_square.operands[0], deviation, [0, 0, 1]) == 1
    kept = mean.outputs[0].rank == variance.rank == x.rank
    if not squares or not kept or line is None or line[1:].tolist() != [1] or line[0] < 0:
        return None
    ones = constant(np.ones(Value(x.dtype, x.dims[axes[0] :]).shape, x.dtype))
    return op("LayerNormalization", x, ones, axis=axes[0] - x.rank, epsilon=float(line[0]))


def _prelu(condition: Value, yes: Value, no: Value) -> Value | None:
    """Where(x > 0, x, w * x), with the comparison either way round."""
    test = condition.made_by("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    if test is None:
        return None
    x, zero = test.operands
    above = test.op.startswith("Greater")
    if x.data is not None:
        x, zero, above = zero, x, not above
    positive, negative = (yes, no) if above else (no, yes)
    product = negative.made_by("Mul")
    if zero.known().any() or positive is not x or not product or negative.dims != x.dims:
        return None
    a, b = product.operands
    return op("PRelu", x, b if a is x else a) if x in (a, b) else None


def _guarded_softmax(condition: Value, zero: Value, weights: Value) -> Value | None:
    """PyTorch zeroes the NaN of a row that is masked in full. Without such a row, it need not.

    Where there may be one, it is found in the mask, which is smaller and serves every layer.
    """
    test, softmax = condition.made_by("IsNaN"), weights.made_by("Softmax")
    if not test or not softmax or test.operands[0] is not weights:
        return None
    scores, axis = softmax.operands[0], softmax.attrs.get("axis", -1) % weights.rank - weights.rank
    if _is_product(scores):
        return weights
    masking = scores.made_by("Add")
    pairs = [masking.operands, masking.operands[::-1]] if masking else []
    raw, mask = next((pair for pair in pairs if _is_product(pair[0])), (None, None))
    if raw is None or mask is None or not (ends := Bounds().of(mask)).high.max() < np.inf:
        return None
    low = ends.low.reshape((1,) * (scores.rank - ends.low.ndim) + ends.low.shape)
    if np.isfinite(low).any(axis).all():
        return weights
    if number(zero) != 0 or mask.rank < -axis:
        return None
    usable, is_live = with_live_rows(mask, axis)
    return op("Softmax", raw + usable, axis=axis) * is_live


def _is_product(scores: Value) -> bool:
    """Whether it is one, scaled or shifted by finite numbers."""
    steps = list(chain(scores))
    numbers = (number(x) or 0 for y in steps[:-1] if y.node for x in y.node.operands)
    return bool(steps[-1].made_by("MatMul")) and all(map(math.isfinite, numbers))
