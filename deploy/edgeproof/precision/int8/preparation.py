"""What every target does to a graph before it plans int8."""

from edgeproof.contract import Settings
from edgeproof.graph.ir import Graph
from edgeproof.precision.int8.equalization import equalized
from edgeproof.precision.int8.rounding import with_rounded_weights
from edgeproof.precision.int8.source_scales import take_scales
from edgeproof.precision.ranges import Range


def ready_for_int8(
    graph: Graph, settings: Settings, *, shared_gates: bool = False
) -> tuple[Graph, dict[str, Range]]:
    """Also gives a quantized source's ranges, by tensor name. Its weights are left as they are."""
    if settings.precision != "int8":
        return graph, {}
    graph, known = take_scales(graph)
    if not known and (samples := settings.calibration) is not None:
        graph = equalized(graph, samples, shared_gates=shared_gates)
        graph = with_rounded_weights(graph, samples, settings.keep_high)
    return graph, known
