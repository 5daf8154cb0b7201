"""What the DLA lacks, rebuilt exactly from what it has. Each family is a file."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from edgeproof.errors import Unsupported
from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.graph.rewrite import rewrite_with_uses
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.reconstructions import (  # noqa: F401 (importing a family registers it)
    arithmetic,
    convolutions,
    movement,
    pools,
)
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs
from edgeproof.targets.tensorrt.dla.rules import objection

__all__ = ["reconstruct", "reconstructs"]


def reconstruct(graph: Graph, dla: Dla, on_gpu: Container[Origin] = ()) -> Graph:
    """For a graph of rank 4. A node that has no reconstruction stays, as GPU work."""

    def rule(node: Node, uses: Counter[Value]) -> Value | None:
        if node.origin in on_gpu:
            return None
        return _rebuilt(node, dla) or convolutions.with_bias(node, uses)

    graph = rewrite_with_uses(graph, rule)
    outputs, named = {}, set(graph.inputs.values())
    for name, value in graph.outputs.items():
        if value in named and value.data is None:  # A second name takes a node, and so a place.
            with standing_for(Origin(name, "output")):
                copy = typed_node("Identity", [value], {}, [value])
                value = _rebuilt(copy, dla) or copy.outputs[0]
        outputs[name] = value
        named.add(value)
    return replace(graph, outputs=outputs)


def _rebuilt(node: Node, dla: Dla) -> Value | None:
    if node.op not in reconstructs or not objection(node, dla):
        return None
    try:
        return Site(node, dla).rebuilt()
    except Unsupported:
        return None
