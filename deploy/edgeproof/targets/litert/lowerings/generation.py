"""What only a model that generates has: the cache's update, and norms as composite operators."""

from functools import cache

import numpy as np
from flatbuffers import flexbuffers

from edgeproof.graph.build import op
from edgeproof.graph.decompose import decompose
from edgeproof.graph.generation.cache import UPDATE
from edgeproof.graph.ir import Graph, Value
from edgeproof.layout import frames
from edgeproof.layout.order import Sizes
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, lowers
from edgeproof.targets.litert.interface import lowered
from edgeproof.targets.litert.program import FLOAT, Program

FUSED_NORM = "edgeproof::FusedNorm"
"""(x, scale) is an RMSNorm along the last axis, and (x, scale, bias) a LayerNorm."""


@lowers(UPDATE)
def update(b: Builder, cache: Value, rows: Value, corner: Value) -> TensorView:
    inputs = (b.realize_plain(b.view(x), x.shape) for x in (cache, rows, corner))
    return View.of(b.emit("DYNAMIC_UPDATE_SLICE", *inputs), cache.shape)


@lowers(FUSED_NORM)
def fused_norm(b: Builder, x: Value, *parameters: Value, epsilon: float) -> TensorView:
    """LiteRT-LM's GPU runs it as one kernel, in float32. Its CPU runs the body."""
    grid = frames.trailing(b, b.view(x), [x.rank - 1])
    rows, is_centred = b.realize(b.view(x), grid), len(parameters) > 1
    attributes = {"epsilon": epsilon} | ({"sub_type": 1} if is_centred else {})
    result = b.emit(
        "STABLEHLO_COMPOSITE",
        rows,
        *(b.emit_constant(parameter.known()) for parameter in parameters),
        name="odml.group_norm" if is_centred else "odml.rms_norm",
        compositeAttributes=np.frombuffer(flexbuffers.Dumps(attributes), np.uint8),
        decompositionSubgraphIndex=_body(rows.shape, epsilon, is_centred),
    )
    return b.result(result, grid)


def _body(shape: Sizes, epsilon: float, is_centred: bool) -> Program:
    return lowered(_spelled_out(shape, epsilon, is_centred))


@cache
def _spelled_out(shape: Sizes, epsilon: float, is_centred: bool) -> Graph:
    parameters = ("scale", "bias") if is_centred else ("scale",)
    inputs = {"x": Value(FLOAT, shape)} | {name: Value(FLOAT, shape[-1:]) for name in parameters}
    kind = "LayerNormalization" if is_centred else "RMSNormalization"
    y = op(kind, *inputs.values(), epsilon=epsilon)
    return decompose(Graph(inputs, {"y": y}), lambda node: node.op != kind)
