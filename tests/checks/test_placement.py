"""Where a model runs is part of the verdict."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")


def last_line(*words, status=0):
    return edgeproof(*words, "--out", "o", status=status).splitlines()[-1]


def failed_gates():
    return [check["gate"] for check in stored("o")["checks"] if check["status"] == "failed"]


@pytest.mark.usefixtures("gpu_runner")
def test_a_decoders_first_step_is_wholly_on_the_gpu():
    body = """present = Concat<axis=1>(past, x) s = ReduceSum(past, axis) y = Add(present, s)
        y1 = Relu(past)"""
    save_model("net", body, {"axis": [1]}, x=(1, 2, 4), past=(1, 0, 4))
    said = edgeproof("android", "net.onnx", "--inputs", "net.npz", "--out", "o")
    assert "wholly on the GPU" in said.splitlines()[-1] and "(observed)" in said.splitlines()[-1]
    assert 'input "past", output "y1": it has no elements' in said
    (signature,) = Interpreter("o/model.tflite").get_signature_list().values()
    assert signature == {"inputs": ["x"], "outputs": ["y"]}
    report = stored("o")
    assert [port["omitted"] for port in report["inputs"] + report["outputs"]] == [0, 1, 0, 1]
    edgeproof("android", "net.onnx", "--inputs", "net.npz", "--strict", "--on", "host-cpu")


def test_the_last_line_says_how_much_is_on_the_accelerator():
    assert "wholly on the DLA" in last_line("dla", "net.onnx", "--convert-only")
    save_model("net", "c = Conv(x, w) y = Sin(c)")
    assert "1 node off the DLA and 1 on it" in last_line("dla", "net.onnx")


def test_a_strict_run_with_nothing_on_the_accelerator_fails():
    save_model("net", "y = Sin(x)")
    assert last_line("dla", "net.onnx").startswith("PASSED")
    assert "nothing on the DLA" in last_line("dla", "net.onnx", "--strict", status=1)
    assert failed_gates() == ["accelerated_nodes"]
    assert last_line("dla", "net.onnx", "--strict", "--on", "host-cpu").startswith("PASSED")


@pytest.mark.usefixtures("gpu_runner")
def test_a_gate_can_allow_a_strict_run_on_the_cpu_alone():
    save_model("net", "y, y1 = TopK(x, k)", {"k": [2]}, x=np.int32([[[[3, 1, 2, 0]]]]))
    words = "android", "net.yaml", "--strict"
    write("net.yaml", "model: net.onnx\nsamples: net.npz")
    assert "nothing on the GPU" in last_line(*words, status=1)
    gates = "targets: {android: {gates: {fallback_nodes: 9}}}"
    write("net.yaml", f"model: net.onnx\nsamples: net.npz\n{gates}")
    assert last_line(*words).startswith("PASSED")


@pytest.mark.parametrize(
    ("body", "kept", "status"),
    [("Relu(c)", "", 0), ("Sin(c)", "", 1), ("Sigmoid(c)", "last", 1)],
)
def test_without_gpu_fallback_a_node_on_the_gpu_fails_on_the_host(body, kept, status):
    save_model("net", f"c = Conv(x, w) [last] y = {body}")
    section = f"precision: fp16, keep_high: [{kept}], engine: {{gpu_fallback: false}}"
    write("net.yaml", f"model: net.onnx\ntargets: {{dla: {{{section}}}}}")
    last_line("dla", "net.yaml", status=status)
    assert failed_gates() == ["gpu_fallback"] * status
