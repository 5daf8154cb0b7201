"""Forms that the delegate accepts but miscomputes when they are written plainly."""

from typing import Any

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.targets.probes import Probe, positive

Tensors = tuple[dict[str, Any], dict[str, Any]]


def _tensors(constants: dict[str, Any] | None = None, **inputs: Any) -> Tensors:
    return inputs, constants or {}


def _ints(values: Any) -> Array:
    return np.array(values, np.int32)


def _zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


_WORKED_AROUND: dict[str, tuple[str, Tensors]] = {
    "normalized pixels into a sum": (
        "d = Div(x, std) y = ReduceSum(d, axes)",
        _tensors({"std": positive(3), "axes": [-1]}, x=(1, 4, 5, 3)),
    ),
    "log into product": (
        "l = Log(x) t = Tanh(l) m = Mul(t, l) y = MatMul(m, w)",
        _tensors({"w": (5, 4)}, x=positive(2, 5)),
    ),
    "quotient into sum": (
        "d = Div(x, z) y = ReduceSum(d, axes)",
        _tensors({"axes": [-1]}, x=(3, 6), z=positive(3, 6)),
    ),
    "inverse root into batched product": (
        "s = Sqrt(x) r = Reciprocal(s) y = MatMul(r, z)",
        _tensors(x=positive(2, 3, 5), z=(2, 5, 3)),
    ),
    "remainder into mean": (
        "r = Mod<fmod=1>(x, z) y = ReduceMean(r, axes)",
        _tensors({"axes": [1]}, x=positive(2, 7), z=positive(2, 7)),
    ),
    "arg max of negatives": ("y = ArgMax<axis=-1>(x)", _tensors(x=-positive(3, 5))),
    "top k in the last group": (
        "y, y1 = TopK(x, k)",
        _tensors({"k": [2]}, x=[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]),
    ),
    "constant of a larger batch": ("y = Add(x, c)", _tensors({"c": (2, 1, 4, 1)}, x=(3, 1, 5))),
    "integer constant that comes first": (
        "y = Sub(c, x) y1 = Less(c, x) y2 = Div(c, x) y3 = Mod(c, x)",
        _tensors({"c": _ints([9, 2, 30])}, x=_ints([[1, 2, 3], [4, 5, 6]])),
    ),
    "power of a constant": ("y = Pow(c, x)", _tensors({"c": 3.0}, x=(2, 5))),
    "integer that float32 cannot hold": (
        "y = Add(x, c) y1 = Equal(c, x)",
        _tensors({"c": _ints(2**24 + 1)}, x=_ints([-4, 2**24, 2**24 + 1])),
    ),
    "zero pad into max pool": (
        "c = Conv(x, w) p = Pad(c, pads) y = MaxPool<kernel_shape=[2,2]>(p)",
        _tensors({"w": -positive(2, 2, 1, 1), "pads": [0, 0, 1, 1] * 2}, x=positive(1, 2, 3, 3)),
    ),
    "zero pad into padded max pool": (
        "c = Conv(x, w) p = Pad(c, pads) y = MaxPool<kernel_shape=[3,3], pads=[2,0,0,2]>(p)",
        _tensors({"w": -positive(2, 2, 1, 1), "pads": [0, 0, 1, 1] * 2}, x=positive(1, 2, 3, 3)),
    ),
    "filled pad into padded conv": (
        "c = Conv(x, w) p = Pad(c, pads, fill) y = Conv<pads=[1,0,0,2]>(p, w)",
        _tensors({"w": (2, 2, 2, 2), "pads": [0, 0, 1, 1] * 2, "fill": 3.0}, x=(1, 2, 4, 5)),
    ),
    "pad into average pool": (
        "y = AveragePool<kernel_shape=[3,3], pads=[2,0,0,1], count_include_pad=1>(x)",
        _tensors(x=(1, 2, 4, 5)),
    ),
    "filled pad into conv": (
        "c = Conv(x, w) p = Pad(c, pads, fill) y = Conv(p, w)",
        _tensors({"w": (2, 2, 2, 2), "pads": [0, 0, 1, 1] * 2, "fill": 3.0}, x=(1, 2, 4, 5)),
    ),
    "filled pad into product": (
        "p = Pad(x, pads, fill) y = MatMul(p, w)",
        _tensors({"w": (4, 3), "pads": [0, 0, 1, 0, 0, 0, 0, 0], "fill": 3.0}, x=(1, 2, 3, 4)),
    ),
    "sum into extremes": (
        "a = Add(z, x) y = ReduceMax(a, axes) b = Add(x, z) y1 = ReduceMin(b, axes)",
        _tensors({"axes": [3]}, x=positive(1, 2, 3, 4), z=-3 * positive(1, 2, 3, 4)),
    ),
    "output that is read": (
        "y = MatMul(x, w) y1 = Add(y, c)",
        _tensors({"w": (4, 8), "c": (8,)}, x=(1, 1, 2, 4)),
    ),
    "input that is an output": ("y = Identity(x) y1 = Relu(x)", _tensors(x=(1, 2, 3, 4))),
    "whole powers of negatives": (
        "y = Pow(x, five) y1 = Pow(x, minus_one) y2 = Pow(x, e)",
        _tensors({"five": 5.0, "minus_one": -1.0}, x=-positive(4), e=[0.0, 2.0, 3.0, -3.0]),
    ),
    "softmax that starts with infinities": (
        "s = Add(x, mask) y = Softmax(s)",
        _tensors(x=(2, 7), mask=[-np.inf] * 5 + [0.0] * 2),
    ),
    "one tensor on both sides": ("y = MatMul(x, x) y1 = Sub(x, x)", _tensors(x=(1, 2, 4, 4))),
    "logic with a constant": (
        "a = And(true, x) y = Or(a, false)",
        _tensors({"true": True, "false": False}, x=[True, False]),
    ),
    "one channel widened after a product": (
        "p = MatMul(x, w) y = Mul(p, c) q = MatMul(x, v) y1 = Add(q, c)",
        _tensors({"w": (4, 1), "v": (4, 1), "c": (3,)}, x=(1, 1, 2, 4)),
    ),
    "one channel widened before a product": (
        "m = Mul(x, c) y = MatMul(m, w)",
        _tensors({"c": (2,), "w": (2, 2)}, x=(1, 2, 3, 1)),
    ),
    "pad of channels into a broadcast sum": (
        "p = Pad(x, pads) y = Add(p, z)",
        _tensors({"pads": [0] * 7 + [1]}, x=(1, 2, 3, 4), z=(1,)),
    ),
    "parts joined along another axis": (
        "a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=2>(a, b)",
        _tensors(x=(1, 4, 3, 8)),
    ),
    "halves of the channels swapped": (
        "a, b = Split<axis=3, num_outputs=2>(x) y = Concat<axis=3>(b, a)",
        _tensors(x=(1, 2, 3, 8)),
    ),
    "parts of a split combined": (
        "a, b, c = Split<axis=1, num_outputs=3>(x) s = Sigmoid(a) y = Mul(s, b) "
        "y1 = Softmax(b) y2 = Softmax(c)",
        _tensors(x=(1, 6, 3, 4)),
    ),
    "zeros joined into max pool": (
        "c = Conv(x, w) p = Concat<axis=2>(c, zeros) y = MaxPool<kernel_shape=[2,2]>(p)",
        _tensors({"w": -positive(2, 2, 1, 1), "zeros": _zeros(1, 2, 1, 3)}, x=positive(1, 2, 3, 3)),
    ),
    "zero channels joined into a broadcast sum": (
        "p = Concat<axis=3>(x, zeros) y = Add(p, z)",
        _tensors({"zeros": _zeros(1, 2, 3, 1)}, x=(1, 2, 3, 4), z=(1,)),
    ),
    "factors into a convolution in groups": (
        "u = Transpose<perm=[0,3,1,2]>(x) t = Tanh(u) m = Mul(t, c) y = Conv<group=2>(m, w) "
        "n = Mul(t, k) y1 = Conv<group=2, pads=[2,0,0,1]>(n, w)",
        _tensors({"c": (8, 1, 1), "k": (8, 1, 1), "w": (8, 4, 3, 3)}, x=(1, 5, 6, 8)),
    ),
    "quotient of one row into a product": (
        "r = Reciprocal(x) y = MatMul(r, w) y1 = Softmax(r)",
        _tensors({"w": (5, 3)}, x=positive(1, 5)),
    ),
    "strided slice of a mask": (
        "m = Greater(x, z) s = Slice(m, start, end, axes, steps) y = Cast<to=1>(s)",
        _tensors({"start": [0], "end": [6], "axes": [1], "steps": [2]}, x=(2, 6), z=(2, 6)),
    ),
    "run time kernel on a constant": (
        "y = Conv(c, w)",
        _tensors({"c": (1, 6, 2, 3)}, w=(2, 6, 1, 1)),
    ),
    "infinite pad beside a slice into a product": (
        "p = MaxPool<kernel_shape=[3], strides=[2], pads=[0,2], dilations=[2]>(x) y = MatMul(p, z)",
        _tensors(x=(1, 8, 6), z=(2,)),
    ),
    "run time bias": ("y = Conv(x, w, b)", _tensors({"w": (3, 2, 1, 1)}, x=(1, 2, 3, 3), b=(3,))),
    "run time groups": ("y = Conv<group=2>(x, w)", _tensors(x=(1, 8, 4, 4), w=(8, 4, 3, 3))),
}
_NEVER_WRITTEN: dict[str, tuple[str, Tensors]] = {
    "normalized rgb into conv": (
        "s = Sub(x, mean) d = Div(s, std) y = Conv(d, w)",
        _tensors({"mean": (3, 1, 1), "std": positive(3, 1, 1), "w": (4, 3, 1, 1)}, x=(1, 3, 4, 5)),
    ),
    "constant of the same low rank": ("y = Mul(x, c)", _tensors({"c": (6, 7)}, x=(6, 7))),
    "integer constant of a lower rank": (
        "y = Add(x, c)",
        _tensors({"c": _ints([1, 2, 3])}, x=_ints([[1, 2, 3], [4, 5, 6]])),
    ),
    "transposed same on an odd size": (
        "t = ConvTranspose<strides=[2,2], pads=[0,0,1,1]>(x, w) y = Relu(t)",
        _tensors({"w": (2, 3, 3, 3)}, x=(1, 2, 5, 5)),
    ),
    "pad of the batch and the width": (
        "y = Pad(x, pads, fill)",
        _tensors({"pads": [1, 0, 1, 0, 0, 0, 2, 0], "fill": 1.5}, x=(2, 3, 3, 2)),
    ),
    "pad of a batch of one": (
        "y = Pad(x, pads, fill) y1 = Pad(x, batch)",
        _tensors(
            {"pads": [1, 0, 1, 0, 2, 0, 0, 1], "batch": [0, 0, 0, 0, 1, 0, 0, 0], "fill": -2.0},
            x=(1, 2, 4, 3),
        ),
    ),
    "pad at rank 3": ("y = Pad(x, pads)", _tensors({"pads": [0, 1, 0, 0, 0, 2]}, x=(2, 3, 4))),
    "reversed exclusive sum": (
        "y = CumSum<exclusive=1, reverse=1>(x, axis)",
        _tensors({"axis": -1}, x=(3, 5)),
    ),
    "product with run time weights": (
        "y = Gemm(x, w, b)",
        _tensors({"b": (3,)}, x=(2, 4), w=(4, 3)),
    ),
    "padded integers": ("y = Pad(x, pads)", _tensors({"pads": [1, 0, 0, 2]}, x=[[1, 2], [3, 4]])),
    "infinite pad": (
        "y = Pad(x, pads, fill)",
        _tensors({"pads": [1, 0, 0, 2], "fill": -np.inf}, x=(2, 3)),
    ),
    "reversed last axis": (
        "y = Slice(x, last, before, last, last)",
        _tensors({"last": [-1], "before": [-9]}, x=(2, 6)),
    ),
    "slopes outside zero to one": (
        "y = LeakyRelu<alpha=1.5>(x) y1 = LeakyRelu<alpha=-0.5>(x)",
        _tensors(x=(2, 6)),
    ),
    "scalar result": ("y = ReduceSum<keepdims=0>(x)", _tensors(x=(2, 3))),
    "depthwise multiplier of one tap": (
        "y = Conv<group=6>(x, w)",
        _tensors({"w": (18, 1, 1, 1)}, x=(1, 6, 3, 3)),
    ),
    "run time depthwise": ("y = Conv<group=6>(x, w)", _tensors(x=(1, 6, 4, 4), w=(6, 1, 3, 3))),
}
"""The lowerings keep clear of these, so they have no workaround to leave out."""
_WITH_INT8_WEIGHTS: dict[str, tuple[str, Tensors]] = {
    "groups of one tap": (
        "y = Conv<group=2>(x, w)",
        _tensors({"w": (64, 32, 1, 1)}, x=(1, 64, 4, 4)),
    ),
    "stride of one tap": (
        "y = Conv<strides=[2,2]>(x, w)",
        _tensors({"w": (64, 32, 1, 1)}, x=(1, 32, 6, 6)),
    ),
}

WORKED_AROUND = (
    *(Probe(name, body, *tensors, kind="trap") for name, (body, tensors) in _WORKED_AROUND.items()),
    *(
        Probe(f"{name} with int8 weights", body, *tensors, "trap", {"weights": "int8"})
        for name, (body, tensors) in _WITH_INT8_WEIGHTS.items()
    ),
)
TRAPS = (
    *WORKED_AROUND,
    *(Probe(name, body, *tensors, kind="trap") for name, (body, tensors) in _NEVER_WRITTEN.items()),
)
