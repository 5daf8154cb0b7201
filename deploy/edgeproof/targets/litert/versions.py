"""Operator versions, by which an old runtime refuses a form that it would miscompute.

The facts are those of LiteRT's tflite/converter/tools/versioning. Runtimes are numbered as
TensorFlow Lite was, which LiteRT carries on inside: its 1.0 is 2.17, and its 1.4 is 2.20.
"""

from collections.abc import Iterable

import numpy as np

from edgeproof.targets.litert.program import Operator, Tensor

Release = tuple[int, ...]

# Operator: (the runtime that brought each version, the version that each type of data needs).
# Whatever is not here has version 1 alone, which is no newer than `_OLDEST`.
_NARROW = {"int8": 2, "int16": 3}
_TABLE: dict[str, tuple[str, dict[str, int]]] = {
    "ABS": ("1.13 2.4 2.5 2.6 2.12", {**_NARROW, "uint8": 2, "int32": 5}),
    "ADD": ("1.5 1.14 2.4 2.6 2.13 2.23", {**_NARROW, "int64": 4, "float16": 6}),
    "ARG_MAX": ("1.9 1.14 2.9", {"int8": 2, "bool": 3}),
    "ATAN2": ("2.10", {}),
    "AVERAGE_POOL_2D": ("1.5 1.14 2.3", _NARROW),
    "BATCH_MATMUL": ("2.3 2.3 2.4", _NARROW),
    "BITCAST": ("2.13", {}),
    "BITWISE_XOR": ("2.13", {}),
    "BROADCAST_ARGS": ("2.6", {}),
    "BROADCAST_TO": ("2.5 2.5 2.5", {"int8": 3, "int16": 3}),
    "CAST": (
        "1.5 2.7 2.8 2.9 2.12",
        {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5},
    ),
    "CONCATENATION": ("1.5 1.14 2.3 2.14 2.21 2.23", {**_NARROW, "uint32": 4, "float16": 6}),
    "CONV_2D": ("1.5 1.14 1.14 2.3 2.4 2.9 2.11", {"int8": 3, "int16": 4}),
    "CUMSUM": ("2.4", {}),
    "DEPTHWISE_CONV_2D": ("1.5 1.12 1.14 2.2 2.3 2.3 2.11", {"int8": 3, "int16": 5}),
    "DEPTH_TO_SPACE": ("2.1 2.5", {"int8": 2}),
    "DEQUANTIZE": ("1.13 1.14 1.15 2.2 2.7 2.18", {**_NARROW, "float16": 3, "int4": 6}),
    "DIV": ("1.6 2.3", {}),
    "DYNAMIC_UPDATE_SLICE": ("2.9 2.17 2.19 2.20", {"float16": 3, "int16": 4}),
    "EMBEDDING_LOOKUP": ("1.13 1.14 1.14 2.18", {"int4": 4}),
    "EQUAL": ("1.14 1.14 2.3 2.13 2.21", {"int8": 2, "int16": 5}),
    "EXP": ("1.7 2.12", {"int8": 2, "int16": 2}),
    "FLOOR_DIV": ("1.14 1.14 2.13", {"float32": 2, "int8": 3, "int16": 3}),
    "FLOOR_MOD": ("1.13 2.13", {"int8": 2, "int16": 2}),
    "FULLY_CONNECTED": (
        "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18",
        {"int8": 4, "int16": 7},
    ),
    "GATHER": ("1.6 1.14 1.15 2.4 2.5 2.13 2.15", {"int8": 2, "bool": 3, "int16": 4, "int4": 7}),
    "GELU": ("2.9 2.9", {"int8": 2, "uint8": 2}),
    "GREATER": ("1.14 1.14", {"int8": 2}),
    "GREATER_EQUAL": ("1.14 1.14 2.13", _NARROW),
    "HARD_SWISH": ("1.15", {}),
    "IF": ("1.15", {}),
    "LEAKY_RELU": ("1.13 2.3", {"int16": 2}),
    "LESS": ("1.14 1.14 2.13", _NARROW),
    "LESS_EQUAL": ("1.14 1.14", {"int8": 2}),
    "LOG": ("1.14 2.15", {"int8": 2, "int16": 2}),
    "LOGISTIC": ("1.14 1.14 2.3", _NARROW),
    "MAXIMUM": ("1.14 1.14 2.3 2.3", {"int8": 2, "int16": 4}),
    "MAX_POOL_2D": ("1.5 1.14 2.3", _NARROW),
    "MEAN": ("1.6 1.14 2.4", _NARROW),
    "MINIMUM": ("1.14 1.14 2.3 2.3", {"int8": 2, "int16": 4}),
    "MIRROR_PAD": ("1.13 2.3 2.12", _NARROW),
    "MUL": (
        "1.5 1.14 1.15 2.3 2.6 2.11 2.13 2.23",
        {"int8": 2, "int16": 4, "int64": 5, "uint32": 7, "float16": 8},
    ),
    "NON_MAX_SUPPRESSION_V4": ("2.1", {}),
    "NOT_EQUAL": ("1.14 1.14 2.3 2.21", {"int8": 2, "int16": 4}),
    "PAD": ("1.5 1.14 2.4 2.6 2.20", {**_NARROW, "bool": 5}),
    "PADV2": ("1.9 1.14 2.4 2.6 2.20", {**_NARROW, "bool": 5}),
    "QUANTIZE": ("1.14 1.15", {"int16": 2}),
    "RANGE": ("1.13 2.14", {"int64": 2}),
    "REDUCE_ALL": ("2.6", {}),
    "REDUCE_MAX": ("1.11 1.14 2.5", _NARROW),
    "REDUCE_MIN": ("1.11 1.14 2.5", _NARROW),
    "REDUCE_PROD": ("1.11 2.6", {"int8": 2, "int16": 2}),
    "RELU": ("1.5 2.1 2.5", {**_NARROW, "uint8": 2}),
    "RELU6": ("1.5 1.14 2.5", _NARROW),
    "RELU_0_TO_1": ("2.10", {}),
    "RESIZE_BILINEAR": ("1.7 1.14 2.2 2.5", {"int8": 2, "int16": 4}),
    "RESIZE_NEAREST_NEIGHBOR": ("1.13 1.14 2.3 2.4", {"int8": 2, "int16": 4}),
    "REVERSE_V2": ("1.14 2.2 2.5", {"bool": 2, "int8": 3}),
    "RIGHT_SHIFT": ("2.13", {}),
    "RSQRT": ("1.10 2.5 2.15", _NARROW),
    "SCATTER_ND": ("2.1", {}),
    "SELECT_V2": ("2.2", {}),
    "SIGN": ("2.11 2.12", {"int32": 2}),
    "SLICE": (
        "1.14 1.14 1.14 2.4 2.5 2.14 2.21 2.23",
        {"int8": 2, "int16": 4, "uint32": 6, "float16": 8},
    ),
    "SOFTMAX": ("1.5 1.14 2.3", _NARROW),
    "SPACE_TO_DEPTH": ("1.5 1.14", {"int8": 2}),
    "SQRT": ("1.10 2.21", {"int8": 2, "int16": 2}),
    "SQUARED_DIFFERENCE": ("1.13 2.5", {"int8": 2}),
    "STABLEHLO_COMPOSITE": ("2.17", {}),
    "STRIDED_SLICE": ("1.6 1.14 2.1 2.2 2.5 2.6 2.14", {"int8": 2, "bool": 3, "uint32": 7}),
    "SUB": ("1.6 1.14 2.3 2.4 2.4", {"int8": 2, "int64": 4, "int16": 5}),
    "SUM": ("1.10 1.15", {"int8": 2}),
    "TANH": ("1.14 1.14 2.3", _NARROW),
    "TILE": ("1.10 2.2 2.8", {"int8": 3}),
    "TOPK_V2": ("1.7 1.14 2.13", _NARROW),
    "TRANSPOSE": (
        "1.6 1.14 1.15 2.3 2.4 2.12 2.14 2.22 2.23",
        {"int8": 2, "bool": 3, "int16": 5, "float16": 9},
    ),
    "TRANSPOSE_CONV": ("1.9 2.2 2.3 2.13", {"int8": 2}),
    "UNSORTED_SEGMENT_MAX": ("2.10", {}),
    "UNSORTED_SEGMENT_MIN": ("2.11", {}),
    "UNSORTED_SEGMENT_PROD": ("2.10", {}),
    "UNSORTED_SEGMENT_SUM": ("2.10", {}),
    "WHERE": ("1.14 2.8", {"float32": 2, "int32": 2}),
    "WHILE": ("1.15", {}),
}
_OLDEST = (1, 14)
_HALF_TABLES = (2, 20)  # No version of GATHER says so: 2.17 fails to load one, and 2.20 runs it.

