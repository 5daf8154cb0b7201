import numpy as np
import pytest

from edgeproof.graph.export import to_onnx
from tests.support.models import assert_same, prepared, run_ort, tiny_model

NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0}
NUMBERS |= {"root2": 1.4142135, "cubic": 0.044715, "outer": 0.7978846, "tiny": 1e-5, "last": [-1]}
ERF = "s = Div(x, root2) e = Erf(s) g = Add(e, one) "
CENTERED = "m = ReduceMean(x, last) d = Sub(x, m) "
NORM = {"s": (4,), "b": (4,), "m": (4,), "v": [0.5, 1.0, 2.0, 3.0]}
ONE_ROW_MASKED = np.float32([[0, -np.inf, 0], [-np.inf] * 3, [0, 0, 0]])
GUARDED = (
    "p = MatMul(x, w) s = Add(p, mask) a = Softmax(s) n = IsNaN(a) y = Where(n, zero, a)",
    "MatMul Add Softmax",
)

CASES = {  # name: (body, the operators left, weights)
    "gelu": (ERF + "p = Mul(x, g) y = Mul(p, half)", "Gelu", {}),
    "gelu_halved_first": (ERF + "h = Mul(half, x) y = Mul(g, h)", "Gelu", {}),
    "gelu_halved_gate": (ERF + "h = Mul(g, half) y = Mul(x, h)", "Gelu", {}),
    "nearly_gelu": (
        ERF.replace("root2", "two") + "y = Mul(x, g)",
        "Div Erf Add Mul",
        {},
    ),
    "tanh_gelu": (
        "c = Pow(x, three) k = Mul(c, cubic) a = Add(x, k) s = Mul(a, outer) t = Tanh(s)"
        " g = Add(one, t) h = Mul(x, half) y = Mul(h, g)",
        "Gelu",
        {},
    ),
    "hard_swish": (
        "a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)",
        "HardSwish",
        {},
    ),
    "steeper_hard_swish": ("g = HardSigmoid(x) y = Mul(x, g)", "HardSigmoid Mul", {}),
    "layer_norm": (
        CENTERED + "q = Pow(d, two) v = ReduceMean(q, last) e = Add(v, tiny) r = Sqrt(e)"
        " n = Div(d, r) t = Mul(n, s) y = Add(t, b)",
        "LayerNormalization",
        {"s": (5,), "b": (5,)},
    ),
    "layer_norm_centered_twice": (
        CENTERED + "again = Sub(x, m) q = Mul(again, again) v = ReduceMean(q, last)"
        " e = Add(tiny, v) r = Sqrt(e) i = Reciprocal(r) y = Mul(i, d)",
        "LayerNormalization",
        {},
    ),
    "prelu": ("c = Less(x, zero) n = Mul(x, s) y = Where(c, n, x)", "PRelu", {"s": (4, 1, 1)}),
    "shifted_prelu": (
        "c = Greater(x, one) n = Mul(x, half) y = Where(c, x, n)",
        "Greater Mul Where",
        {},
    ),
    "softmax_guard": (*GUARDED, {"w": (5, 3), "mask": ONE_ROW_MASKED[[0, 0, 2]]}),
    "needed_softmax_guard": (
        GUARDED[0],
        GUARDED[1] + " Mul",
        {"w": (5, 3), "mask": ONE_ROW_MASKED},
    ),
    "conv_norm": (
        "c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) y = Div(n, two)",
        "Conv",
        {"w": (4, 4, 1, 1), **NORM},
    ),
    "grouped_transposed_norm": (
        "c = ConvTranspose<group=2>(x, w, b) y = BatchNormalization(c, s, b, m, v)",
        "ConvTranspose",
        {"w": (4, 2, 2, 2), **NORM},
    ),
    "gemm_norm": (
        "f = Flatten(x) g = Gemm<beta=0.5, transB=1>(f, w, b)"
        " y = BatchNormalization(g, s, b, m, v)",
        "Flatten Gemm",
        {"w": (4, 60), **NORM},
    ),
    "shared_conv": (
        "c = Conv(x, w) t = Mul(c, two) y = Add(t, c)",
        "Conv Mul Add",
        {"w": (4, 4, 1, 1)},
    ),
    "factor_along_the_width": (
        "c = Conv(x, w) y = Mul(c, s)",
        "Conv Mul",
        {"w": (5, 4, 1, 1), "s": (5,)},
    ),
    "factor_too_small_for_half": (
        "c = Conv(x, w) y = Mul(c, tiny)",
        "Conv Mul",
        {"w": (4, 4, 1, 1)},
    ),
    "factor_before_rounding": (
        "c = Conv(x, w) d = Div(c, three) y = Round(d)",
        "Conv Div Round",
        {"w": (4, 4, 1, 1)},
    ),
    "attention_scale": (
        "p = MatMul(x, w) q = Add(p, b) t = Transpose<perm=[0,2,1,3]>(q) r = Relu(x)"
        " k = Transpose<perm=[0,2,3,1]>(r) s = MatMul(t, k) y = Div(s, three)",
        "MatMul Add Transpose Relu Transpose MatMul",
        {"w": (5, 5), "b": (5,)},
    ),
    "nothing": (
        "a = Mul(x, one) p = Pad(a, none) c = Cast<to=1>(p) y = Abs(c)",
        "Abs",
        {"none": [0] * 8},
    ),
    "nearly_nothing": ("y = Add(x, speck)", "Add", {"speck": 1e-9}),
    "slices": (
        "a = Slice(x, last, far, last, back) y = Slice(a, second, end, last, step)",
        "Slice",
        {"far": [-99], "back": [-1], "second": [1], "end": [99], "step": [2]},
    ),
    "one_index": ("y = Gather<axis=1>(x, i)", "Slice Squeeze", {"i": -1}),
    "uneven_indices": ("y = Gather<axis=1>(x, i)", "Gather", {"i": [0, 1, 3]}),
    "needless_expand": (
        "m = ReduceMax(x, last) e = Expand(m, shape) y = Sub(x, e)",
        "ReduceMax Sub",
        {"shape": [2, 4, 3, 5]},
    ),
}


@pytest.mark.parametrize(("body", "left", "weights"), CASES.values(), ids=CASES)
def test_simplifying_keeps_values(body, left, weights, tmp_path):
    model, feeds = tiny_model(body, weights=NUMBERS | weights, x=(2, 4, 3, 5))
    graph, _ = prepared(model, feeds, tmp_path)
    assert sorted(node.op for node in graph.nodes) == sorted(left.split())
    assert_same(run_ort(to_onnx(graph, 21), feeds), run_ort(model, feeds))
