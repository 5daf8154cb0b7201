"""The int64 results that pass int32 where that changes what a model returns."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from edgeproof.errors import Finding, InputError
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.precision.activations import activations
from edgeproof.precision.half.measured import MOST_SAMPLES
from edgeproof.precision.int32.bounds import MOVES, Bounds, Intervals
from edgeproof.precision.weights.channels import WEIGHTED
from edgeproof_runners.base import Arrays

_WRAP = {"Add", "Sub", "Mul", "Neg", "MatMul", "CumSum", "ReduceSum", "ReduceProd", "Sum"}
"""The low 32 bits of their results depend on the low 32 bits of their inputs alone."""
_KEEP_LOW_BITS = _WRAP | MOVES | {"Concat", "Where", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
_GROW = _WRAP | {"Pow", "Cast", "Einsum", "ReduceL1", "ReduceSumSquare"}
_REMEDY = "Keep integers within int32, as a remainder after each step does, or do this in the app."


def overflows(graph: Graph, samples: Iterable[Arrays] | None) -> list[Finding]:
    bounds = Intervals()
    for node in graph.nodes:
        bounds.add(node)
    # The steps of a remainder are safe by their making, which intervals cannot always show.
    nodes = [node for node in graph.nodes if node.origin.op != "Mod"]
    wide = [y for node in nodes for y in node.outputs if y.dtype == np.int64]
    large = {y: f"can reach {_peak(bounds[y])}" for y in wide if _is_known_large(bounds[y])}
    doubtful = [y for y in wide if bounds[y].is_assumed and _may_be_large(y, bounds[y])]
    if samples is not None:
        seen = _seen(graph, doubtful, samples)
        large |= {x: f"reaches {_peak(b)} on the samples" for x, b in seen.items()}

    # For each value that is held wrongly, the one where that began.
    starts = {x: x for x in graph.inputs.values() if x in large}
    harmful = list(starts)
    for node in graph.nodes:
        inherited = [starts[x] for x in node.operands if x in starts]
        harmful += [] if _keeps_low_bits(node) else inherited
        for y in filter(large.__contains__, node.outputs):
            if inherited or node.op in _GROW:
                starts[y] = inherited[0] if inherited else y
                harmful += [] if inherited or node.op in _WRAP else [y]
    harmful += [starts[y] for y in graph.outputs.values() if y in starts]
    names = {x: Origin(name, "input") for name, x in graph.inputs.items()}
    findings = (
        (x.node.origin if x.node else names[x]).finding(
            f"it {large[x]}, and this target computes int64 in int32", _REMEDY
        )
        for x in harmful
    )
    return list(dict.fromkeys(findings))


def _is_known_large(bounds: Bounds) -> bool:
    return not bounds.is_assumed and not bounds.fit(32)


def _may_be_large(y: Value, bounds: Bounds) -> bool:
    """Some operators have no rule for their bounds."""
    truncates = (cast := y.made_by("Cast")) and cast.operands[0].dtype.kind == "f"
    has_no_rule = y.made_by("ReduceProd", "Sum", "Einsum", "ReduceL1", "ReduceSumSquare")
    return bool(truncates or has_no_rule or not bounds.fit(32))


def _peak(bounds: Bounds) -> int:
    return max(bounds.low, bounds.high, key=abs)


def _keeps_low_bits(node: Node) -> bool:
    result = node.outputs[0].dtype
    return node.op in _KEEP_LOW_BITS or (node.op == "Cast" and result.kind in "iu")


def _seen(graph: Graph, wanted: Sequence[Value], samples: Iterable[Arrays]) -> dict[Value, Bounds]:
    """The ranges of the int64 tensors that pass int32, from a run of only what makes `wanted`."""
    if not wanted and all(x.dtype != np.int64 for x in graph.inputs.values()):
        return {}
    part = Graph(graph.inputs, {str(index): y for index, y in enumerate(wanted)})
    if any(node.op in WEIGHTED for node in part.nodes):
        samples = islice(samples, MOST_SAMPLES)
    found: dict[Value, Bounds] = {}
    with suppress(InputError):  # What ONNX Runtime cannot run is left to the accuracy check.
        for x, array in activations(part, samples):
            if x.dtype == np.int64 and array.size:
                seen = Bounds(int(array.min()), int(array.max()))
                found |= {} if seen.fit(32) else {x: seen}
    return found
