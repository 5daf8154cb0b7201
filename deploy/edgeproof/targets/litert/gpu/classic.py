"""The GPU delegate of the Interpreter API, back to TFLite 2.14.

The facts are from LiteRT's tflite/delegates/gpu: common/model_builder.cc, which both back ends
share, and gl/kernels for OpenGL.
"""

import numpy as np

from edgeproof.targets.litert.accelerator import Rule
from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.lowerings.movement import tiled
from edgeproof.targets.litert.program import (
    BOOL,
    COMPARISONS,
    ELEMENTWISE_BINARY,
    FLOAT,
    INT,
    Operator,
    Tensor,
)
from edgeproof.targets.litert.substitutes import MOST_JOINED
from edgeproof.targets.litert.versions import oldest_runtime, version

OLDEST = (2, 14)

ON_OPENGL = frozenset(
    {"ABS", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG", "LOGISTIC", "NEG", "RSQRT", "SIN"}
    | {"SQRT", "SQUARE", "TANH", "RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU"}
    | {"ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"}
    | {"FLOOR_DIV", "FLOOR_MOD", "MEAN", "SOFTMAX", "QUANTIZE", "DEQUANTIZE"}
    | {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
    | {"MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
    | {"RESHAPE", "CONCATENATION", "TILE", "SLICE", "STRIDED_SLICE", "PAD", "MIRROR_PAD"}
    | {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
)
PARSED = (ON_OPENGL | COMPARISONS) | (
    {"BATCH_MATMUL", "CAST", "CUMSUM", "GATHER", "LOGICAL_AND", "ONE_HOT", "PADV2", "SELECT_V2"}
    | {"SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SIGN", "SPLIT_V", "TRANSPOSE"}
)
_NEWEST = {
    **dict.fromkeys(("CUMSUM", "GATHER", "ONE_HOT", "SELECT_V2"), 1),
    **dict.fromkeys(("CONCATENATION", "PAD", "PADV2", "SLICE", "SOFTMAX", "QUANTIZE"), 2),
    **dict.fromkeys(("DEQUANTIZE", "TRANSPOSE_CONV"), 3),
    **dict.fromkeys(("STRIDED_SLICE", "TRANSPOSE"), 4),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), 6),
    "FULLY_CONNECTED": 9,
}
_OTHER_TYPES: dict[str, tuple[np.dtype, ...]] = {
    **dict.fromkeys((*COMPARISONS, "LOGICAL_AND", "SELECT_V2"), (BOOL,)),
    **dict.fromkeys(("GATHER", "ONE_HOT"), (INT,)),
    "CAST": (BOOL, INT),
}
_NEWER_API = "Use LiteRT's CompiledModel API, whose delegate takes it."


def _computed(op: Operator) -> list[Tensor]:
    return [x for x in (*op.inputs, *op.outputs) if x.data is None]


def _has_other_types(op: Operator) -> bool:
    others = {x.dtype for x in _computed(op) if x.dtype.kind != "f" and not x.quantization}
    if op.code in (*COMPARISONS, "GATHER") and op.inputs[0].dtype.kind != "f":
        return True
    return not others <= {*_OTHER_TYPES.get(op.code, ())}


RULES = (
    Rule(
        lambda op: oldest_runtime([op]) > OLDEST,
        "TFLite 2.14 cannot load this form",
        _NEWER_API,
        whole_model="TFLite 2.14 cannot load the model",
    ),
    Rule(lambda op: op.code not in PARSED, "the classic delegate lacks this operator", _NEWER_API),
    Rule(
        lambda op: version(op) > _NEWEST.get(op.code, version(op)),
        "the classic delegate lacks this version of the operator",
        _NEWER_API,
    ),
    Rule(_has_other_types, "the classic delegate computes in floating point only", _NEWER_API),
    Rule(
        lambda op: op.code == "CAST" and not any(x.dtype == BOOL for x in _computed(op)),
        "the classic delegate casts only masks",
        "Give the model float32 inputs.",
    ),
)


def _is_parsed(op: Operator) -> bool:
    return not any(rule.breaks(op) for rule in RULES)


def _has_a_batch(op: Operator) -> bool:
    return any(x.shape[:1] > (1,) for x in _computed(op) if not _is_weight(x))


def _is_weight(x: Tensor) -> bool:
    return x.data is not None or bool(x.made_by("DEQUANTIZE"))


def _has_no_shader(op: Operator) -> bool:
    x, y = op.inputs[0], op.output
    match op.code:
        case "MEAN":
            return len(x.shape) != 4 or sorted(op.inputs[1].known().flat) != [1, 2]
        case "CONV_2D" if x.shape[3] != op.inputs[1].shape[3]:
            return True
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED":
            return not _is_weight(op.inputs[1])
        case "CONCATENATION":
            return any(map(_is_weight, op.inputs)) or len(op.inputs) > MOST_JOINED
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            return any(after < before for before, after in zip(x.shape, y.shape))
    return op.code not in ON_OPENGL


_WHOLE = "the OpenGL back end then turns down the whole model"
_OPENCL = "Leave `opengl` out if every phone that you ship to has OpenCL."
OPENGL_RULES = (
    Rule(
        lambda op: _is_parsed(op) and _has_no_shader(op),
        "the OpenGL back end has no shader for it",
        _OPENCL,
        _WHOLE,
    ),
    Rule(
        lambda op: _is_parsed(op) and _has_a_batch(op),
        "the OpenGL back end takes a batch of one",
        _OPENCL,
        _WHOLE,
    ),
)


def goes_wrong_on_opengl(op: Operator) -> bool:
    """It fills every pad with zeros. One thread adds up a mean, and Mesa cuts a long loop short."""
    return op.code == "PADV2" or (op.code == "MEAN" and op.inputs[0].size > 1024 * op.output.size)


def whole_operands(b: Builder, op: Operator) -> None:
    if op.code not in ELEMENTWISE_BINARY or op.output.dtype != FLOAT:
        return
    shape = op.output.shape
    if op.code in ("ADD", "MUL") and op.inputs[0].shape != shape:
        op.inputs.reverse()
    for index, x in enumerate(op.inputs):
        is_row = x.size == shape[-1] and x.shape[-1:] == shape[-1:]
        if x.data is None and not (is_row and index and op.inputs[0].data is None):
            op.inputs[index] = tiled(
                b, x, dict(enumerate(np.floor_divide(shape, x.shape).tolist()))
            )
    for index, x in enumerate(op.inputs):
        if x.data is not None and x.size > 1 and x.shape[-1] != x.size:
            op.inputs[index] = whole = Tensor.of(np.broadcast_to(x.data, shape), FLOAT)
            if op.code not in ("ADD", "MUL"):
                op.inputs[index] = b.binary("ADD", b.binary("MUL", op.inputs[1 - index], 0), whole)


def repeat_channels(b: Builder, op: Operator) -> None:
    if op.code != "DEPTHWISE_CONV_2D" or (count := op.options["depthMultiplier"]) == 1:
        return
    *pixels, channels = op.inputs[0].shape
    column = b.emit_reshape(op.inputs[0], (*pixels[:2], pixels[2] * channels, 1))
    op.inputs[0] = b.emit_reshape(tiled(b, column, {3: count}), (*pixels, channels * count))
    op.options = op.options | {"depthMultiplier": 1}


def look_up_on_the_cpu(b: Builder, op: Operator) -> None:
    """The delegate passes over EMBEDDING_LOOKUP, which every runtime has."""
    if op.code != "GATHER" or (table := op.inputs[0].data) is None:
        return
    axis, picks = op.options["axis"], op.inputs[1]
    rows = np.moveaxis(table, axis, 0)
    flat = Tensor(op.inputs[0].dtype, (len(rows), rows[0].size), rows.reshape(len(rows), -1))
    y = b.emit("EMBEDDING_LOOKUP", picks, flat, shape=(picks.size, flat.shape[1]), dtype=flat.dtype)
    if max(table.shape[:axis], default=1) > 1:
        back = [*range(1, axis + 1), 0, *range(axis + 1, table.ndim)]
        y = b.emit_transpose(b.emit_reshape(y, (picks.size, *rows.shape[1:])), back)
    op.code, op.inputs, op.options = "RESHAPE", [y, b.ints(op.output.shape)], {}
