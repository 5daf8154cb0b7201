"""What `approximate` allows: near forms, from layers that the DLA has, in the source's ranks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import is_steered_by_constants
from edgeproof.graph.build import op
from edgeproof.graph.ir import Node, Value

# Minimax fits. Neither has a constant term, so each is exact where its argument is zero.
_EXPM1 = (-1.76873848, 1.24331108, -0.47518046)  # Of -x, in tanh(0.55 x), for x from 0 up.
_LOG1P = (0.99618345, 0.56636157, -0.01131917, 0.8770106)  # Of exp(-x), in sigmoid(-x), likewise.
_VARIANCES = np.geomspace(2.0**-12, 2.0**13, 96)
"""Where the straight pieces of the inverse root meet. Half precision holds no wider a range."""


@dataclass(frozen=True)
class Approximation:
    key: str
    """Its name in `approximate`."""
    form: Callable[[Node], Value | None]
    error: str

    @property
    def note(self) -> str:
        return f"it is approximated {self.error}"


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    y = x * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        y = (y + coefficient) * x
    return y


def _gelu(node: Node) -> Value | None:
    is_tanh = node.attrs.get("approximate") == "tanh"
    return None if is_tanh else op("Gelu", *node.inputs, approximate="tanh")


def _elu(node: Node) -> Value:
    x, is_selu = node.operands[0], node.op == "Selu"
    alpha = node.attrs.get("alpha", 1.67326319 if is_selu else 1.0)
    rate = 1 / alpha if node.op == "Celu" else 1
    below = op("Tanh", op("Relu", x * (-0.55 * rate)))
    y = op("Relu", x) + _series(below, [alpha * c for c in _EXPM1])
    return y * node.attrs.get("gamma", 1.05070102) if is_selu else y


def _celu(node: Node) -> Value | None:
    return _elu(node) if node.attrs.get("alpha", 1) > 0 else None


def _softplus(node: Node) -> Value:
    x = node.operands[0]
    return op("Relu", x) + _series(op("Sigmoid", op("Abs", x) * -1), _LOG1P)


def _mish(node: Node) -> Value:
    return node.operands[0] * op("Tanh", _softplus(node))


def _spelled_mish(node: Node) -> Value | None:
    """Exporters before opset 18 write Mish as x * Tanh(Softplus(x))."""
    for x, gate in (node.operands, node.operands[::-1]):
        inner = (tanh := gate.made_by("Tanh")) and tanh.operands[0].made_by("Softplus")
        if inner and inner.operands[0] is x:
            return _mish(inner)
    return None


def _layer_norm(node: Node) -> Value | None:
    if len(node.outputs) > 1 or not is_steered_by_constants(node):
        return None
    x, scale, *bias = node.operands
    axis = node.attrs.get("axis", -1) % x.rank
    rows = ops.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    centred = rows - ops.reduce("Mean", rows, [axis])
    variance = ops.reduce("Mean", centred * centred, [axis])
    y = centred * _inverse_root(variance, node.attrs.get("epsilon", 1e-5))
    y = ops.reshape(y, x.shape) * scale
    return y + bias[0] if bias else y


def _inverse_root(variance: Value, epsilon: float) -> Value:
    """The DLA has no root. This one is convex, so it is a sum of ramps in which nothing cancels."""
    knots = _VARIANCES
    heights = knots**-0.5 * (1 - 3 / 64 * math.log(knots[1] / knots[0]) ** 2)  # Chords lie above.
    slopes = np.append(np.diff(heights) / np.diff(knots), 0)
    knots, bends = knots[1:], np.diff(slopes)
    units = np.maximum(knots, 1)  # Keeps the weights within half precision.
    ramps = op("Relu", variance @ (-1 / units)[None] + (knots - epsilon) / units)
    return ramps @ (bends * units)[:, None] + heights[-1]


_ELU = "by a polynomial in Tanh, to within 2e-3 of the value that it falls to"
_MISH = "through a polynomial in Sigmoid, to within 3e-4"
APPROXIMATIONS = {
    "Gelu": Approximation("gelu", _gelu, "by its tanh form, which is within 5e-4 of it"),
    "Elu": Approximation("elu", _elu, _ELU),
    "Selu": Approximation("elu", _elu, _ELU),
    "Celu": Approximation("elu", _celu, _ELU),
    "Softplus": Approximation("softplus", _softplus, "by a polynomial in Sigmoid, to within 7e-5"),
    "Mish": Approximation("mish", _mish, _MISH),
    "Mul": Approximation("mish", _spelled_mish, _MISH),
    "LayerNormalization": Approximation(
        "layer_norm",
        _layer_norm,
        "to within 0.2 % while its input's standard deviation is from 0.016 to 90, and is wrong "
        "outside that range",
    ),
}
