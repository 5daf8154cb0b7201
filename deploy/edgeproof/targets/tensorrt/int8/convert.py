"""int8 for TensorRT, in either of the two forms that it takes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgeproof.graph.ir import Graph
from edgeproof.graph.printer import shown
from edgeproof.precision.ranges import Range
from edgeproof.targets.tensorrt.int8.cache import CACHE_NAME, write_cache
from edgeproof.targets.tensorrt.int8.qdq import with_qdq
from edgeproof.targets.tensorrt.int8.steps import plan_layers
from edgeproof.targets.tensorrt.settings import DlaSettings, TensorRtSettings


def in_int8(
    graph: Graph, settings: TensorRtSettings, known: Mapping[str, Range], folder: Path, *, qdq: bool
) -> Graph:
    """Calibrate, and return the graph to save: with Q/DQ nodes, or in float beside a cache.

    `known` holds a quantized source's ranges. The cache names tensors, so no rewrite may follow it.
    """
    dla = isinstance(settings, DlaSettings)
    plan = plan_layers(graph, settings, known, dla=dla)
    if qdq:
        graph = with_qdq(graph, plan, dla=dla)
    else:
        write_cache(folder / CACHE_NAME, graph, plan, settings.tensorrt.version)
    return shown("int8", replace(graph, notes=(*graph.notes, *plan.notes)))