# Operator: the version for each rank above four.
_HIGH_RANKS = {
    **dict.fromkeys(("PAD", "PADV2", "STRIDED_SLICE"), (4,)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "SUB"), (3,)),
    "DIV": (2,),
    "SLICE": (5,),
    "TRANSPOSE": (4, 6, 8),
}
# Operator: the version for a float input and int8 weights with one scale, or one for each channel;
# and for int4 weights.
_NARROW_WEIGHTS = {
    "CONV_2D": (2, 5, 7),
    "DEPTHWISE_CONV_2D": (4, 6, 7),
    "FULLY_CONNECTED": (3, 12, 10),
}


def version(operator: Operator) -> int:
    code = operator.code
    if code not in _TABLE:
        return 1
    position = 1 if code in ("EMBEDDING_LOOKUP", "TRANSPOSE_CONV") else 0
    data = (operator.inputs[position], *operator.outputs[: code in ("CAST", "QUANTIZE")])
    by_type = (_TABLE[code][1].get(x.dtype.name, 1) for x in data)
    return max(*by_type, _for_rank(operator), _for_weights(operator), _for_form(operator))


def oldest_runtime(operators: Iterable[Operator]) -> Release:
    return max(map(_since, operators), default=_OLDEST)


def _since(operator: Operator) -> Release:
    if operator.code == "GATHER" and operator.inputs[0].dtype == np.float16:
        return _HALF_TABLES
    if operator.code not in _TABLE:
        return _OLDEST
    release = _TABLE[operator.code][0].split()[version(operator) - 1]
    return max(_OLDEST, tuple(map(int, release.split("."))))


