"""The source's nodes that stay in float32, and so on the GPU."""

from collections import defaultdict
from collections.abc import Callable, Collection

from edgeproof.graph.half import overflows
from edgeproof.graph.ir import Node, Origin
from edgeproof.targets.tensorrt.dla.reconstructions import reconstructs
from edgeproof.targets.tensorrt.dla.rules import SHUFFLES, has_rules


def in_fp32(doubtful: Collection[Node], is_certain: Callable[[Origin], bool]) -> set[Origin]:
    """A doubt about half precision alone takes no node off the DLA.

    It does where the node adjoins, through others in doubt, one that is certain to need float32 or
    that is on the GPU anyway. A square goes with the root of a norm, and a detector's stays.
    """
    neighbours = defaultdict(list)
    for node in doubtful:
        for value in node.operands:
            if value.node and value.node in doubtful:
                neighbours[node].append(value.node)
                neighbours[value.node].append(node)
    pending = [node for node in doubtful if is_certain(node.origin) or _is_on_gpu(node)]
    found = set(pending)
    while pending:
        fresh = set(neighbours[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return {node.origin for node in found}


def _is_on_gpu(node: Node) -> bool:
    has_form = has_rules(node.op) or node.op in reconstructs or node.op in {*SHUFFLES, "Expand"}
    return not has_form or any(overflows(value.data) for value in node.operands)
