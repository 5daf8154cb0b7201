"""Nodes whose sizes or trips depend on the data, restated in the few forms that LiteRT has."""

from edgeproof.errors import Unsupported
from edgeproof.graph.build import typed_node
from edgeproof.graph.ir import Graph, Node
from edgeproof.graph.rewrite import Replacement, rewrite
from edgeproof.layout.lowering import is_static
from edgeproof.targets.litert.dynamic import (  # noqa: F401 (importing a family registers it)
    computing,
    loops,
    movement,
    selection,
)
from edgeproof.targets.litert.dynamic.table import restates
from edgeproof.targets.litert.lowerings.dynamic import REFUSED


def restate(graph: Graph) -> Graph | None:
    """One round of restatements, or None if there is nothing to do."""
    changed = False

    def rule(node: Node) -> Replacement:
        nonlocal changed
        try:
            replacement: Replacement = restates.apply(node, node) if _applies(node) else None
        except Unsupported as error:  # Held back, so that one refusal lists every node.
            replacement = typed_node(REFUSED, node.inputs, {"error": error}, node.outputs).outputs
        changed |= replacement is not None
        return replacement

    if any(map(_applies, graph.every_node())):
        graph = rewrite(graph, rule)
    return graph if changed else None


def _applies(node: Node) -> bool:
    return node.op in restates and (node.op in ("Compress", "Loop") or not is_static(node))
