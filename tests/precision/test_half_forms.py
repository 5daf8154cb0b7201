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

ROWS = np.float32([[1], [0]]) * uniform(1, 2, 2, 16)
WIDE = uniform(-40, 40, 2, 3, 16)
HEAT = np.float32(np.arange(96 * 96) == [[9003], [4223], [8259]])
RATES = np.float32(1e4 ** -np.linspace(0, 1, 8))
LATE = [[0, 255, 3001, -70001, 131071]]
CASES |= {
    "logarithm_of_a_floor": spelled("c = Clip(x, tiny) y = Log(c)", ROWS),
    "logarithm_with_epsilon": spelled("c = Add(tiny, x) y = Log(c)", ROWS),
    "divisor_with_a_floor": spelled("s = ReduceL2(x, last) c = Max(s, tiny) y = Div(x, c)", ROWS),
    "divisor_with_epsilon": spelled("s = ReduceMin(x, last) c = Add(s, tiny) y = Div(x, c)", -ROWS),
    "root_of_a_floor": spelled("c = Clip(x, tiny) r = Sqrt(c) y = Div(x, r)", ROWS),
    "softplus": spelled("e = Exp(x) a = Add(two, e) y = Log(a)", WIDE),
    "log_add_exp": spelled("e = Exp(x) m = Neg(x) f = Exp(m) a = Add(e, f) y = Log(a)", WIDE),
    "log_sum_exp": spelled("e = Exp(x) s = ReduceSum<keepdims=0>(e, last) y = Log(s)", WIDE),
    "softmax": spelled("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", WIDE),
    "sigmoid": spelled("e = Exp(x) s = Add(e, one) y = Div(e, s)", WIDE),
    **{
        f"column_by_{name}": case(
            f"i = ArgMax<axis=1>(x) f = Cast<to=1>(i) {body}", x=HEAT, weights={"w": 96.0}
        )
        for name, body in {
            "floor": "q = Div(f, w) r = Floor(q) m = Mul(r, w) y = Sub(f, m)",
            "remainder": "y = Mod<fmod=1>(f, w)",
        }.items()
    },
    "distances_between_late_positions": case(
        "f = Cast<to=1>(p) t = Transpose(f) y = Sub(f, t)", p=[[9001, 9002, 9005]]
    ),
    "late_angles": case(
        "f = Cast<to=1>(p) a = Mul(f, r) y = Sin(a)", p=LATE, weights={"r": RATES[:, None]}
    ),
    "late_angles_as_an_outer_product": case(
        "f = Cast<to=1>(p) a = MatMul(r, f) t = Transpose(a) c = Concat<axis=1>(t, t) y = Cos(c)",
        p=LATE,
        weights={"r": RATES[:, None]},
    ),
}
STREAM = "a = MatMul(x, w) b = Add(a, x) c = Relu(b)"
PAST_THE_RANGE = {
    name: case(
        body,
        x=uniform(200, 600, 4, 8),
        weights={"w": uniform(-90, 200, 8, 8), "g": (8,), **NUMBERS},
    )
    for name, body in {
        "ratio_of_areas": "a = Mul(x, x) m = ReduceMax(a, last) s = Add(a, m) y = Div(a, s)",
        "layer_norm": f"{STREAM} y = LayerNormalization(c, g)",
        "spelled_norm": f"{STREAM} s = Pow(c, two) m = ReduceMean(s, last) e = Add(m, tiny)"
        " r = Sqrt(e) y = Div(c, r)",
        "logarithm": f"{STREAM} y = Log(c)",
        "root": f"{STREAM} y = Sqrt(c)",
    }.items()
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


@pytest.mark.parametrize("name", ["divisor_with_a_floor", "late_angles"])
def test_a_form_that_can_change_a_value_is_reported(name, tmp_path):
    assert Converted(*CASES[name](), tmp_path, precision="fp16").artifact.notes
    assert not Converted(*CASES[name](), tmp_path).artifact.notes


@each(PAST_THE_RANGE)
def test_what_the_samples_drive_past_the_range_is_held_smaller(build, gpu_runner, tmp_path):
    converted = Converted(*build(), tmp_path, precision="fp16", sampled=True).check(gpu_runner)
    assert any("times smaller" in note.reason for note in converted.artifact.notes)


def test_an_output_past_the_range_is_named_and_not_rescaled(tmp_path):
    build = case("[area] y = Mul(x, x)", x=uniform(200, 600, 4, 8))
    (note,) = Converted(*build(), tmp_path, precision="fp16", sampled=True).artifact.notes
    assert (note.node, "ends at 65504" in note.reason) == ("area", True)