def _for_rank(operator: Operator) -> int:
    beyond = max(len(x.shape) for x in operator.inputs) - 4
    return max(_HIGH_RANKS.get(operator.code, ())[: max(beyond, 0)], default=1)


def _for_weights(operator: Operator) -> int:
    if operator.code not in _NARROW_WEIGHTS:
        return 1
    (x, weights), (whole, by_channel, int4) = operator.inputs[:2], _NARROW_WEIGHTS[operator.code]
    is_hybrid = x.dtype.kind == "f" and weights.dtype.name in ("int8", "int4")
    return max(
        int4 if weights.dtype.name == "int4" else 1,
        (by_channel if _has_many_scales(weights) else whole) if is_hybrid else 1,
    )


def _for_form(operator: Operator) -> int:
    inputs, options = operator.inputs, operator.options
    match operator.code:
        case "BROADCAST_TO":
            return 2
        case "CONV_2D" if inputs[0].shape[3] != inputs[1].shape[3]:
            return 6
        case "DEPTHWISE_CONV_2D" if any(options.get(f"dilation{a}Factor", 1) > 1 for a in "HW"):
            return 2
        case "DEQUANTIZE" if _has_many_scales(inputs[0]):
            return 5
        case "EMBEDDING_LOOKUP" if _has_many_scales(inputs[1]):
            return 4
        case "FULLY_CONNECTED" if len(inputs) == 2:
            return 6
        case "FULLY_CONNECTED" if options.get("keepNumDims"):
            return 5
        case "GATHER" if options.get("batchDims"):
            return 5
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if options.get("halfPixelCenters"):
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if options.get("alignCorners"):
            return 3
        case "TRANSPOSE_CONV" if options.get("fusedActivationFunction"):
            return 4
        case "TRANSPOSE_CONV" if len(inputs) == 4:
            return 3
    return 1


def _has_many_scales(x: Tensor) -> bool:
    return x.quantization is not None and np.size(x.quantization.scale) > 1
