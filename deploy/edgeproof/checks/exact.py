"""Exact stand-ins for ONNX Runtime's integer products.

Its kernels saturate on some processors and refuse per-row zero points. These forms use floats
that are wide enough to hold every sum, and only operators that any opset from 10 has.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeproof.sources.onnx.wiring import bodies_of

FLOAT, DOUBLE, INT32 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32


_FUSED = {
    "QGemm": (3, 5, 2),
    "MatMulIntegerToFloat": (1, 5, 4),
    "DynamicQuantizeMatMul": (1, 3, None),
    "QAttention": (1, 7, 6),
}
"""ONNX Runtime's own products: which inputs are the weights, their zero point, and the data's."""


def make_exact(model: onnx.ModelProto) -> set[str]:
    """Replace the integer products in place, and say which operators they were."""
    replaced = set()
    signed = {t.name for t in model.graph.initializer if t.data_type == TensorProto.INT8}
    for scope in _scopes(model):
        for position, node in reversed(list(enumerate(scope.node))):
            writer = _Writer(node)
            if node.op_type in _FORMS and node.domain in ("", "ai.onnx"):
                _FORMS[node.op_type](writer, *node.input)
                writer.nodes[-1].output[0] = node.output[0]
            elif node.op_type in _FUSED and node.domain == "com.microsoft":
                _with_unsigned_weights(writer, signed, *_FUSED[node.op_type])
            if writer.nodes:
                replaced.add(node.op_type)
                del scope.node[position]
                for new in reversed(writer.nodes):
                    scope.node.insert(position, new)
    return replaced


def nodes_of(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, with those in bodies and local functions."""
    return (node for scope in _scopes(model) for node in scope.node)


def _scopes(model: onnx.ModelProto) -> list[onnx.GraphProto | onnx.FunctionProto]:
    scopes: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for scope in scopes:
        scopes.extend(body for node in scope.node for body in bodies_of(node))
    return scopes


class _Writer:
    def __init__(self, original: onnx.NodeProto) -> None:
        self.original = original
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.original.output[0]}/exact/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def _with_unsigned_weights(
    w: _Writer, signed: set[str], weights: int, zero: int, data_zero: int | None
) -> None:
    """Only the kernel for uint8 by int8 saturates, so shift the weights and their zero point."""
    inputs = dict(enumerate(w.original.input))
    if inputs[weights] not in signed or (data_zero and inputs.get(data_zero) in signed):
        return
    for position in (weights, zero):
        wide = w("Cast", inputs.get(position) or w.constant(0), to=INT32)
        inputs[position] = w(
            "Cast", w("Add", wide, w.constant(128, np.int32)), to=TensorProto.UINT8
        )
    node = onnx.NodeProto()
    node.CopyFrom(w.original)
    node.input[:] = [inputs.get(position, "") for position in range(max(inputs) + 1)]
    w.nodes.append(node)


def _column(w: _Writer, values: str) -> str:
    """A scalar or one number for each row, shaped to broadcast over a matrix."""
    batch = w("Slice", w("Shape", values), w.constant([0]), w.constant([-2]))
    return w("Reshape", values, w("Concat", batch, w.constant([-1, 1]), axis=0))


def _centred(w: _Writer, x: str, zero: str, to: int) -> str:
    x = w("Cast", x, to=to)
    return w("Reshape", w("Sub", x, w("Cast", zero, to=to)), w("Shape", x)) if zero else x


def _matmul_integer(w: _Writer, a: str, b: str, a_zero: str = "", b_zero: str = "") -> str:
    a = _centred(w, a, a_zero and _column(w, a_zero), DOUBLE)
    return w("Cast", w("MatMul", a, _centred(w, b, b_zero, DOUBLE)), to=INT32)


def _conv_integer(w: _Writer, x: str, weights: str, x_zero: str = "", w_zero: str = "") -> str:
    """Conv has no double kernel, so each operand is cut into two base-16 digits."""

    def digits(value: str) -> list[tuple[str, int]]:
        base = w.constant(16, np.float32)
        high = w("Floor", w("Div", value, base))
        return [(high, 16), (w("Sub", value, w("Mul", high, base)), 1)]

    # Reversing the axes puts the filters last, where their zero points broadcast.
    weights = w("Transpose", _centred(w, w("Transpose", weights), w_zero, FLOAT))
    total = w.constant(0, np.int32)
    pairs = itertools.product(digits(_centred(w, x, x_zero, FLOAT)), digits(weights))
    for (x_digit, x_place), (w_digit, w_place) in pairs:
        part = w("Conv", x_digit, w_digit)
        w.nodes[-1].attribute.extend(w.original.attribute)
        part = w("Mul", w("Cast", part, to=INT32), w.constant(x_place * w_place, np.int32))
        total = w("Add", total, part)
    return total


def _rescaled(w: _Writer, total: str, first: str, second: str, result: str) -> str:
    total, first, second, result = (w("Cast", v, to=FLOAT) for v in (total, first, second, result))
    return w("Mul", total, w("Div", w("Mul", first, second), result))


def _rounded(w: _Writer, value: str, zero: str) -> str:
    return w("QuantizeLinear", value, w.constant(1, np.float32), w("Reshape", zero, w.constant([])))


def _qlinear_matmul(w: _Writer, *inputs: str) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    total = _matmul_integer(w, a, b, a_zero, b_zero)
    value = _rescaled(w, total, _column(w, a_scale), b_scale, y_scale)
    return _rounded(w, w("Reshape", value, w("Shape", total)), y_zero)


def _qlinear_conv(w: _Writer, *inputs: str) -> str:
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias = (*inputs, "")[:9]
    total = w("Transpose", _conv_integer(w, x, weights, x_zero, w_zero))  # [..., filters, batch]
    if bias:
        total = w("Add", total, _column(w, bias))
    value = _rescaled(w, total, x_scale, _column(w, w_scale), y_scale)
    return _rounded(w, w("Transpose", value), y_zero)


_FORMS: dict[str, Callable[..., str]] = {
    "MatMulInteger": _matmul_integer,
    "ConvInteger": _conv_integer,
    "QLinearMatMul": _qlinear_matmul,
    "QLinearConv": _qlinear_conv,
}
