"""A guard against half precision stays only where nothing shows that it is needless."""

import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.flows import loop
from tests.support.models import run_ort, tiny_model

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(2, 5, 24)))
WEIGHTS = {"gain": (24,), "two": 2.0, "eps": 1e-5, "last": [-1], "middle": [1], "wide": 40.0}
RMS = """s = Pow({0}, two) m = ReduceMean(s, last) e = Add(m, eps) r = Sqrt(e) y = Div({0}, r)"""
LAYER = "y = LayerNormalization(x, gain)"
ACROSS = """a = ReduceMean(x, middle) d = Sub(x, a) s = Mul(d, d) m = ReduceMean(s, middle)
    e = Add(m, eps) r = Sqrt(e) y = Div(d, r)"""
OUTLIER = X + 5000 * (np.arange(24) == 3) * (np.arange(5) == 1)[:, None].astype(np.float32)
NORMS = {  # name: (body, x, whether x is given as a sample, (kept, basis))
    "no_samples": (RMS.format("x"), OUTLIER, False, (True, "bounds")),
    "layer_norm_with_no_samples": (LAYER, OUTLIER, False, (True, "bounds")),
    "bounded": ("t = Tanh(x) " + RMS.format("t"), OUTLIER, False, (False, "bounds")),
    "bounded_and_fused": (
        "t = Tanh(x) w = Mul(t, wide) y = LayerNormalization(w, gain)",
        X,
        False,
        (False, "bounds"),
    ),
    "tame": (RMS.format("x"), X, True, (False, "samples")),
    "large": (RMS.format("x"), X * 1000, True, (False, "samples")),
    "tiny": (RMS.format("x"), X / 500, True, (False, "samples")),
    "wide": (RMS.format("x"), OUTLIER, True, (True, "samples")),
    "length": ("y = ReduceL2(x, last)", X * 100, True, (False, "samples")),
    "fused": (LAYER, OUTLIER, True, (False, "kernel")),
    "fused_across_channels": (ACROSS, OUTLIER.swapaxes(1, 2), True, (False, "kernel")),
    "spare_lanes": (ACROSS, OUTLIER, True, (True, "samples")),
}


def verdicts(converted):
    return [(guard.kept, guard.basis) for guard in converted.artifact.guards]


@pytest.mark.parametrize(("body", "x", "sampled", "verdict"), NORMS.values(), ids=NORMS)
def test_a_norm_is_right_with_the_guard_it_earned(convert, gpu_runner, body, x, sampled, verdict):
    tensors = {"x": np.float32(x), "weights": WEIGHTS}
    converted = convert(body, tensors, precision="fp16", sampled=sampled).check(gpu_runner)
    assert verdicts(converted) == [verdict]
    assert converted.operators["REDUCE_MAX"] == verdict[0]


def test_a_norm_with_no_guard_takes_inputs_within_the_margin_and_zeros(convert, gpu_runner):
    tensors = {"x": X * 30, "weights": WEIGHTS}
    converted = convert(RMS.format("x"), tensors, precision="fp16", sampled=True)
    converted.feeds = {"x": X * 30 * np.float32([4, 0.25, 0, 1, 1])[:, None]}
    assert verdicts(converted.check(gpu_runner)) == [(False, "samples")]


def test_a_norm_bounds_the_next(convert):
    body = "n = LayerNormalization(x, gain) a = Relu(n) y = LayerNormalization(a, gain)"
    converted = convert(body, {"x": X, "weights": WEIGHTS}, precision="fp16")
    assert verdicts(converted) == [(True, "bounds"), (False, "bounds")]


DEPTH = 4098
POSITIVE, W = (np.float32(RNG.uniform(0, 1, shape)) for shape in ((3, DEPTH), (DEPTH, 5)))
SUMS = """a = MatMul(x, w) b = MatMul(x, v) c = Tanh(b) d = Mul(c, slight) y = Add(a, d)"""
DEEP = {"x": POSITIVE, "weights": {"w": W, "v": W[::-1].copy(), "slight": 0.01}}


def test_only_the_product_whose_error_shows_is_split(convert, gpu_runner):
    converted = convert(SUMS, DEEP, precision="fp16", sampled=True).check(gpu_runner)
    assert [(g.node, g.kept) for g in converted.artifact.guards] == [("a", True), ("b", False)]


def test_a_label_does_not_hide_the_error_of_its_scores(convert):
    body = "a = MatMul(x, w) y = ArgMax<axis=1>(a)"
    assert verdicts(convert(body, DEEP, precision="fp16", sampled=True)) == [(True, "simulation")]


