"""What the DLA lacks, rebuilt exactly from what it has. Each family is a file."""

from collections.abc import Container
from dataclasses import replace

from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.graph.rewrite import rewrite
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.prices import Prices
from edgeproof.targets.tensorrt.dla.reconstructions import (  # noqa: F401 (importing a family registers it)
    arithmetic,
    convolutions,
    movement,
    pools,
    resizes,
)
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs
from edgeproof.targets.tensorrt.dla.rules import objection

__all__ = ["reconstruct", "reconstructs"]


def reconstruct(graph: Graph, dla: Dla, prices: Prices, on_gpu: Container[Origin] = ()) -> Graph:
    """For a graph of rank 4. A node with no reconstruction that is worth its price stays."""

    def rebuilt(node: Node) -> Value | None:
        if node.origin in on_gpu or node.op not in reconstructs or not objection(node, dla):
            return None
        site = Site(node, dla, prices)
        return next(iter(prices.buy(node.origin, [node], lambda: [site.rebuilt()])), None)

    graph = rewrite(graph, rebuilt)
    outputs, named = {}, set(graph.inputs.values())
    for name, value in graph.outputs.items():
        if value in named and value.data is None:  # A second name takes a node, and so a place.
            with standing_for(Origin(name, "output")):
                copy = typed_node("Identity", [value], {}, [value])
                value = rebuilt(copy) or copy.outputs[0]
        outputs[name] = value
        named.add(value)
    return replace(graph, outputs=outputs)
