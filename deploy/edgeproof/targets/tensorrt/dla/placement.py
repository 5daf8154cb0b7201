"""Where each node would run, and how many subgraphs the DLA's share falls into."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from edgeproof.contract import PlacedNode, Placement
from edgeproof.graph.cost import products
from edgeproof.graph.export import Names
from edgeproof.graph.families import QDQ
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.reconstructions import reconstructs
from edgeproof.targets.tensorrt.dla.rules import (
    AVOIDED,
    SHUFFLES,
    Objection,
    constant_layers,
    has_rules,
    meets_reshape,
    objection,
)
from edgeproof.targets.tensorrt.int8.steps import fused_input
from edgeproof.targets.tensorrt.settings import DlaSettings

Verdicts = Mapping[Node, Objection | None]

_FP32 = Objection(
    "it stays in float32, which the DLA lacks",
    "It is in keep_high, is integer arithmetic, or meets values that half precision lacks.",
)
_FUSED = Objection(
    "TensorRT merges it with a neighbouring reshape or transpose that runs on the GPU",
    "Mend that neighbour.",
)
_BESIDE_SLICE = Objection(
    "this TensorRT refuses a Reshape that feeds or follows a Slice or a Concat",
    "`edgeproof dla` puts a layer between them.",
)
_ISLAND = Objection(
    "it is left to the GPU on purpose, as its subgraph is too small to pay for its reformats",
    "Mend the GPU nodes around it.",
)
_CONSTANT = "the parser makes a layer of its constant operand, which needs gpu_fallback"


def predict(
    graph: Graph,
    dla: Dla,
    in_fp32: Container[Origin] = (),
    *,
    takes_qdq: bool = False,
    left_out: Container[Origin] | None = None,
    element_bytes: int = 2,
) -> Placement:
    """`partitions` counts the candidates, so it can pass the limit.

    Given `left_out`, those source nodes go to the GPU, and so does every island that does not pay.
    """
    found = verdicts(graph, dla, in_fp32, takes_qdq=takes_qdq)
    if left_out is not None:
        found |= {node: _ISLAND for node in graph.nodes if node.origin in left_out}
        found |= dict.fromkeys(islands(graph, found, dla), _ISLAND)
    for nodes in subgraphs(graph, found):
        if why := _past_pools(graph, nodes, dla, element_bytes):
            found |= dict.fromkeys(nodes, why)
    candidates = subgraphs(graph, found)
    surplus = Objection(
        f"the graph falls into {len(candidates)} DLA subgraphs, a core loads {dla.subgraphs}, "
        "and this node's is too small to be sure of a place",
        "Mend the GPU nodes between them, or cut the model where they begin.",
    )
    if len(candidates) > dla.subgraphs:
        # TensorRT keeps the largest, but groups small ones in its own way. However it does,
        # too few can hold more than this share of the nodes to push out one that does.
        share = sum(map(len, candidates)) / dla.subgraphs
        small = (node for nodes in candidates if len(nodes) <= share for node in nodes)
        found |= {node: surplus for node in small if not found[node]}
    names, positions = Names.of(graph).nodes, {node: i for i, node in enumerate(graph.nodes)}
    placed = tuple(
        PlacedNode(
            names[node],
            node.op,
            node.origin.name,
            why is None,
            why.reason if why else "",
            why.remedy if why else "",
            tuple(dict.fromkeys(positions[v.node] for v in node.operands if v.node)),
            products(node),
        )
        for node, why in found.items()
    )
    fallback = sum(not node.accelerated for node in placed)
    return Placement("predicted", "DLA", placed, fallback, len(candidates))


def kept_on_gpu(placement: Placement, settings: DlaSettings) -> list[str]:
    """The nodes that a builder must be told to keep off the DLA, if it can be told."""
    if not settings.places_layers:
        return []
    return [
        node.name for node in placement.nodes if node.reason in (_ISLAND.reason, AVOIDED.reason)
    ]


def with_constant_layers(placement: Placement, graph: Graph) -> Placement:
    """A Constant layer is no work, so it is listed only where nothing else needs the GPU."""
    if placement.fallback_nodes:
        return placement
    layers = [
        PlacedNode(f"{placed.name} (constant)", "Constant", placed.source, False, _CONSTANT)
        for node, placed in zip(graph.nodes, placement.nodes)
        if constant_layers(node)
    ]
    return replace(placement, nodes=(*placement.nodes, *layers), fallback_nodes=len(layers))


def _past_pools(graph: Graph, nodes: Sequence[Node], dla: Dla, size: int) -> Objection | None:
    read = {value for node in nodes for value in node.operands}
    inner = read.intersection(value for node in nodes for value in node.outputs)
    inner -= {fused_input(node, graph) for node in nodes}
    inner -= {value for node in nodes if node.op in QDQ for value in node.outputs}
    weights = {v for n in nodes for v in _with_stored_weights(n).operands if v.data is not None}
    for what, values, most, remedy in (
        ("weights", weights, dla.weights_mib, "Use int8, or cut the model in two."),
        ("inner tensors", inner, dla.memory_mib, "Use a smaller input, or cut it in two."),
    ):
        if (mib := _elements(values) * size >> 20) >= most:
            reason = f"the {what} of its subgraph take {mib} MiB, and a loadable's pool is {most}"
            return Objection(reason, remedy)
    return None


def _elements(values: Iterable[Value]) -> int:
    return sum(math.prod(value.shape) for value in values if value.is_static)


def islands(graph: Graph, found: Verdicts, dla: Dla) -> set[Node]:
    """The subgraphs that save the GPU less than their reformats cost it, and those past the limit.

    The one with the most work always stays.
    """
    on_gpu = [node for node, why in found.items() if why]
    border = {value for node in on_gpu for value in (*node.operands, *node.outputs)}

    def pays(nodes: Sequence[Node]) -> bool:
        own = {v for node in nodes for v in (*node.operands, *node.outputs) if v.data is None}
        return sum(map(products, nodes)) >= dla.reformat_products * _elements(own & border)

    by_work = sorted(subgraphs(graph, found), key=lambda ns: (-sum(map(products, ns)), -len(ns)))
    kept = [*by_work[:1], *filter(pays, by_work[1:])][: dla.subgraphs]
    return {node for nodes in by_work if nodes not in kept for node in nodes if not found[node]}


def verdicts(
    graph: Graph, dla: Dla, in_fp32: Container[Origin] = (), *, takes_qdq: bool = False
) -> dict[Node, Objection | None]:
    """Each node's objection, before the limit on subgraphs."""

    def verdict(node: Node) -> Objection | None:
        if node.origin in in_fp32:
            why = objection(node, dla)
            return why if why and not has_rules(node.op) and node.op not in reconstructs else _FP32
        if takes_qdq and node.op in QDQ:
            return None
        return objection(_with_stored_weights(node) if takes_qdq else node, dla)

    found = {node: verdict(node) for node in graph.nodes}
    if dla.lone_reshapes:
        for node in graph.nodes:
            for value in node.operands:
                if meets_reshape(value, node):
                    reshape = value.made_by("Reshape") or node
                    found[reshape] = found[reshape] or _BESIDE_SLICE
    pairs = [
        (earlier, node)
        for node in graph.nodes
        if node.op in SHUFFLES
        and (earlier := node.operands[0].made_by(*SHUFFLES))
        and graph.uses[node.operands[0]] == 1
    ]
    for first, second in [*pairs, *(pair[::-1] for pair in reversed(pairs))]:
        if found[first] and not found[second]:
            found[second] = _FUSED
    return found


