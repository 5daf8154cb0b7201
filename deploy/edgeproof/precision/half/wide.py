"""Which nodes must stay in float32 when the rest of a graph runs in half precision.

Half precision pays in convolutions and matrix products. The nodes between them fuse, and cost
little in either type, so a doubt about one of those is settled for float32.
"""

import itertools
from collections.abc import Collection, Iterable

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph.decompose.forms import is_float
from edgeproof.graph.families import QUANTIZED
from edgeproof.graph.half import LARGEST_HALF, SMALLEST_HALF, overflows, peak
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.precision.half.measured import MOST_SAMPLES, peaks_past, starts
from edgeproof_runners.base import Arrays

_HEADROOM = 4
"""Other inputs may drive a tensor this many times further than the samples did."""

_PRODUCTS = {
    "Conv",
    "ConvTranspose",
    "DeformConv",
    "MatMul",
    "Gemm",
    "Einsum",
    "RNN",
    "GRU",
    "LSTM",
}
_GROWING = {"Pow", "Exp", "Sinh", "Cosh", "CumSum", "Range", "LpNormalization", "LRN"}
_GROWING |= {"LpPool", "GlobalLpPool", "DequantizeLinear"}
_GROWING |= {f"Reduce{kind}" for kind in ("Sum", "Prod", "L1", "L2", "SumSquare", "LogSum")}
_GROWING |= {"ReduceLogSumExp"}
_BOUNDED = {"Softmax", "Sigmoid", "Tanh", "HardSigmoid", "Erf", "Sin", "Cos", "Sign"}
_BOUNDED |= {"LayerNormalization", "InstanceNormalization"}
_EXACT_INPUTS = {
    **dict.fromkeys(("Floor", "Ceil", "Round", "QuantizeLinear", "Sin", "Cos", "Tan"), (0,)),
    **dict.fromkeys(("GridSample", "RoiAlign", "DeformConv"), (1,)),
    **dict.fromkeys(("Mod", "NonMaxSuppression"), (0, 1)),
}
"""Inputs that are rounded, or are angles or coordinates, where eleven bits are too few."""
_BRING_MASKS = {"Where", "Add", "Sub", "Mul", "Concat"}
_END_MASKS = {"Softmax", "Sigmoid", "Tanh", "Exp"}
_EXACT_SOURCES = QUANTIZED | {"DFT", "STFT"}
"""Operators whose decompositions count on float32's 24 bits."""


def needs_fp32(
    graph: Graph, samples: Iterable[Arrays] | None, keep_high: Collection[str] = ()
) -> tuple[set[Node], list[Finding]]:
    """The nodes, and what the user should know of them."""
    reason = "its results near or pass 65504 on the samples, so they stay in fp32"
    large, notes = peaks_past(graph, samples, LARGEST_HALF / _HEADROOM)
    notes += dict.fromkeys(origin.finding(reason) for origin in starts(large).values())
    high = {
        node
        for node in graph.nodes
        if node.origin.name in keep_high
        or node.origin.op in _EXACT_SOURCES
        or any(value in large or _is_extreme(value) for value in node.operands)
        or any(value.made_by("DequantizeLinear") for value in node.operands)
        or not large.keys().isdisjoint(node.outputs)
    }
    high |= _downstream(graph) | _upstream(graph)
    return {node for node in high if any(map(is_float, (*node.operands, *node.outputs)))}, notes


def _downstream(graph: Graph) -> set[Node]:
    """The nodes that may leave half precision's range, and their readers until it is regained."""
    found: set[Node] = set()
    doubtful: set[Value] = set()
    for node in graph.nodes:
        inherits = node.op not in _PRODUCTS and not doubtful.isdisjoint(node.operands)
        if inherits or _grows(node):
            found.add(node)
            if node.op not in _BOUNDED and node.op not in _PRODUCTS:
                doubtful.update(filter(is_float, node.outputs))
    return found


def _grows(node: Node) -> bool:
    operands = node.operands
    if node.op == "Cast":
        return operands[0].dtype.kind in "iu" and operands[0].dtype.itemsize > 1
    is_square = node.op == "Mul" and operands[0] is operands[1]
    return is_square or node.op in _GROWING or any(map(_is_extreme, operands))


def _upstream(graph: Graph) -> set[Node]:
    """The nodes with an input that must be exact, and those that make it since the last product."""
    found: set[Node] = set()
    exact: set[Value | None] = set()
    for node in reversed(graph.nodes):
        if node.op not in _PRODUCTS and any(v in exact and is_float(v) for v in node.outputs):
            found.add(node)
            exact.update(node.operands)
        truncates = node.op == "Cast" and node.outputs[0].dtype.kind in "iu"
        if positions := (0,) if truncates else _EXACT_INPUTS.get(node.op, ()):
            found.add(node)
            exact.update(node.inputs[position] for position in positions)
    return found


def _is_extreme(value: Value) -> bool:
    """Whether a constant would become infinite, or wholly lose its digits."""
    if value.data is None or value.dtype != np.float32:
        return False
    return overflows(value.data) or 0 < peak(value.data) < SMALLEST_HALF


def with_infinities(graph: Graph, samples: Iterable[Arrays]) -> set[Origin]:
    """The nodes that an infinite mask passes through.

    A one-hot convolution would turn it into NaN, and a pool into a finite number.
    """
    infinite = {
        graph.inputs[name]
        for sample in itertools.islice(samples, MOST_SAMPLES)
        for name, array in sample.items()
        if array.dtype.kind == "f" and np.isinf(array).any()
    }
    found = set()
    for node in graph.nodes:
        constants = (v.data for v in node.operands if v.data is not None and v.dtype.kind == "f")
        brings = node.op in _BRING_MASKS and any(np.isinf(data).any() for data in constants)
        if brings or not infinite.isdisjoint(node.operands):
            found.add(node.origin)
            if node.op not in _END_MASKS:
                infinite.update(value for value in node.outputs if value.dtype.kind == "f")
    return found
