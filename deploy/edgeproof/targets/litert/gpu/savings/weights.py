"""Linear steps, folded into the weights of the layer that reads them."""

from contextlib import suppress

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.half import overflows, peak
from edgeproof.graph.ir import Array
from edgeproof.graph.simplify.affine import SAFE_PEAKS, scaled_weights
from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.fusion import ACTIVATION
from edgeproof.targets.litert.program import FLOAT, Operator, Tensor

MOST_WEIGHTS = 1 << 22
"""A larger matrix is not worth a copy, and is often tied to an embedding."""


def is_layer(operator: Operator | None, *codes: str) -> bool:
    """Whether it has constant weights that each meet every input channel."""
    if operator is None or operator.code not in codes:
        return False
    x, *parameters = operator.inputs
    is_fixed = x.is_static and all(t.data is not None for t in parameters)
    return (
        is_fixed and parameters[0].shape[-1] == x.shape[-1] and parameters[0].size <= MOST_WEIGHTS
    )


def matrix_and_bias(layer: Operator) -> tuple[Array, Array]:
    """[results, terms] and [results]."""
    weights, *bias = (np.asarray(t.known(), FLOAT) for t in layer.inputs[1:])
    return weights.reshape(len(weights), -1), bias[0] if bias else np.zeros(len(weights), FLOAT)


def _is_pointwise(b: Site, operator: Operator | None) -> bool:
    if operator is None or not is_layer(operator, "CONV_2D", "FULLY_CONNECTED"):
        return False
    x, weights = operator.inputs[:2]
    same_pixels = x.shape[:-1] == operator.output.shape[:-1]
    return same_pixels and set(weights.shape[1:-1]) <= {1} and b.is_private(weights)


def merge_layers(b: Site, second: Operator) -> None:
    """Only where that takes no more products, so a bottleneck stays."""
    if not _is_pointwise(b, second):
        return
    first = second.inputs[0].maker
    if not first or not is_layer(first, "CONV_2D", "FULLY_CONNECTED"):
        return
    if ACTIVATION in first.options or not all(map(b.is_private, (first.output, first.inputs[1]))):
        return
    (inner, inner_bias), (outer, outer_bias) = map(matrix_and_bias, (first, second))
    if len(outer) * inner.shape[1] > inner.size + outer.size:
        return
    both, bias = outer @ inner, outer @ inner_bias + outer_bias
    if SAFE_PEAKS[0] <= peak(both) <= SAFE_PEAKS[1] and not overflows(bias):
        shaped = both.reshape(-1, *first.inputs[1].shape[1:])
        second.code, second.inputs = first.code, [first.inputs[0], *map(Tensor.of, (shaped, bias))]
        activation = {key: value for key, value in second.options.items() if key == ACTIVATION}
        second.options = first.options | activation


def absorb_norm(b: Site, last: Operator) -> None:
    """
    Before:  norm -> MUL(scale) -> ADD(offset) -> FULLY_CONNECTED(w, bias)
    After:   norm -> FULLY_CONNECTED(w * scale, bias + w @ offset)
    """
    y = last.output
    scaled, offset = _per_channel(y, "ADD", 0)
    unit, scale = _per_channel(scaled, "MUL", 1)
    norm = unit.made_by("MUL")
    if unit is y or not norm or not any(x.made_by("RSQRT") for x in norm.inputs):
        return
    layers = [layer for layer in b.readers[y] if layer and _is_pointwise(b, layer)]
    if len(layers) < len(b.readers[y]):
        return
    with suppress(Unsupported):
        folded = [
            (scaled_weights(matrix, scale), bias + matrix @ offset)
            for matrix, bias in map(matrix_and_bias, layers)
        ]
        for layer, (matrix, bias) in zip(layers, folded):
            layer.inputs = [unit, Tensor.of(matrix.reshape(layer.inputs[1].shape)), Tensor.of(bias)]


def _per_channel(y: Tensor, code: str, neutral: int) -> tuple[Tensor, Array]:
    """The operand, and the number for each channel that this operator combined it with."""
    if (step := y.made_by(code)) and ACTIVATION not in step.options and y.dtype == FLOAT:
        for x, other in (step.inputs, step.inputs[::-1]):
            if other.data is not None and x.shape == y.shape and other.shape[-1:] == (other.size,):
                return x, np.broadcast_to(other.data.astype(FLOAT).ravel(), y.shape[-1])
    return y, np.full(y.shape[-1:], neutral, FLOAT)
