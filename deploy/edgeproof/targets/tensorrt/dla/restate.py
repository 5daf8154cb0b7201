"""Rewrites in the source's own ranks, which leave only operators that have a form at rank 4."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from edgeproof.errors import Finding
from edgeproof.graph import ops
from edgeproof.graph.arguments import is_steered_by_constants, windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose import decompose
from edgeproof.graph.decompose.forms import along, is_float
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.families import QDQ, RESHAPES
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import Replacement, rewrite
from edgeproof.layout.lowering import is_static
from edgeproof.precision.weights.channels import WEIGHTED
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla import lowerings  # noqa: F401 (importing it registers them)
from edgeproof.targets.tensorrt.dla.approximations import APPROXIMATIONS
from edgeproof.targets.tensorrt.dla.builder import lowers
from edgeproof.targets.tensorrt.dla.folding import folded
from edgeproof.targets.tensorrt.dla.prices import Prices

# The GPU has each as one layer, and their decompositions would stay on it.
_WHOLE_ON_THE_GPU = {"GridSample", "RoiAlign", "DeformConv", "NonMaxSuppression", "NonZero"}
_SPELLED_AS_PRODUCTS = {"ConvTranspose", "Resize", "DFT", "STFT", "Col2Im", "CumSum", "LRN"}


def restate(
    graph: Graph,
    dla: Dla,
    prices: Prices,
    parses: Callable[[Node], bool],
    approximate: Collection[str] = (),
) -> Graph:
    """`parses` says whether TensorRT takes a node. One of run-time shape is left for it."""
    notes: list[Finding] = []

    def rule(node: Node) -> Replacement:
        if not is_static(node):
            return None
        near = APPROXIMATIONS.get(node.op) if is_float(node.outputs[0]) else None
        if near and near.key in approximate and (result := near.form(node)):
            notes.append(node.origin.finding(near.note))
            return result
        return _with_plain_weights(node) or _as_instance_norm(node) or _without_bias(node)

    def keep(node: Node) -> bool:
        if not is_static(node):
            return True
        return parses(node) and (_has_form(node, dla) or _is_too_dear(node, prices))

    graph = decompose(rewrite(graph, rule), keep)
    graph = rewrite(graph, lambda node: folded(node, dla, prices))
    return replace(graph, notes=(*graph.notes, *notes))


def _is_too_dear(node: Node, prices: Prices) -> bool:
    """A decomposition that the GPU has no need of is paid for like any other form."""

    def decomposed() -> Sequence[Value]:
        results = decomposes.apply(Site(node, half=False), node)
        return [results] if isinstance(results, Value) else results or node.outputs

    if node.op in _SPELLED_AS_PRODUCTS and node.op in decomposes:
        return not prices.buy(node.origin, [node], decomposed)
    return False


def _has_form(node: Node, dla: Dla) -> bool:
    if node.op in {*RESHAPES, "Transpose", *_WHOLE_ON_THE_GPU}:
        return True
    if node.op not in lowers:
        return False
    x, y, attrs = node.operands[0], node.outputs[0], node.attrs
    match node.op:
        case "Max" | "Min":
            return len(node.operands) == 2
        case "Gelu":
            return attrs.get("approximate") != "tanh"
        case "Clip" | "PRelu":
            return is_steered_by_constants(node)
        case "LayerNormalization":
            tail = x.rank - attrs.get("axis", -1) % x.rank
            return is_steered_by_constants(node) and all(v.rank <= tail for v in node.operands[1:])
        case "Pad":
            return attrs.get("mode", "constant") == "constant" and (
                is_steered_by_constants(node) and min(node.operands[1].ints(), default=0) >= 0
            )
        case "Conv" | "MaxPool" | "AveragePool" | "LRN":
            return x.rank in (3, 4)
        case "Resize":
            return x.rank in (3, 4) and x.shape[:2] == y.shape[:2]
        case "ConvTranspose":
            return x.rank <= 4 and (
                attrs.get("group", 1) == 1
                and all(
                    max(w.kernel - min(w.after, 0), w.stride) <= dla.deconv_kernel
                    and w.dilation == 1
                    and w.before >= 0
                    for w in windows(node)
                )
            )
    return True


def _with_plain_weights(node: Node) -> Value | None:
    """Weights that are only stored quantized become floats, so that the DLA can take the layer."""
    if node.op not in WEIGHTED or node.operands[0].made_by(*QDQ):
        return None
    stored = node.operands[1].made_by("DequantizeLinear")
    if not stored or any(v.data is None for v in stored.operands):
        return None
    weights = decomposes.apply(Site(stored, half=False), stored)
    return op(node.op, node.inputs[0], weights, *node.inputs[2:], **node.attrs)


def _without_bias(node: Node) -> Value | None:
    """A run-time bias has rank 1 inside a convolution, and any rank in an Add."""
    if node.op not in ("Conv", "ConvTranspose") or len(node.operands) < 3:
        return None
    x, w, bias = node.operands
    if all(value.data is not None for value in (bias.node.operands if bias.node else [bias])):
        return None
    return op(node.op, x, w, **node.attrs) + along(bias, 1, x.rank)


def _as_instance_norm(node: Node) -> Value | None:
    """GroupNormalization as one GPU layer, where its decomposition would be several."""
    if node.op != "GroupNormalization":
        return None
    (x, scale, bias), groups = node.operands, node.attrs["num_groups"]
    grouped = ops.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])
    unit = (constant([value] * groups, x.dtype) for value in (1, 0))
    y = op("InstanceNormalization", grouped, *unit, epsilon=node.attrs.get("epsilon"))
    return ops.reshape(y, x.shape) * along(scale, 1, x.rank) + along(bias, 1, x.rank)
