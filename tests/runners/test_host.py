import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

from edgeproof_runners import litert
from edgeproof_runners.base import DeviceError
from edgeproof_runners.host import HostRunner, vulkan
from tests.runners import tiny_tflite as tiny
from tests.runners.tiny_tflite import MODELS, SAMPLES, X


@pytest.mark.parametrize("runner", ["cpu_runner", "gpu_runner"])
@pytest.mark.parametrize("name", MODELS)
def test_each_sample_gets_its_own_output(request, tiny_job, runner, name):
    body, function, *_ = MODELS[name]
    measurement = request.getfixturevalue(runner).run(tiny_job(body, *({"x": x} for x in SAMPLES)))
    assert len(measurement.outputs) == len(SAMPLES)
    for x, outputs in zip(SAMPLES, measurement.outputs):
        (actual,) = outputs.values()
        np.testing.assert_allclose(actual, function(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_placement_is_what_the_delegate_said(gpu_runner, tiny_job, name):
    body, _, counts, rejected = MODELS[name]
    delegation = gpu_runner.run(tiny_job(body)).delegation
    assert (delegation.total, delegation.accelerated, delegation.partitions) == counts
    assert [operator for operator, reason in delegation.rejections if reason] == rejected


@pytest.mark.parametrize("runner", ["cpu_runner", "gpu_runner"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3, 5)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16"])
def test_ports_of_any_type_and_rank(request, tiny_job, runner, shape, dtype):
    def body(g):
        wide = g.op("CAST", g.input("self", shape, dtype), shape=shape)
        g.returns(
            g.op("NEG", wide, name="negated", shape=shape),
            g.op("GREATER", wide, g.constant(0.5), name="set", shape=shape, dtype="bool"),
        )

    x = np.asarray(np.random.default_rng(0).integers(0, 3, shape), dtype)
    (outputs,) = request.getfixturevalue(runner).run(tiny_job(body, {"self": x})).outputs
    np.testing.assert_array_equal(outputs["negated"], -x.astype(np.float32), strict=True)
    np.testing.assert_array_equal(outputs["set"], x > 0.5, strict=True)


def test_fp16_computes_in_half_precision_beside_the_cpu(gpu_runner, tiny_job):
    measurement = gpu_runner.run(tiny_job(tiny.third, precision="fp16"))
    assert 1e-5 < abs(measurement.outputs[0]["y"] - abs(X) / 3).max() < 1e-3
    np.testing.assert_allclose(measurement.host_outputs[0]["y"], abs(X) / 3, rtol=1e-6)


def test_only_real_hardware_gives_a_latency(cpu_runner, gpu_runner, tiny_job):
    on_cpu = cpu_runner.run(tiny_job(tiny.third, warmup=2, runs=5))
    assert len(on_cpu.timings.total_ms) == 5
    assert on_cpu.delegation is None
    assert on_cpu.peak_memory_bytes
    on_gpu = gpu_runner.run(tiny_job(tiny.third, warmup=2, runs=5))
    assert on_gpu.state["software_gpu"] == ("llvmpipe" in on_gpu.runtime)
    assert (on_gpu.timings is None) == on_gpu.state["software_gpu"]


@pytest.mark.parametrize(
    ("kind", "is_hardware"),
    [("Discrete GPU", True), ("IntegratedGPU", True), ("Unknown", False), (None, False)],
)
def test_an_adapter_that_we_do_not_know_gives_no_latency(
    gpu_runner, tiny_job, monkeypatch, kind, is_hardware
):
    log = f"Selected adapter: Acme, arch=x, backend=Vulkan, adapterType={kind}" if kind else ""
    adapter = litert.adapter(log)
    monkeypatch.setattr(litert, "adapter", lambda _: adapter)
    monkeypatch.setattr(gpu_runner._living_child(), "adapter", adapter)
    measurement = gpu_runner.run(tiny_job(tiny.third, runs=2))
    assert (measurement.timings is not None) == is_hardware
    assert ("not known to be hardware" in measurement.runtime) != is_hardware


def test_a_run_waits_for_a_slow_gpu(gpu_runner, tiny_job):
    gpu_runner.run(tiny_job(tiny.third))
    assert "Benchmark mode is enabled" in gpu_runner._child.log


def test_without_a_driver_it_runs_on_the_cpu_and_observes_nothing(tiny_job, monkeypatch):
    absent = vulkan.Driver(environment={"VK_DRIVER_FILES": "/nowhere.json"})
    monkeypatch.setattr(vulkan, "drivers", lambda: [absent])
    with HostRunner(gpu=True) as runner:
        measurement = runner.run(tiny_job(tiny.third, runs=3))
    np.testing.assert_allclose(measurement.outputs[0]["y"], abs(X) / 3, rtol=1e-6)
    assert (measurement.delegation, measurement.timings) == (None, None)
    assert "only predicted" in measurement.warnings[0]


def test_an_unusable_driver_gives_way_to_the_next(gpu_runner, tiny_job, monkeypatch):
    drivers = [vulkan.Driver(environment={"VK_DRIVER_FILES": "/nowhere.json"}), *vulkan.drivers()]
    monkeypatch.setattr(vulkan, "drivers", lambda: drivers)
    with HostRunner(gpu=True) as runner:
        assert runner.run(tiny_job(tiny.third)).delegation.accelerated == 2


@pytest.mark.parametrize("runner", ["cpu_runner", "gpu_runner"])
def test_a_damaged_file_is_named(request, tiny_job, runner):
    damaged = tiny_job(tiny.third)
    damaged.model.write_bytes(b"not a model")
    with pytest.raises(DeviceError, match=f"could not run {damaged.model.name}"):
        request.getfixturevalue(runner).run(damaged)
    assert request.getfixturevalue(runner).run(tiny_job(tiny.third)).outputs


def test_a_crash_in_the_delegate_is_reported_and_the_next_job_runs(gpu_runner, tiny_job):
    with pytest.raises(DeviceError, match="LiteRT crashed"):
        gpu_runner.run(tiny_job(tiny.computed_bias))
    assert gpu_runner.run(tiny_job(tiny.third)).delegation.accelerated == 2


ENDLESS = {"x": np.zeros((1, 4), np.float32)}  # Doubling zero never reaches the loop's bound.


def test_a_hang_is_cut_short(tiny_job):
    with HostRunner(gpu=False) as runner:
        runner.run(tiny_job(tiny.loop))
        runner._child.timeout_s = 0.2
        with pytest.raises(DeviceError, match="no answer"):
            runner.run(tiny_job(tiny.loop, ENDLESS))
        assert runner.run(tiny_job(tiny.loop)).outputs


@pytest.mark.skipif(sys.platform != "linux", reason="waits on a pidfd")
def test_a_busy_child_dies_with_a_killed_parent(tiny_job):
    script = """
import sys, numpy
from edgeproof_runners.host.process import Driver, LiteRtProcess
child = LiteRtProcess(Driver(), 60)
child.call("load_on_cpu", sys.argv[1])
child.send("run", {"x": numpy.zeros((1, 4), "float32")})
print(child.process.pid, flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", script, tiny_job(tiny.loop).model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    ended = select.select([child], [], [], 30)[0]
    if not ended:
        signal.pidfd_send_signal(child, signal.SIGKILL)
    os.close(child)
    assert ended