@pytest.mark.parametrize("peak", [1.0, 1e6])
def test_sums_are_simulated_after_a_loop_and_after_a_rescaled_tensor(convert, peak):
    turn = loop("s", "u", "u = Abs(s)")
    body = f'm = Mul(x, peak) t = Tanh(m) l = Loop{turn}(n, "", t) y = MatMul(l, w)'
    tensors = {"x": POSITIVE, "n": 2, "weights": {"w": W, "peak": peak}}
    assert verdicts(convert(body, tensors, precision="fp16", sampled=True)) == [
        (True, "simulation")
    ]


def test_always_keeps_every_guard(convert):
    body = "n = LayerNormalization(x, gain) b = MatMul(n, w) c = Mul(b, zero) y = Tanh(c)"
    tensors = {"x": POSITIVE, "weights": {"gain": (DEPTH,), "w": W, "zero": 1e-3}}
    converted = convert(body, tensors, precision="fp16", sampled=True, keys={"guards": "always"})
    assert verdicts(converted) == [(True, "setting")] * 2


def test_fp32_sums_need_no_split(convert, gpu_runner):
    converted = convert("y = MatMul(x, w)", DEEP, precision="fp16", keys={"accumulate": "fp32"})
    assert converted.operators["FULLY_CONNECTED"] == 1
    outputs = converted.run(gpu_runner)[0]
    np.testing.assert_allclose(outputs["y"], run_ort(converted.model, converted.feeds)["y"], 0.002)


SDPA = """kt = Transpose<perm=[0,2,1]>(x) s = MatMul(x, kt) m = Add(s, mask) p = Softmax(m)
    bad = IsNaN(p) w = Where(bad, zero, p) y = MatMul(w, x)"""
MASKS = {  # name: (how the mask is made, whether a row can be hidden in full)
    "lowest": ("mask = Where(seen, zero, lowest)", False),
    "infinite": ("mask = Where(seen, zero, never)", True),
    "but_for_the_diagonal": ("o = Or(seen, itself) mask = Where(o, zero, never)", False),
}


@pytest.mark.parametrize(("mask", "may_hide_a_row"), MASKS.values(), ids=MASKS)
def test_no_score_is_searched_for_nan_or_infinity(convert, gpu_runner, mask, may_hide_a_row):
    seen = np.arange(8) > np.array([4, 1, 8 if may_hide_a_row else 6, 5, 0, 2, 3, 4])[:, None]
    weights = {"zero": 0.0, "never": -np.inf, "lowest": -3e38, "itself": np.eye(8, dtype=bool)}
    tensors = {"x": np.float32(RNG.normal(0, 0.5, (3, 8, 4))), "seen": seen, "weights": weights}
    found = convert(f"{mask} {SDPA}", tensors, precision="fp16").check(gpu_runner).operators
    assert (found["REDUCE_MAX"], found["SELECT_V2"]) == (may_hide_a_row, 1 + may_hide_a_row)


@pytest.mark.parametrize("is_per_key", [False, True])
def test_a_large_bias_on_the_keys_is_dropped_only_where_a_softmax_ignores_it(
    convert, gpu_runner, is_per_key
):
    body = """
        p = MatMul(x, w) k = Add(b, p) h = Reshape(k, heads) t = Transpose<perm=[0,2,3,1]>(h)
        s = MatMul(q, t) d = Div(s, four) m = Add(d, mask) y = Softmax(m)
    """
    bias = np.float32(np.random.default_rng(0).normal(size=(6, 16) if is_per_key else 16))
    weights = {"w": (4, 16), "b": bias * (9 if is_per_key else 3000), "heads": [1, 6, 2, 8]}
    inputs = {"x": (1, 6, 4), "q": (1, 2, 5, 8), "mask": (1, 1, 1, 6)}
    convert(body, inputs | {"weights": weights | {"four": 4.0}}, precision="fp16").check(gpu_runner)


SPELLED_NORM = (
    "m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) "
    "e = Add(v, tiny) r = Sqrt(e) y = Div(d, r)"
)


@pytest.mark.parametrize("body", ["y = LayerNormalization(x, scale)", SPELLED_NORM])
@pytest.mark.parametrize(
    ("offset", "sampled", "kept"), [(200, False, True), (200, True, True), (0, True, False)]
)
def test_in_fp32_a_large_mean_costs_a_norm_no_digits(
    body, offset, sampled, kept, gpu_runner, tmp_path
):
    weights = {"scale": (64,), "last": np.array([-1]), "tiny": np.array(1e-5, np.float32)}
    used = {name: value for name, value in weights.items() if name in body}
    model, feeds = tiny_model(body, x=(1, 6, 64), weights=used)
    feeds["x"] += offset
    converted = Converted(model, feeds, tmp_path, sampled=sampled).check(gpu_runner)
    assert [(guard.kind, guard.kept) for guard in converted.artifact.guards] == [("mean", kept)]
    assert converted.operators["MEAN"] == 2 + kept
