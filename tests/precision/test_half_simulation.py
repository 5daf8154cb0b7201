"""Half precision on a host that has no GPU."""

from pathlib import Path

import numpy as np
import pytest

from edgeproof.graph.export import to_onnx
from edgeproof.precision.half.simulation import simulated
from edgeproof.targets.litert.simulation import HalfSimulation
from edgeproof_runners.base import Job
from edgeproof_runners.host import vulkan
from tests.runners import tiny_tflite as tiny
from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.models import prepared, run_ort, tiny_model

RNG = np.random.default_rng(0)
HOSTS = {
    "dla": ("dla",),
    "tensorrt_10": ("cuda", "--device", "orin-jp6", "--on", "host"),
    "typed_graph": ("cuda", "--device", "cuda-rtx", "--on", "host"),
    "cuda_on_the_cpu": ("cuda", "--device", "orin-jp6", "--on", "host-cpu"),
    "android_on_the_cpu": ("android", "--on", "host-cpu"),
    "android_with_no_driver": ("android",),
}


def half(values):
    return np.float32(np.float16(values))


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture
def no_driver(monkeypatch):
    absent = vulkan.Driver(environment={"VK_DRIVER_FILES": "/nowhere.json"})
    monkeypatch.setattr(vulkan, "drivers", lambda: [absent])


@pytest.mark.parametrize("words", HOSTS.values(), ids=HOSTS)
def test_the_error_is_that_of_half_precision_and_is_labelled(project, no_driver, words):
    said = edgeproof(*words, "net.onnx", "--precision", "fp16", "--out", "o")
    report = stored("o")
    assert 1e-4 < report["accuracy"][0]["metrics"]["relative_l2"]["value"] < 3e-3
    assert report["values"] == "simulated" and "on simulated values" in said.splitlines()[-1]
    assert (report["latency"] is not None) == ("host-cpu" in words)


@pytest.mark.parametrize("host", ["dla", "typed_graph", "android_on_the_cpu"])
def test_an_overflow_inside_the_model_fails(project, host):
    """With no samples, nothing warns the converter."""
    weights = {"w": np.float32(RNG.normal(size=(3, 3, 1, 1)) * 200), "v": (3, 3, 1, 1)}
    weights["v"] = np.float32(RNG.normal(size=(3, 3, 1, 1)) / 1000)
    save_model("net", "a = Conv(x, w) b = Abs(a) c = Conv(b, w) d = Abs(c) y = Conv(d, v)", weights)
    said = edgeproof(*HOSTS[host], "net.onnx", "--precision", "fp16", status=1)
    assert "FAILED" in said


@pytest.mark.parametrize("host", ["tensorrt_10", "typed_graph"])
def test_a_node_that_is_kept_high_is_not_rounded(project, host):
    save_model("net", "[only] y = Conv(x, w)")
    write("net.yaml", "model: net.onnx\ntargets: {cuda: {precision: fp16, keep_high: [only]}}")
    edgeproof(*HOSTS[host], "net.yaml", "--out", "o")
    assert stored("o")["accuracy"][0]["metrics"]["relative_l2"]["value"] < 1e-6


def test_float32_is_measured(project):
    edgeproof("cuda", "net.onnx", "--precision", "fp32", "--out", "o")
    assert stored("o")["values"] == "measured"


def outputs(runner, folder, body, x, **options):
    scratch = Path(folder, str(len(list(folder.iterdir()))))
    scratch.mkdir()
    model = tiny.write(scratch / "model.tflite", body)
    measured = runner.run(Job(model, [{"x": x}], scratch, "fp16", **options))
    return measured.outputs[0]["y"]


def test_elementwise_results_are_the_delegates_bit_for_bit(cpu_runner, gpu_runner, tmp_path):
    def body(g):
        scaled = g.op("MUL", g.op("ABS", g.input("x")), g.constant(3.3))
        g.returns(g.op("SQUARE", scaled, name="y"))

    x = np.float32([[1.1, -1.3, 300, 1e-3]])
    real = outputs(gpu_runner, tmp_path, body, x)
    np.testing.assert_array_equal(outputs(HalfSimulation(cpu_runner), tmp_path, body, x), real)
    assert np.isinf(real[0, 2])


def test_what_falls_back_to_the_cpu_is_not_rounded(cpu_runner, tmp_path):
    x = np.float32([[1, 2, 4, 1e6]])
    y = outputs(HalfSimulation(cpu_runner), tmp_path, tiny.third, x, fallback={"abs", "y"})
    np.testing.assert_allclose(y, x / 3, rtol=1e-6)


def product(depth, signed):
    x = half(RNG.uniform(0, 1, (1, 1, 64, depth)))
    w = half(RNG.normal(size=(32, depth)) if signed else RNG.uniform(0, 1, (32, depth)))
    return x, w


@pytest.mark.parametrize("accumulate", ["fp16", "fp32"])
@pytest.mark.parametrize(("depth", "signed"), [(512, True), (4096, True), (4096, False)])
def test_sums_are_about_as_wrong_as_the_delegates(
    cpu_runner, gpu_runner, tmp_path, depth, signed, accumulate
):
    x, w = product(depth, signed)

    def body(g):
        operands = g.input("x", x.shape), g.constant(w), g.constant(np.ones(32))
        options = tiny.schema.FullyConnectedOptionsT(keepNumDims=True)
        g.returns(
            g.op("FULLY_CONNECTED", *operands, name="y", shape=(1, 1, 64, 32), options=options)
        )

    real, ours = (
        error(outputs(runner, tmp_path, body, x, accumulate=accumulate), x @ w.T + 1)
        for runner in (gpu_runner, HalfSimulation(cpu_runner))
    )
    assert real / 2.5 < ours < real * 1.5


@pytest.mark.parametrize("signed", [True, False])
def test_a_graph_is_simulated_before_it_is_lowered(tmp_path, signed):
    x, w = product(4096, signed)
    graph, _ = prepared(*tiny_model("y = MatMul(x, w)", weights={"w": w.T.copy()}, x=x), tmp_path)
    stored_only, summed = (
        run_ort(to_onnx(simulated(graph, sums_in_half=sums), 21), {"x": x})["y"]
        for sums in (False, True)
    )
    terms = np.float16(x[0, 0, :, None] * w)
    step_by_step = np.float32(np.cumsum(terms, -1, dtype=np.float16)[..., -1])
    assert 1e-4 < error(stored_only, x @ w.T) < 5e-4
    assert error(summed, x @ w.T) == pytest.approx(error(step_by_step, x @ w.T), rel=0.4)
