"""Each case overflows in half precision as it is written, and runs on the real delegate."""

import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.decomposition import (
    case,
    codes,
    decomposed,
    each,
    integers,
    uniform,
)
from tests.support.models import run_ort

LOWEST = np.finfo(np.float32).min
LARGE = uniform(-5000, 5000, 2, 3, 16)
PADDING = np.float32([1, 1, 1, 0, 0, 1, 0, 1])
NUMBERS = {"last": [-1], "two": 2.0, "one": 1.0, "tiny": 1e-12, "n": 16.0, "down": -0.5}


def spelled(body, x=LARGE):
    return case(body, x=x, weights=NUMBERS)


def masked(body, fill=LOWEST, mask=PADDING):
    return case(body, x=(2, 4, 8), m=mask, weights={"fill": fill, "one": 1.0})


MASKS = {
    "product": masked("i = Sub(one, m) b = Mul(i, fill) s = Add(x, b) y = Softmax(s)"),
    "subtracted": masked("i = Sub(one, m) b = Mul(i, fill) s = Sub(x, b) y = Softmax(s)", 1e9),
    "given_to_attention": case(
        "i = Sub(one, m) b = Mul(i, fill) y = Attention(x, x, x, b)",
        opset=23,
        x=(1, 2, 8, 4),
        m=np.tile(PADDING, (8, 1)),
        weights={"fill": LOWEST, "one": 1.0},
    ),
    "compared_with_itself": masked(
        "i = Sub(one, m) b = Mul(i, fill) e = Equal(b, fill) s = Where(e, fill, x) y = Softmax(s)"
    ),
}
CASES = {
    **MASKS,
    "infinite_mask_at_the_start": masked(
        "s = Where(m, x, fill) y = Softmax(s)", -np.inf, np.arange(8) > 4
    ),
    "layer_norm": case(
        "y = LayerNormalization<epsilon=1e-12>(x, s)", x=LARGE, weights={"s": (16,)}
    ),
    "layer_norm_of_small_values": case(
        "y = LayerNormalization<epsilon=1e-12>(x, s)",
        x=LARGE * np.float32(1e-6),
        weights={"s": (16,)},
    ),
    "instance_norm": case("y = InstanceNormalization(x, s, s)", x=LARGE, weights={"s": (3,)}),
    "rms_norm_in_pieces": spelled(
        "q = Pow(x, two) v = ReduceMean(q, last) e = Add(v, tiny) r = Sqrt(e) y = Div(x, r)"
    ),
    "variance_as_a_sum": spelled(
        "q = Mul(x, x) s = ReduceSum(q, last) v = Div(s, n) e = Add(tiny, v) r = Pow(e, down)"
        " y = Mul(x, r)"
    ),
    "length": spelled("q = Mul(x, x) s = ReduceSum<keepdims=0>(q, last) y = Sqrt(s)"),
    "normalized": spelled("y = LpNormalization(x)"),
    "sum_then_divided": spelled("s = ReduceSum(x, last) y = Div(s, n)", np.abs(LARGE) + 5000),
    "weighted_mean": spelled(
        "q = Add(x, x) s = ReduceSum(q, last) t = ReduceSum(x, last) y = Div(s, t)",
        np.abs(LARGE) + 5000,
    ),
    "softplus": spelled("y = Softplus(x)"),
    "dynamic_quantization": case(
        "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) f = Cast<to=1>(i)"
        " k = Mul(s, ws) y = Mul(f, k)",
        x=uniform(0, 0.5, 3, 256),
        weights={"w": integers(0, 64, 256, 5, dtype=np.int8), "ws": uniform(0.001, 0.002, 5)},
    ),
}


@pytest.fixture
def in_half(tmp_path, gpu_runner):
    def run(build):
        model, feeds = build()
        results, placement = Converted(model, feeds, tmp_path, precision="fp16").run(gpu_runner)
        assert placement.fallback_nodes == 0
        return results["y"], run_ort(model, feeds)["y"]

    return run


@each(CASES)
def test_results_stay_close(build, in_half):
    actual, expected = in_half(build)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


def test_integer_products_stay_exact(in_half):
    operands = {"a": codes(np.uint8, 3, 2048), "b": codes(np.uint8, 2048, 5)}
    np.testing.assert_array_equal(*in_half(case("y = MatMulInteger(a, b)", **operands)))


@each(MASKS)
def test_a_changed_mask_is_reported(build, tmp_path):
    notes = Converted(*build(), tmp_path, precision="fp16").artifact.notes
    assert any("masked in full" in note.remedy for note in notes)
    assert not Converted(*build(), tmp_path).artifact.notes


def test_a_huge_constant_that_is_no_mask_is_left_alone(tmp_path):
    build = masked("c = Greater(m, one) s = Where(c, x, fill) y = ReduceMax(s)")
    graph = decomposed(*build(), tmp_path, half=True)
    assert not graph.notes
    assert any(value.data is not None and (value.data == LOWEST).all() for value in graph.uses)
