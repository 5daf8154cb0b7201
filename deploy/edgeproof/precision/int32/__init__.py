"""int64 arithmetic for a target that computes it in int32: exact, or refused."""

from collections.abc import Iterable

from edgeproof.errors import Refusal
from edgeproof.graph.ir import Graph
from edgeproof.precision.int32.overflow import overflows
from edgeproof.precision.int32.remainders import with_small_remainders
from edgeproof_runners.base import Arrays


def within_int32(graph: Graph, samples: Iterable[Arrays] | None) -> Graph:
    """Raises Refusal where bounds or the samples show an overflow that changes a result."""
    graph = with_small_remainders(graph)
    if findings := overflows(graph, samples):
        raise Refusal(findings)
    return graph
