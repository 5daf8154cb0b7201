"""What TensorRT can run in int8, and which tensors must then share a scale."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from edgeproof.contract import Settings
from edgeproof.graph.cost import products
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.precision.activations import activations
from edgeproof.precision.int8.plan import Int8Plan, Step, plan_int8
from edgeproof.precision.ranges import Range
from edgeproof.precision.weights.channels import LEVELS, WEIGHTED
from edgeproof_runners.base import Arrays

_POOLS = {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}
_MOVES = RESHAPES | {"Transpose", "Slice", "Split", "DepthToSpace", "SpaceToDepth", "Identity"}
_ELEMENTWISE = {"Add", "Sub", "Mul", "Max", "Min"}


Plan = Int8Plan[Node, Value]


def plan_layers(graph: Graph, settings: Settings, known: Mapping[str, Range], *, dla: bool) -> Plan:
    """`known` are a quantized source's ranges by tensor name. The rest are calibrated."""

    rectified = {x.node for n in graph.nodes if n.op == "Relu" and (x := fused_input(n, graph))}
    factors = Counter(x for node in graph.nodes if node.op == "Mul" for x in node.operands)
    gates = {x.node for x in factors if x.made_by("Sigmoid") and factors[x] == graph.uses[x]}

    def step(node: Node) -> Step[Node, Value]:
        reads, writes = ([*filter(is_activation, side)] for side in (node.operands, node.outputs))
        fused = fused_input(node, graph)
        return Step(
            node,
            node.origin,
            reads,
            writes,
            gains=bool(reads or writes) and (dla or _gains_on_gpu(node)),
            shared=_tensors(node) if fused else _sharing(node, dla=dla),
            unmeasured=[fused] if fused else [],
            passes_on=node.op in {*_MOVES, "Concat", "Softmax", "Sigmoid"},
            carries=node.op in {*_MOVES, "MaxPool", "Relu", "Clip"},
            products=0 if _makes_a_constant(node) else products(node),
            floored=_floored(node, graph) if node in rectified else (),
            gating=[x for x in reads if node in gates and graph.uses[x] == 1],
        )

    def observe(wanted: Collection[Value], samples: Iterable[Arrays]) -> Iterable[Any]:
        return (pair for pair in activations(graph, samples) if pair[0] in wanted)

    steps = list(map(step, graph.nodes))
    given = {x: _symmetric(known[x.name]) for s in steps for x in s.tensors if x.name in known}
    return plan_int8(steps, observe, settings, given, requantizes=False)


def _symmetric(grid: Range) -> Range:
    """128 steps below zero is the symmetric grid itself, whose scale then stays as it is."""
    return Range(0, max(-grid.low - (grid.high - grid.low) / 255, grid.high))


def scales(plan: Plan) -> dict[Value, float]:
    """TensorRT's grids are symmetric."""
    return {value: seen.magnitude / LEVELS for value, seen in plan.ranges.items()}


def is_activation(value: Value) -> bool:
    return value.data is None and value.dtype.kind == "f"


def fused_input(node: Node, graph: Graph) -> Value | None:
    """The input of a ReLU that becomes part of the layer before it, and so is never stored."""
    if node.op in ("Relu", "Clip"):
        x = node.operands[0]
        if x.made_by(*WEIGHTED, "Add", "BatchNormalization") and graph.uses[x] == 1:
            return x
    return None


def _makes_a_constant(node: Node) -> bool:
    """As the DLA gets a head's grid and anchors, which should then stay in fp16 with it."""
    return node.op in ("Conv", "ConvTranspose") and set(node.operands[0].dims[1:]) == {1}


def _floored(node: Node, graph: Graph) -> list[tuple[Value, Value]]:
    both = (node.operands, node.operands[::-1]) if node.op == "Add" else ()
    return [(x, other) for x, other in both if graph.uses[x] == 1]


def _tensors(node: Node) -> list[Value]:
    return [value for value in (*node.operands, *node.outputs) if is_activation(value)]


def _gains_on_gpu(node: Node) -> bool:
    """On the GPU only products are faster in int8, and what lies between convolutions."""
    if node.op in WEIGHTED:
        return node.operands[0].data is None and node.operands[1].data is not None
    if node.op in ("Add", "Relu", "Clip"):
        return any(value.made_by("Conv", "ConvTranspose") for value in node.operands) or any(
            value.node and node.op != "Add" and _gains_on_gpu(value.node)
            for value in node.operands
            if value.made_by("Add", *WEIGHTED)
        )
    return node.op in _POOLS


def _sharing(node: Node, *, dla: bool) -> list[Value]:
    """The tensors of a node that must have one scale."""
    if node.op in _MOVES or node.op == "MaxPool" or (dla and node.op in {*_POOLS, "Concat"}):
        return _tensors(node)
    if dla and node.op in _ELEMENTWISE:
        return [value for value in node.operands if is_activation(value)]
    return []
