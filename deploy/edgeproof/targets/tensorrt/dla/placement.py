"""Where each node would run, and how many subgraphs the DLA's share falls into."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace

from edgeproof.contract import PlacedNode, Placement
from edgeproof.graph.cost import products
from edgeproof.graph.export import Names
from edgeproof.graph.families import QDQ
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.reconstructions import reconstructs
from edgeproof.targets.tensorrt.dla.rules import SHUFFLES, Objection, has_rules, objection

Verdicts = Mapping[Node, Objection | None]

_FP32 = Objection(
    "it stays in float32, which the DLA lacks",
    "It is in keep_high, is integer arithmetic, or meets values that half precision lacks.",
)
_FUSED = Objection(
    "TensorRT merges it with a neighbouring reshape or transpose that runs on the GPU",
    "Mend that neighbour.",
)


def predict(
    graph: Graph, dla: Dla, in_fp32: Container[Origin] = (), *, takes_qdq: bool = False
) -> Placement:
    """`partitions` counts the candidates, so it can pass the limit."""
    found = verdicts(graph, dla, in_fp32, takes_qdq=takes_qdq)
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
        if not (why := found[node]) or why.wrapped:
            result = node.outputs[0]
            members[stages[node], result.dims[0] if result.rank in (2, 4) else 1].append(node)
    return list(members.values())
