import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgeproof.checks.metrics import relative_error
from edgeproof.graph.export import to_onnx
from edgeproof.precision.int8 import equalization
from edgeproof.precision.int8.equalization import equalized
from edgeproof.precision.int8.layers import Layer
from edgeproof.precision.int8.rounding import with_rounded_weights
from edgeproof.precision.weights.channels import to_int8, weight_scales
from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.models import assert_same, prepared, run_ort, tiny_model
from tests.support.random_graphs import random_network, seeds

pytestmark = pytest.mark.usefixtures("project")
ON = {"android": "host-cpu", "dla": "host", "cuda": "host"}
SHAPE = (1, 8, 12, 12)
RESIDUAL = """
    [first] a = Conv<pads=[1,1,1,1]>(x, u, c)  r = Relu(a)
    [depthwise] d = Conv<group=8, pads=[1,1,1,1]>(r, k)  s = Add(d, r)
    p = MaxPool<kernel_shape=[2,2]>(s)  [last] y = Conv(p, v)
"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def uneven():
    """One channel is 200 times as loud as the others, and counts no more."""
    loud = np.float32([200, *[1] * 7])
    weights = {"u": normal(8, 8, 3, 3) * loud[:, None, None, None], "c": normal(8) * loud}
    return weights | {"k": normal(8, 1, 3, 3) / 3, "v": normal(6, 8, 1, 1) / loud[:, None, None]}


def samples(count=8):
    return [{"x": normal(*SHAPE, seed=seed)} for seed in range(count)]


def job(target, body, weights, more="", status=0):
    save_model("net", body, weights, x=SHAPE)
    Path("calibration").mkdir(exist_ok=True)
    for number, sample in enumerate(samples(9)[1:]):
        np.savez(f"calibration/{number}.npz", **sample)
    head = "model: net.onnx\nsamples: net.npz\ncalibration: calibration\n"
    write("net.yaml", f"{head}targets: {{{target}: {{precision: int8, {more}}}}}")
    said = edgeproof(target, "net.yaml", "--on", ON[target], "--out", "out", status=status)
    return said if status > 1 else stored("out")


def error(report):
    return max(check["value"] for check in report["checks"] if check["gate"] == "relative_l2")


@pytest.mark.parametrize("outputs", ["", " y2 = Identity(s)"])
def test_equalization_changes_no_value_and_adds_no_operator_of_its_own(tmp_path, outputs):
    model, feeds = tiny_model(RESIDUAL + outputs, x=SHAPE, weights=uneven())
    graph, _ = prepared(model, feeds, tmp_path)
    even = equalized(graph, samples())
    assert len(even.nodes) == len(graph.nodes) + bool(outputs)
    assert not np.allclose(Layer.of(even.nodes[0]).weights, Layer.of(graph.nodes[0]).weights)
    assert_same(run_ort(to_onnx(even, 17), feeds), run_ort(model, feeds), 1e-5)


SILU = "a = Conv<pads=[1,1,1,1]>(x, u, c) g = Sigmoid(a) r = Mul(a, g) "
GATED = {
    "silu": SILU + "y = Conv(r, v)",
    "hard swish": "a = Conv<pads=[1,1,1,1]>(x, u, c) r = HardSwish(a) y = Conv(r, v)",
    "an output": SILU + "y = Identity(r)",
    "another reader": SILU + "y = Conv(r, v) y2 = Tanh(r)",
    "beside the input": SILU + "s = Add(r, x) y = Conv(s, v)",
    "squeeze and excite": SILU
    + "p = GlobalAveragePool(r) e = Conv(p, square) h = HardSigmoid(e) s = Mul(h, r) "
    "y = Conv(s, v)",
    "cross stage": SILU
    + "p, q = Split<axis=1, num_outputs=2>(r) s = Add(p, q) t = Concat<axis=1>(s, p) "
    "y = Conv(t, v)",
    "reversed": SILU + "t = Slice(r, last, end, one, last) s = Add(t, r) y = Conv(s, v)",
}


def gated_weights(body):
    steering = {"last": np.array([-1]), "end": np.array([-9]), "one": np.array([1])}
    known = uneven() | steering | {"square": normal(8, 8, 1, 1) / 200}
    return {name: known[name] for name in known.keys() & set(re.findall(r"\w+", body))}


@pytest.mark.parametrize("shared_gates", [False, True])
@pytest.mark.parametrize("body", GATED.values(), ids=GATED)
def test_equalization_through_gates_changes_no_value(body, shared_gates, tmp_path):
    model, feeds = tiny_model(body, x=SHAPE, weights=gated_weights(body), opset=18)
    graph, _ = prepared(model, feeds, tmp_path)
    even = equalized(graph, samples(), shared_gates=shared_gates)
    assert (even.nodes != graph.nodes) == shared_gates
    assert_same(run_ort(to_onnx(even, 18), feeds), run_ort(model, feeds), 1e-5)


@pytest.mark.parametrize("seed", seeds(12))
def test_equalization_changes_no_value_in_any_network(seed, tmp_path, monkeypatch):
    for name, eager in {"_WORTH_IT": np.inf, "_SURPRISE": np.inf, "_COARSE": 0}.items():
        monkeypatch.setattr(equalization, name, eager)
    model, feeds, _ = random_network(seed)
    graph, _ = prepared(model, feeds, tmp_path)
    shown = [{name: x * factor for name, x in feeds.items()} for factor in (1, -1, 2, 0.5)]
    even = equalized(graph, shown, shared_gates=bool(seed % 2))
    assert_same(run_ort(to_onnx(even, 21), feeds), run_ort(model, feeds))


@pytest.mark.parametrize("body", [GATED["silu"], GATED["hard swish"]])
def test_on_the_dla_a_gate_keeps_its_levels_beside_a_large_operand(body):
    report = job("dla", body, gated_weights(body))
    assert error(report) < 0.1
    assert report["placement"]["fallback_nodes"] == 0


@pytest.mark.parametrize("target", ON)
def test_factors_pass_through_a_split_and_a_concatenation(target):
    body = (
        "a = Conv<pads=[1,1,1,1]>(x, u, c) r = Relu(a) p = Slice(r, zero, one, one) "
        "q = Slice(r, one, eight, one) t = Concat<axis=1>(p, q) y = Conv(t, v)"
    )
    bounds = {"zero": np.array([0]), "one": np.array([1]), "eight": np.array([8])}
    assert error(job(target, body, gated_weights("u c v") | bounds)) < 0.1


@pytest.mark.parametrize("target", ON)
def test_one_loud_channel_does_not_drown_the_others(target):
    assert error(job(target, RESIDUAL, uneven())) < 0.1


def test_a_channel_that_only_some_samples_wake_is_not_made_louder(tmp_path):
    weights = {"u": np.eye(8, dtype=np.float32)[..., None, None], "v": (6, 8, 1, 1)}
    model, feeds = tiny_model("a = Conv(x, u) r = Relu(a) y = Conv(r, v)", x=SHAPE, weights=weights)
    graph, _ = prepared(model, feeds, tmp_path)
    shown = samples()
    for number, sample in enumerate(shown):
        sample["x"] *= np.where(np.arange(8) == number // 2, 1, 0.01)[:, None, None]
    assert equalized(graph, shown).nodes == graph.nodes


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Conv(x, w)", (16, 8, 3, 3)),
        ("y = Conv(x, w)", (16, 8, 1, 1)),
        ("y = MatMul(x, w)", (12, 16)),
    ],
)
def test_compensated_weights_lie_on_their_grid_and_beat_plain_rounding(tmp_path, body, shape):
    smooth = [{"x": 3 + s["x"] / 10} for s in samples()]
    model, feeds = tiny_model(body, x=smooth[0]["x"], weights={"w": normal(*shape)})
    graph, _ = prepared(model, feeds, tmp_path)
    rounded = with_rounded_weights(graph, smooth[1:], ())
    before, after = (Layer.of(g.nodes[0]) for g in (graph, rounded))
    steps = weight_scales(before.weights, 0)
    np.testing.assert_array_equal(weight_scales(after.weights, 0), steps)
    np.testing.assert_allclose(to_int8(after.weights, steps) * steps, after.weights, rtol=1e-5)
    plain = type(graph)(
        graph.inputs,
        {"y": before.remade(graph.inputs["x"], to_int8(before.weights, steps) * steps)},
    )
    want = run_ort(model, feeds)["y"]
    ours, theirs = (
        relative_error(want, run_ort(to_onnx(g, 17), feeds)["y"]) for g in (rounded, plain)
    )
    assert ours < theirs * 0.7


@pytest.mark.parametrize("target", ["android", "dla"])
def test_what_a_relu_will_drop_from_a_sum_gets_no_levels(target):
    body = "a = Conv(x, u) r = Relu(a) b = Conv(r, v, c) s = Add(b, r) t = Relu(s) y = Conv(t, w)"
    weights = {name: normal(8, 8, 1, 1, seed=ord(name)) / 3 for name in "uvw"}
    assert error(job(target, body, weights | {"c": [-3000.0, *[0.0] * 7]})) < 0.05


DETECTOR = """
    a = Conv<pads=[1,1,1,1]>(x, u)  r = Relu(a)  b = Conv(r, v)  c = Conv(r, w)
    [boxes] big = Mul(b, stride)  [scores] small = Sigmoid(c)  [join] y = Concat<axis=1>(big, small)
