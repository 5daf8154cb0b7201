"""Tensors that the samples drive past 65504, held at a power of two less.

Before:  a = x @ w  ->  b = a + r  ->  y = b / max(b)
After:   a' = x @ (w / 16)  ->  b' = a' + r / 16  ->  y = b' / max(b')

A power of two changes no digit. Only the smallest entries of such a tensor can lose theirs.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

from edgeproof.graph.build import make, op
from edgeproof.graph.decompose.forms import times
from edgeproof.graph.families import COMPARISONS, RESHAPES
from edgeproof.graph.half import LARGEST_HALF
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import Replacement, rewrite_at
from edgeproof.precision.activations import Recording
from edgeproof.precision.half.measured import overflow_findings, peaks_past, starts
from edgeproof.precision.half.norms import MARGIN
from edgeproof_runners.base import Arrays

_SCALED_BY_THE_FIRST = RESHAPES | (
    {"Abs", "AveragePool", "CumSum", "Expand", "Gather", "LeakyRelu", "MaxPool", "Neg", "PRelu"}
    | {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Resize", "Slice", "Split"}
    | {"Tile", "TopK", "Transpose", "ArgMax", "Identity"}
)
_SCALED_BY_ALL = COMPARISONS | {"Add", "Sub", "Max", "Min", "Concat", "Where", "Clip", "Pad"}
_PRODUCTS = {"Mul", "MatMul", "Conv", "ConvTranspose"}
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1.0}


def within_range(
    graph: Graph, samples: Iterable[Arrays] | None, recording: Recording | None = None
) -> Graph:
    """For a decomposed graph. What stays past the range gets a note, as does what was rescaled."""
    large, notes = peaks_past(
        graph, samples, LARGEST_HALF / MARGIN, but_masks=True, recording=recording
    )
    rules: dict[Node, Callable[[Node], Replacement]] = {}
    scales: dict[Value, float] = {}
    for group in _groups(graph, large):
        if (most := max(group.values())) <= LARGEST_HALF:
            continue
        scale = 2.0 ** math.floor(math.log2(LARGEST_HALF / MARGIN / most))
        touching = [
            n for n in graph.nodes if not group.keys().isdisjoint((*n.operands, *n.outputs))
        ]
        ports = {*graph.inputs.values(), *graph.outputs.values()}
        if not ports.isdisjoint(group) or not all(_takes_scale(node, group) for node in touching):
            notes += overflow_findings({x: n for x, n in group.items() if n > LARGEST_HALF})
            continue
        scales |= dict.fromkeys(group, scale)
        rules |= {node: partial(_rescaled, node, scales) for node in touching}
        reason = (
            f"it reaches {most:.3g} on the samples, so it is held {1 / scale:.0f} times smaller"
        )
        remedy = "Only entries near zero can differ."
        notes += [origin.finding(reason, remedy) for origin in starts(group).values()][:1]
    scaled = rewrite_at(graph, rules)
    return replace(scaled, notes=(*scaled.notes, *notes))


def _groups(graph: Graph, large: Mapping[Value, float]) -> list[dict[Value, float]]:
    """The large tensors that meet at a node, which share one scale."""
    group_of = {x: {x: most} for x, most in large.items()}
    for node in graph.nodes:
        met = (x for x in (*node.operands, *node.outputs) if x in large)
        for one, other in pairwise(met):
            if group_of[other] is not (joined := group_of[one]):
                joined |= group_of[other]
                group_of |= dict.fromkeys(group_of[other], joined)
    return list({id(group): group for group in group_of.values()}.values())


def _takes_scale(node: Node, group: Mapping[Value, float]) -> bool:
    """Any node can read or make a tensor that fits half precision, at its full size."""

    def fit(values: Iterable[Value]) -> bool:
        return all(group.get(x, 0) <= LARGEST_HALF for x in values)

    if node.op in _SCALED_BY_THE_FIRST | _SCALED_BY_ALL | _PRODUCTS | {"Div"}:
        return True
    reads_any = node.op in ("Sigmoid", "Tanh", "Log", "LayerNormalization", *_POWERS)
    return fit(node.outputs) and (reads_any or fit(node.operands))


def _rescaled(node: Node, scales: Mapping[Value, float], copy: Node) -> Replacement:
    """`copy` has the node's inputs as they are now held: each times its scale, if it has one."""
    held = [scales.get(x, 1.0) if x else 1.0 for x in node.inputs]
    wanted = [scales.get(y, 1.0) for y in node.outputs]
    scale = min(*held, *wanted)
    inputs, attrs = list(copy.inputs), dict(copy.attrs)

    def bring(index: int, to: float) -> None:
        if index < len(inputs) and (x := inputs[index]) and x.dtype.kind == "f":
            inputs[index], held[index] = times(x, to / held[index]), to

    if node.op in _SCALED_BY_THE_FIRST or node.op in _SCALED_BY_ALL:
        for index in range(len(inputs) if node.op in _SCALED_BY_ALL else 1):
            bring(index, scale)
        made = scale
    elif node.op in _PRODUCTS:
        if held[0] * held[1] > wanted[0]:  # A weight takes the scale at no cost.
            bring(int(copy.operands[1].data is not None), scale)
        made = held[0] * held[1]
        bring(2, made)
    elif node.op == "Div":
        if held[0] / held[1] > wanted[0]:
            bring(0, wanted[0] * held[1])
        made = held[0] / held[1]
    elif node.op in _POWERS and held[0] < 1:
        made = held[0] ** _POWERS[node.op]
    elif node.op == "Log":
        return op("Log", *inputs) - math.log(scale)
    elif node.op == "LayerNormalization":
        attrs["epsilon"], made = attrs.get("epsilon", 1e-5) * held[0] ** 2, 1
    else:
        for index in range(len(inputs)):
            bring(index, 1)
        made = 1
    results = make(node.op, inputs, attrs, len(node.outputs))
    return [times(y, to / made) if y.dtype.kind == "f" else y for y, to in zip(results, wanted)]