def _with_stored_weights(node: Node) -> Node:
    """The node, with each constant that it reads through a DequantizeLinear as that constant."""

    def stored(value: Value) -> Value:
        source = value.made_by("DequantizeLinear")
        return source.operands[0] if source and source.operands[0].data is not None else value

    return replace(node, inputs=tuple(value and stored(value) for value in node.inputs))


def subgraphs(graph: Graph, found: Verdicts) -> list[list[Node]]:
    """The DLA's candidates for loading.

    A node's stage is how often data has left the DLA on the way to it. The nodes of one stage and
    batch size need nothing from the GPU that waits for each other, so they load as one.
    """
    stages: dict[Node, int] = {}
    members = defaultdict(list)

    def leaves(earlier: Node, node: Node) -> bool:
        why = found[earlier]
        return why.wrapped if why else bool(found[node])

    for node in graph.nodes:
        earlier = (value.node for value in node.operands if value.node)
        stages[node] = max((stages[other] + leaves(other, node) for other in earlier), default=0)
        is_weight = all(value.data is not None for value in node.operands)
        if not is_weight and (not (why := found[node]) or why.wrapped):
            result = node.outputs[0]
            members[stages[node], result.dims[0] if result.rank in (2, 4) else 1].append(node)
    return list(members.values())