"""
HEAD = {"u": (16, 8, 3, 3), "v": (4, 16, 1, 1), "w": (4, 16, 1, 1)}


def test_a_detectors_head_is_kept_without_being_told():
    stride = np.linspace(200, 300, 144, dtype=np.float32).reshape(1, 1, 12, 12)
    report = job("dla", DETECTOR, HEAD | {"stride": stride})
    assert [note["node"] for note in report["notes"] if "the head" in note["reason"]] == ["join"]
    scaled = {line.partition(":")[0] for line in next(Path("out").glob("*.cache")).open()}
    convolutions = [n for n in onnx.load("out/model.onnx").graph.node if n.op_type == "Conv"]
    assert "r" in scaled
    assert convolutions[-1].output[0] not in scaled  # It makes the strides.


def test_keep_high_takes_patterns_and_a_node_that_was_merged_away():
    body = "[block_conv] a = Conv(x, u) [norm] n = Mul(a, two) r = Relu(n) [last] y = Conv(r, u)"
    weights = {"u": (8, 8, 1, 1), "two": 2.0}
    report = job("android", body, weights, "keep_high: [block_*, l?st, norm]")
    assert error(report) < 2e-3
    assert [n["node"] for n in report["notes"] if "keep_high names it" in n["reason"]] in (
        ["norm"],
        ["block_*"],
    )
    assert "last" in job("android", body, weights, "keep_high: [lsat]", status=2)


def test_android_uses_a_quantized_sources_own_scales_with_no_samples():
    body = """
        q = QuantizeLinear(x, xs, xz)  d = DequantizeLinear(q, xs, xz)
        w = DequantizeLinear<axis=0>(w8, ws)  c = Conv(d, w)
        k = QuantizeLinear(c, ys, yz)  y = DequantizeLinear(k, ys, yz)
    """
    weights = {"xs": 0.03, "xz": np.int8(5), "ys": 0.02, "yz": np.uint8(0), "ws": [0.01, 0.002]}
    weights["w8"] = np.int8([127, -20, 50, -127]).reshape(2, 2, 1, 1)
    save_model("net", body, weights, x=(1, 2, 6, 6))
    edgeproof("android", "net.onnx", "--precision", "int8", "--on", "host-cpu", "--out", "out")
    tensors = Interpreter("out/model.tflite").get_tensor_details()
    grids = [t["quantization"] for t in tensors if t["dtype"] == np.int8 and t["shape"][1] == 6]
    assert sorted(grids) == [(pytest.approx(0.02), -128), (pytest.approx(0.03), 5)]
    assert error(stored("out")) < 0.01
