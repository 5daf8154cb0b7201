"""`weights: int8` and `int4`, through the command line and on the real delegate."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

from edgeproof.precision.weights import blocks
from edgeproof.precision.weights.compensation import compensated
from tests.support.commands import edgeproof, stored, write
from tests.support.models import tiny_model

pytestmark = pytest.mark.usefixtures("project")

WIDTH, LAYERS = 128, 6


def correlated(rng, rows, width=WIDTH):
    mixing = np.random.default_rng(1).normal(size=(12, width))
    return (rng.normal(size=(rows, 12)) @ mixing + rng.normal(0, 0.5, (rows, width))).astype("f4")


def save_network(loud=1):
    """Products whose inputs are correlated, and of which two channels are `loud` times larger."""
    rng = np.random.default_rng(0)
    weights = {
        f"w{i}": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype("f4") for i in range(LAYERS)
    }
    weights |= {"head": rng.normal(0, 0.1, (WIDTH, 32)).astype("f4")}
    gain = np.where(np.arange(WIDTH) < 2, loud, 1).astype("f4")
    weights["w0"] /= gain[:, None]
    body = " ".join(f"h{i + 1} = MatMul({f'h{i}' if i else 'x'}, w{i})" for i in range(LAYERS))
    model, _ = tiny_model(f"{body} y = MatMul(h{LAYERS}, head)", weights=weights, x=(256, WIDTH))
    onnx.save(model, "net.onnx")
    for name in ("checked", "calibration"):
        np.savez(f"{name}.npz", x=correlated(rng, 256) * gain)


def convert(weights, *, top="samples: checked.npz\ncalibration: calibration.npz", on="host-cpu"):
    write("p.yaml", f"model: net.onnx\n{top}\ntargets: {{android: {{{weights}}}}}")
    edgeproof("android", "p.yaml", "--on", on, "--out", "out")
    return stored("out")


def error_of(report):
    return report["accuracy"][0]["metrics"]["relative_l2"]["value"]


def weight_types():
    root = schema.ModelT.InitFromPackedBuf(Path("out/model.tflite").read_bytes())
    names = {code: name for name, code in vars(schema.TensorType).items()}
    large = (t for t in root.subgraphs[0].tensors if t.buffer and np.prod(t.shape) >= 4096)
    return sorted(names[tensor.type] for tensor in large)


def test_compensation_beats_plain_rounding_on_inputs_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    weights, seen, unseen = rng.normal(size=(40, WIDTH)), correlated(rng, 512), correlated(rng, 512)
    steps = blocks.best_steps(weights, np.ones(WIDTH))
    codes = compensated(weights, steps, seen.T @ seen, blocks.LOW, blocks.HIGH)
    plain, ours = (
        np.linalg.norm(unseen @ (weights - rounded).T)
        for rounded in (blocks.rounded(weights, steps), codes * steps)
    )
    assert ours < 0.4 * plain


def test_int4_is_on_the_delegate_with_the_most_sensitive_weight_kept_wider(gpu_runner):
    save_network()
    report = convert("weights: int4", on="host")
    assert (report["verdict"], report["placement"]["fallback_nodes"]) == ("passed", 0)
    assert weight_types() == ["INT4"] * LAYERS + ["INT8"]
    assert ["keep 8 bits" in note["reason"] for note in report["notes"]] == [True]
    assert error_of(report) < 0.5 * error_of(convert("weights: int4", top="", on="host"))


def test_loud_channels_do_not_drown_the_others_in_int8():
    save_network(loud=200)
    assert error_of(convert("weights: int8")) < 0.04
    write("p.yaml", "model: net.onnx\ntargets: {android: {weights: int8}}")
    edgeproof("android", "p.yaml", "--convert-only", "--out", "plain")
    write("p.yaml", "model: net.onnx\ntargets: {android: {converted: plain/model.tflite}}")
    edgeproof("android", "p.yaml", "--inputs", "checked.npz", "--on", "host-cpu", status=1)
    assert error_of(stored("out/net/android-android")) > 0.1


def test_half_weights_can_serve_a_model_in_fp32():
    save_network()
    assert 1e-5 < error_of(convert("weights: fp16, precision: fp32")) < 2e-3
    assert set(weight_types()) == {"FLOAT16"}


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("block", [32, 128])
def test_a_sources_packed_weights_stay_packed_on_their_own_grid(gpu_runner, block, has_zero_points):
    rng, outputs, count = np.random.default_rng(0), 64, 256 // block
    weights = {
        "codes": rng.integers(0, 256, (outputs, count, block // 2), np.uint8),
        # ONNX Runtime gives a block's largest weight the code -8, and so half its steps a sign.
        "steps": rng.uniform(0.01, 0.02, outputs * count).astype("f4")
        * np.float32([1, -1] * (outputs * count // 2)),
        "zeros": rng.integers(0, 256, outputs * count // 2, np.uint8),
    }
    inputs = "x, codes, steps" + ", zeros" * has_zero_points
    body = f"t = com.microsoft.MatMulNBits<K=256, N=64, bits=4, block_size={block}>({inputs})"
    model, feeds = tiny_model(f"{body} y = Relu(t)", weights=weights, x=(3, 256))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, "net.onnx")
    np.savez("checked.npz", **feeds)
    report = convert("", top="samples: checked.npz", on="host")
    assert (weight_types(), report["placement"]["fallback_nodes"]) == (["INT4"], 0)
    assert error_of(report) < 0.01
    assert report["host_accuracy"][0]["metrics"]["relative_l2"]["value"] < 0.02


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("weights: int4, int8_weights: true", "contradicts"),
        ("weights: int4, precision: int8", "cannot go with weights: int4"),
    ],
)
def test_keys_that_contradict_are_refused(keys, said):
    save_network()
    write("p.yaml", f"model: net.onnx\nsamples: checked.npz\ntargets: {{android: {{{keys}}}}}")
    assert said in edgeproof("android", "p.yaml", status=2)
