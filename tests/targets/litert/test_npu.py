"""Small models through Qualcomm's real compiler and emulator."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.components import npu_compiler

NPU = ("--device", "snapdragon-8-gen-3", "--on", "host", "--out", "out")
BLOCK = "c = Conv<pads=[1,1,1,1]>(x, w) g = Gelu(c) d = Conv(g, v) y = Sigmoid(d)"
WEIGHTS = {
    "w": (8, 3, 3, 3),
    "v": np.float32(np.random.default_rng(0).normal(size=(4, 8, 1, 1)) / 8),
}

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setenv("EDGEPROOF_NPU_PYTHON", npu_compiler())


def run(keys="", status=0):
    write("job.yaml", f"model: net.onnx\nsamples: net.npz\ntargets: {{android: {{{keys}}}}}")
    return edgeproof("android", "job.yaml", *NPU, status=status)


def error():
    (check,) = (x for x in stored("out")["checks"] if x["gate"] == "relative_l2")
    return check["value"]


def test_a_network_is_one_partition_and_its_values_are_emulated(compiler):
    save_model("net", BLOCK, WEIGHTS)
    said = run("gates: {fallback_nodes: 0, p50_ms: 5}")
    assert "emulated" in said and "wholly on the NPU, in 1 partition" in said
    assert 0 < error() < 0.005
    assert not stored("out")["latency"]
    assert b"DISPATCH_OP" in Path("out/model.npu.tflite").read_bytes()
    edgeproof("handoff", "out", "--out", "h")
    assert "NPU" in Path("h/README.md").read_text()


def test_int16_activations_are_nearer_than_int8(compiler):
    save_model("net", BLOCK, WEIGHTS)
    run("precision: int8")
    coarse = error()
    run("precision: int8, activations: int16")
    assert 0 < error() < coarse / 2


def test_an_operator_that_the_compiler_refuses_is_named_and_gated(compiler):
    save_model("net", "c = Conv(x, w) r = Relu(c) [angle] y = Atan(r)")
    assert '"angle"' in run("gates: {fallback_nodes: 0}", status=1)
    off = {x["source"] for x in stored("out")["placement"]["nodes"] if not x["accelerated"]}
    assert off == {"angle"}


INTEGERS = np.int32([[2**24 + 1, -3, 0, 7]])
FAULTS = {
    "exp of a mask": ("y = Exp(x)", {"x": np.float32([[-100, -3000, 0, 1]])}),
    "small values as truth": ("b = Cast<to=9>(x) y = Cast<to=1>(b)", {"x": [[0.5, 0, -0.25, 2]]}),
    "integer sum": ("y = ReduceSum(x)", {"x": INTEGERS}),
    "integer signs": ("n = Neg(x) y = Sign(n)", {"x": INTEGERS}),
    "input as an output": ("y = Identity(x) y1 = Relu(x)", {"x": (1, 8)}),
}


@pytest.mark.parametrize(("body", "inputs"), FAULTS.values(), ids=FAULTS)
def test_what_the_npu_gets_wrong_is_steered_round(compiler, body, inputs):
    save_model("net", body, **inputs)
    run("gates: {fallback_nodes: 0}")


def test_what_the_npu_cannot_be_given_is_refused(compiler):
    assert "no fp32" in run("precision: fp32", status=2)
    save_model("net", "r = Relu(x) [find] y = NonZero(r)")
    assert '"find"' in run(status=2)


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.delenv("EDGEPROOF_NPU_PYTHON", raising=False)
    said = run(status=3)
    assert "onnxruntime-qnn==" in said and "licence" in said


@pytest.mark.parametrize("width", ["int8", "int16"])
def test_activations_are_right_after_a_convolution_that_ends_in_part_of_a_tile(compiler, width):
    tails = (
        "s = Sigmoid(c0) a0 = Mul(c0, s)",
        "a1 = HardSwish(c1)",
        "a2 = Gelu(c2)",
        "a3 = Tanh(c3)",
    )
    body = " ".join(
        f"c{i} = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w{i}) {tail} y{i} = Conv(a{i}, v)"
        for i, tail in enumerate(tails)
    )
    kernels = np.float32(np.random.default_rng(0).normal(size=(4, 32, 8, 3, 3)) / 10)
    weights = {f"w{i}": kernel for i, kernel in enumerate(kernels)}
    save_model("net", body, weights | {"v": (4, 32, 1, 1)}, x=(1, 8, 20, 20))
    run(f"precision: int8, activations: {width}, gates: {{relative_l2: 0.06}}")
