"""int8 for TensorRT, in either of the two forms that it takes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeproof.graph.arguments import windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.printer import shown
from edgeproof.graph.rewrite import rewrite
from edgeproof.precision.ranges import Range
from edgeproof.targets.tensorrt.int8.cache import CACHE_NAME, write_cache
from edgeproof.targets.tensorrt.int8.qdq import with_qdq
from edgeproof.targets.tensorrt.int8.steps import plan_layers
from edgeproof.targets.tensorrt.settings import DlaSettings, TensorRtSettings

_FEWEST_AVERAGED = 16
_LONGEST_STRIDE = 8  # Of a convolution on the DLA.


def in_int8(
    graph: Graph, settings: TensorRtSettings, known: Mapping[str, Range], folder: Path, *, qdq: bool
) -> Graph:
    """Calibrate, and return the graph to save: with Q/DQ nodes, or in float beside a cache.

    `known` holds a quantized source's ranges. The cache names tensors, so no rewrite may follow it.
    """
    if dla := isinstance(settings, DlaSettings):
        graph = rewrite(graph, _average_as_convolution)
    plan = plan_layers(graph, settings, known, dla=dla)
    if qdq:
        graph = with_qdq(graph, plan, dla=dla)
    else:
        write_cache(folder / CACHE_NAME, graph, plan, settings.tensorrt.version)
    return shown("int8", replace(graph, notes=(*graph.notes, *plan.notes)))


def _average_as_convolution(node: Node) -> Value | None:
    """The DLA gives a pool's result the scale of its input, and a convolution's its own.

    The mean of many sparse values is a step or two of the input's scale, so a pool would lose it.
    """
    if node.op != "AveragePool":
        return None
    x = node.operands[0]
    if x.rank != 4 or not all(isinstance(n, int) for n in x.dims[1:]):
        return None
    plane, channels = windows(node), int(x.dims[1] or 0)
    kernel, strides = [w.kernel for w in plane], [w.stride for w in plane]
    is_plain = all(w.before == 0 and w.reach <= 0 and w.dilation == 1 for w in plane)
    if not is_plain or np.prod(kernel) < _FEWEST_AVERAGED or max(strides) > _LONGEST_STRIDE:
        return None
    weights = np.full((channels, 1, *kernel), 1 / np.prod(kernel), x.dtype)
    return op("Conv", x, weights, group=channels, kernel_shape=kernel, strides=strides)
