"""What TensorRT's ONNX parser takes, from 8.5 to 11.

The parser passes over attributes that it does not know, so a form that it would misread is
listed here beside those that it rejects.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from edgeproof.graph.arguments import argument, reduced_axes
from edgeproof.graph.decompose.forms import is_float
from edgeproof.graph.families import QDQ, REDUCTIONS
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.protos import schema
from edgeproof.profile.nvidia import TensorRt

Release = tuple[int, ...]

_MAX_RANK = 8
MAX_TOP_K = 3840
RECURRENT = ("RNN", "GRU", "LSTM")
_POOLS = ("AveragePool", "MaxPool", "LpPool")

_ALWAYS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Celu Clip Concat ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace
    DequantizeLinear Div Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather GatherElements
    GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    HardSigmoid HardSwish Identity If InstanceNormalization IsNaN LRN LSTM LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean Min Mod Mul Neg
    NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RNN RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal Relu Reshape Resize
    ReverseSequence RoiAlign Round Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin
    Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
_SINCE: dict[str, Release] = {
    **dict.fromkeys((*_ALWAYS.split(), *REDUCTIONS), (8,)),
    **dict.fromkeys(("IsInf", "LayerNormalization"), (8, 6)),
    **dict.fromkeys(("Gelu", "Mish"), (10, 1)),
}
_NOT_IN_RTX = {"NonMaxSuppression", "NonZero", "RoiAlign"}

_VALUES: dict[str, dict[str, Collection[Any]]] = {
    **{op: {"layout": [0], "input_forget": [0]} for op in RECURRENT},
    **{op: {"reduction": ["none"]} for op in ("ScatterElements", "ScatterND")},
    **{op: {"block_size": [0]} for op in QDQ},
    **{op: {"p": [1, 2]} for op in ("LpNormalization", "LpPool", "GlobalLpPool")},
    "BatchNormalization": {"training_mode": [0]},
    "SpaceToDepth": {"mode": ["DCR"]},
    "Pad": {"mode": ["constant", "reflect", "edge"]},
    "Resize": {
        "antialias": [0],
        "axes": [],
        "keep_aspect_ratio_policy": ["stretch"],
        "coordinate_transformation_mode": [
            *("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
        ],
    },
}
"""The values that an attribute may have, where it is given."""

_CONSTANT_INPUTS = {
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "Unsqueeze", "CumSum", "OneHot"), (1,)),
    **dict.fromkeys(("InstanceNormalization", *QDQ), (1, 2)),
    **dict.fromkeys(("Slice", "Pad"), (3,)),
}
_SIZING_INPUTS = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Pad", "Split", "TopK"), (1,)),
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "Resize": (3,),
    "Slice": (1, 2, 4),
}
_ONE_RESULT = {"MaxPool", "LayerNormalization"}
_FLOAT_ONLY = {"MatMul", "Gemm", "Einsum", "PRelu", "Relu", "Shrink", *_POOLS}
_FLOAT_ONLY_IN_8_5 = {"ArgMax", "ArgMin", "Sign", "TopK"}


def is_plugin(node: Node) -> bool:
    """Whether only the device can say if it has this operator."""
    return "::" in node.op


def sizing_inputs(graph: Graph) -> list[str]:
    """The integer inputs whose values set a shape, which the builder would need a range for."""
    sizing: set[Value | None] = set()
    for node in reversed(graph.nodes):
        sizing.update(argument(node, index) for index in _SIZING_INPUTS.get(node.op, ()))
        if node.op not in ("Shape", "Size", "NonZero") and not sizing.isdisjoint(node.outputs):
            sizing.update(value for value in node.operands if value.dtype.kind == "i")
    return [name for name, value in graph.inputs.items() if value in sizing]


def objection(node: Node, tensorrt: TensorRt) -> str | None:
    """Why TensorRT would not take a node as it stands, types that it lacks aside."""
    return None if is_plugin(node) else next(_objections(node, tensorrt), None)


def _objections(node: Node, tensorrt: TensorRt) -> Iterator[str]:
    name = "TensorRT for RTX" if tensorrt.runtime == "tensorrt-rtx" else "TensorRT"
    lacks = tensorrt.runtime == "tensorrt-rtx" and node.op in _NOT_IN_RTX
    if lacks or node.op not in _SINCE:
        yield f"{name} has no {node.op}"
    elif tensorrt.release < _SINCE[node.op] or not schema(node.op, tensorrt.opset):
        yield f"{name} {tensorrt.version} has no {node.op} at opset {tensorrt.opset}"
    # The parser knows the modes by their names before opset 20, and takes any other for nearest.
    if node.op == "GridSample" and node.attrs.get("mode") == "cubic" and tensorrt.opset >= 20:
        yield f"{name} has no GridSample with mode=cubic"
    if (
        node.op in _FLOAT_ONLY_IN_8_5
        and tensorrt.release < (8, 6)
        and not is_float(node.operands[0])
    ):
        yield f"{name} {tensorrt.version} has no {node.op} of {node.operands[0].dtype}"
    for limit in (*_limits(node), *_FORMS.get(node.op, lambda *_: ())(node, tensorrt.release)):
        yield f"{name} has no {node.op} {limit}"


def _limits(node: Node) -> Iterator[str]:
    if (rank := max(value.rank for value in (*node.operands, *node.outputs))) > _MAX_RANK:
        yield f"of rank {rank}: a tensor has {_MAX_RANK} axes at most"
    for key, allowed in _VALUES.get(node.op, {}).items():
        if key in node.attrs and node.attrs[key] not in allowed:
            yield f"with {key}={node.attrs[key]}"
    for index in _CONSTANT_INPUTS.get(node.op, ()):
        if (value := argument(node, index)) and value.data is None:
            yield f'whose input "{value.name}" is only known at run time'
    if node.op in _ONE_RESULT and len(node.outputs) > 1:
        yield "with more than one result"
    if node.op in _FLOAT_ONLY and not is_float(node.operands[0]):
        yield f"of {node.operands[0].dtype}"


def _pool(node: Node, _: Release) -> Iterator[str]:
    if set(node.attrs.get("dilations", ())) - {1}:
        yield "with dilations"
    yield from _windowed(node, _)


def _windowed(node: Node, _: Release) -> Iterator[str]:
    if (axes := node.operands[0].rank - 2) > 3:
        yield f"over {axes} axes"


def _quantization(node: Node, _: Release) -> Iterator[str]:
    x, scale, *zero = node.operands
    quantizes = node.op == "QuantizeLinear"
    codes = node.outputs[0] if quantizes else x
    if codes.dtype != np.int8:
        yield f"of {codes.dtype}"
    elif zero and zero[0].data is not None and zero[0].data.any():
        yield "with a zero point other than 0"
    elif scale.data is not None and not (scale.data > 0).all():
        yield "with a scale that is not positive"
    elif scale.dtype != (x if quantizes else node.outputs[0]).dtype:
        yield "whose scale has a type of its own"


def _recurrent(node: Node, _: Release) -> Iterator[str]:
    if node.attrs.get("direction") == "bidirectional":
        for key in ("activations", "activation_alpha", "activation_beta"):
            given = node.attrs.get(key, ())
            if given[: len(given) // 2] != given[len(given) // 2 :]:
                yield f"whose two directions differ in {key}"


def _reduction(node: Node, _: Release) -> Iterator[str]:
    if node.operands[0].dtype == bool:
        yield "of bool"
    if all(axes.data is not None for axes in node.operands[1:]) and not reduced_axes(node):
        yield "over no axes"


def _resize(node: Node, _: Release) -> Iterator[str]:
    x, y = node.operands[0], node.outputs[0]
    mode = node.attrs.get("mode", "nearest")
    inner = 2 if mode == "cubic" else 3
    outer = zip(x.dims[:-inner], y.dims[:-inner])
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in outer):
        yield f"in mode {mode} outside the last {inner} axes"


def _grid_sample(node: Node, _: Release) -> Iterator[str]:
    if node.operands[0].rank != 4:
        yield f"of rank {node.operands[0].rank}"


def _instance_norm(node: Node, _: Release) -> Iterator[str]:
    if not 3 <= node.operands[0].rank <= 5:
        yield f"of rank {node.operands[0].rank}"


def _top_k(node: Node, release: Release) -> Iterator[str]:
    count = node.operands[1]
    if count.data is not None and count.data.item() > MAX_TOP_K:
        yield f"for more than {MAX_TOP_K} results"
    elif count.data is None and release < (8, 6):
        yield "whose count is only known at run time"


def _einsum(node: Node, release: Release) -> Iterator[str]:
    equation = node.attrs["equation"].replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    has_diagonal = any(term.count(letter) > 1 for term in terms for letter in {*term} - {"."})
    has_new_ellipsis = "." in equation and release < (10,)
    if len(terms) > 2 or has_diagonal or has_new_ellipsis or not equation.islower():
        yield f"of the form {equation}"


def _shape(node: Node, release: Release) -> Iterator[str]:
    if node.attrs and release < (10,):
        yield "of only some axes"


def _gemm(node: Node, _: Release) -> Iterator[str]:
    if (rank := node.operands[0].rank) != 2:
        yield f"of rank {rank}"


def _product(node: Node, _: Release) -> Iterator[str]:
    if node.operands[0].rank == 1 and node.operands[1].rank > 2:
        yield "of a vector and a batch"


def _modulo(node: Node, _: Release) -> Iterator[str]:
    if is_float(node.operands[0]) and not node.attrs.get("fmod"):
        yield "of floats with fmod=0"


def _gather(node: Node, _: Release) -> Iterator[str]:
    if node.operands[1].dtype != np.int64:
        yield f"with {node.operands[1].dtype} indices"


def _power(node: Node, _: Release) -> Iterator[str]:
    base, exponent = node.operands
    if base.dtype != exponent.dtype or not is_float(base):
        yield f"of {base.dtype} to {exponent.dtype}"


_FORMS: dict[str, Callable[[Node, Release], Iterator[str]]] = {
    **dict.fromkeys(_POOLS, _pool),
    **dict.fromkeys(("Conv", "ConvTranspose"), _windowed),
    **dict.fromkeys(QDQ, _quantization),
    **dict.fromkeys(RECURRENT, _recurrent),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "Einsum": _einsum,
    "GatherND": _gather,
    "Gemm": _gemm,
    "MatMul": _product,
    "Mod": _modulo,
    "GridSample": _grid_sample,
    "InstanceNormalization": _instance_norm,
    "Pow": _power,
    "Resize": _resize,
    "Shape": _shape,
    "TopK": _top_k,
}
