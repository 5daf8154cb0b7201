"""The core of ONNX that the lowerings take, and how a graph is brought down to it."""

from collections.abc import Callable

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, is_steered_by_constants, windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose import decompose
from edgeproof.graph.families import COMPARISONS, RESHAPES
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import Replacement, rewrite
from edgeproof.graph.simplify import tidy
from edgeproof.layout.lowering import is_static
from edgeproof.precision.half.forms import guard
from edgeproof.precision.half.keys import without_key_biases
from edgeproof.targets.litert.accelerator import Accelerator
from edgeproof.targets.litert.builder import lowers, lowers_dynamic
from edgeproof.targets.litert.dynamic import restate
from edgeproof.targets.litert.lowerings.windows import native_resize
from edgeproof.targets.litert.program import BOOL, INT

_CAN_OVERFLOW = {"Abs", "Add", "Div", "Mul", "Neg", "Pow", "ReduceProd", "ReduceSum", "Sub"}


def in_core_forms(graph: Graph, accelerator: Accelerator, *, half: bool) -> Graph:
    def keep(node: Node) -> bool:
        return is_core(node) and node.op not in accelerator.lacks

    def exact_form(node: Node) -> Replacement:
        forms = (fault.workaround(node) for fault in accelerator.node_faults)
        return next(filter(None, forms), None) or _faithful_form(node)

    graph = restate(graph) or graph
    graph = tidy(decompose(guard(graph) if half else graph, keep, half=half))
    graph = without_key_biases(graph) if half else graph
    while restated := restate(graph):
        graph = decompose(restated, keep)
    for saving in accelerator.node_savings:
        graph = rewrite(graph, saving.apply)
    return rewrite(graph, exact_form)


def is_core(node: Node) -> bool:
    """Whether a node is lowered as it is. The others are decomposed, where they can be."""
    if node.op in RESHAPES or node.op == "Transpose":
        return True
    if node.op not in (lowers if is_static(node) else lowers_dynamic):
        return False
    try:
        return node.op not in CONDITIONS or CONDITIONS[node.op](node)
    except Unsupported:
        return False


def _is_float(node: Node) -> bool:
    return "float" in node.operands[0].dtype.name


def _is_plain_window(node: Node) -> bool:
    flat = node.operands[0].rank <= 4 and len(node.outputs) == 1
    return flat and all(window.dilation == 1 for window in windows(node))


def _is_plain_transposed(node: Node) -> bool:
    ungrouped = node.attrs.get("group", 1) == 1
    return ungrouped and node.operands[1].data is not None and _is_plain_window(node)


def _is_plain_pad(node: Node) -> bool:
    mode, pads = node.attrs.get("mode", "constant"), node.operands[1].ints()
    if not is_steered_by_constants(node) or min(pads, default=0) < 0:
        return False
    if mode == "reflect":  # MIRROR_PAD reflects once.
        x = node.operands[0]
        axes = axes.ints() if (axes := argument(node, 3)) else list(range(x.rank))
        fits = (width < x.shape[axis] for axis, width in zip(axes * 2, pads) if width)
        return _is_float(node) and all(fits)
    return bool(mode == "constant")


def _has_channel_slopes(node: Node) -> bool:
    slope = node.operands[1]
    return _is_float(node) and sum(size != 1 for size in slope.known().shape) <= 1


CONDITIONS: dict[str, Callable[[Node], bool]] = {
    "ArgMax": lambda node: not node.attrs.get("select_last_index"),
    "AveragePool": _is_plain_window,
    # With a constant mask, their decomposition stays on the GPU.
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), lambda node: False),
    "Clip": is_steered_by_constants,
    "Conv": lambda node: node.operands[0].rank <= 4,
    "ConvTranspose": _is_plain_transposed,
    "Elu": lambda node: node.attrs.get("alpha", 1) == 1,
    "LayerNormalization": lambda node: False,  # Only one that needs no guard is lowered whole.
    "MatMul": _is_float,
    "Max": lambda node: len(node.operands) == 2,
    "MaxPool": _is_plain_window,
    "Min": lambda node: len(node.operands) == 2,
    "Mod": lambda node: not node.attrs.get("fmod"),
    "PRelu": _has_channel_slopes,
    "Pad": _is_plain_pad,
    "Pow": lambda node: False,  # Its decomposition leaves the powers that POW suits.
    "Resize": lambda node: native_resize(node) is not None,
    "ScatterND": lambda node: False,  # Its decomposition stays on the GPU where it can.
    "TopK": lambda node: bool(node.attrs.get("largest", 1)),
}
"""The operators that are core in some forms only."""


def _faithful_form(node: Node) -> Replacement:
    """Where LiteRT's operator and ONNX's part ways: booleans and the widths of integers."""
    x = node.operands[0] if node.operands else None
    if x is None:
        return None
    if node.op == "ArgMax" and is_static(node) and x.shape[node.attrs.get("axis", 0)] == 1:
        # So that its readers fold: the delegate fails on an operator that reads constants alone.
        return constant(np.zeros(node.outputs[0].shape, np.int64))
    if node.op in COMPARISONS and x.dtype == BOOL:
        return op(node.op, *(ops.cast(operand, INT) for operand in node.operands))
    if node.op in COMPARISONS | {"Max", "Min"} and x.dtype == np.int64:
        return op(node.op, *map(_saturated, node.operands))
    narrows = node.op == "Cast" and x.dtype.kind in "iu"
    if node.op in _CAN_OVERFLOW or (narrows and not np.can_cast(x.dtype, node.outputs[0].dtype)):
        return _wrapped(node.outputs[0])
    return None


def _saturated(x: Value) -> Value:
    """A bound such as INT64_MAX, which stands for no bound."""
    limits = np.iinfo(INT)
    return x if x.data is None else constant(x.data.clip(limits.min, limits.max))


def _wrapped(y: Value) -> Value | None:
    """Narrow integers are held in int32, where they would not wrap round."""
    if y.dtype.kind not in "iu" or y.dtype.itemsize > 2:
        return None
    limits = np.iinfo(y.dtype)
    wide = ops.cast(y, INT)
    if limits.min:
        wide = op("Mod", wide - limits.min, 1 << limits.bits) + limits.min
    else:
        wide = op("Mod", wide, 1 << limits.bits)
    return ops.cast(wide, y.dtype)
