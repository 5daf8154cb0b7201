"""Operators restated in simpler ones, for the targets that lack them. One file a family."""

from collections.abc import Callable

from edgeproof.errors import Unsupported
from edgeproof.graph.decompose import (  # noqa: F401 (importing a family registers it)
    activations,
    arithmetic,
    attention,
    bits,
    convolutions,
    elementary,
    fourier,
    functions,
    gathers,
    movement,
    nms,
    norms,
    pools,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    scans,
    scatters,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Graph, Node
from edgeproof.graph.rewrite import Replacement, rewrite

_MAX_ROUNDS = 32


def decompose(graph: Graph, keep: Callable[[Node], bool], *, half: bool = False) -> Graph:
    """Rewrite each node that `keep` rejects and that has a decomposition, until none is left.

    A node that cannot be rewritten stays, so that the target can refuse all such nodes at once;
    `obstacle` then says why. With `half`, the forms chosen are safe in half precision.
    """
    changed = False

    def rule(node: Node) -> Replacement:
        nonlocal changed
        if node.op not in decomposes or keep(node):
            return None
        try:
            replacement: Replacement = decomposes.apply(Site(node, half), node)
        except Unsupported:
            return None
        changed |= replacement is not None
        return replacement

    for _ in range(_MAX_ROUNDS):
        changed = False
        graph = rewrite(graph, rule)
        if not changed:
            return graph
    raise AssertionError("some decompositions undo each other")


def obstacle(node: Node) -> Unsupported | None:
    """Why a node's decomposition failed, if it has one and it did."""
    try:
        if node.op in decomposes:
            decomposes.apply(Site(node, half=False), node)
    except Unsupported as error:
        return error
    return None
