import json

import onnxruntime as ort
import pytest

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import isolated
from edgeproof_runners.nvidia import onnx_runtime
from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner
from tests.support.nvidia import gpu
from tests.support.nvidia.jobs import CONV, SPLIT, assert_right


@pytest.mark.parametrize("timed", [True, False])
def test_the_host_gives_times_only_when_asked_for_the_cpus(timed, onnx_job):
    job = onnx_job(**CONV, job={"warmup": 1, "runs": 4})
    with OnnxRuntimeRunner(timed=timed) as runner:
        result = runner.run(job)
    assert_right(job, result)
    assert result.delegation is None
    assert len(result.timings.total_ms) == 4 if timed else result.timings is None


@pytest.mark.parametrize("provider", ["CUDA", "Tensorrt"])
def test_the_real_gpu_package_is_not_let_fall_back_to_the_cpu(provider, onnx_job):
    hidden = {"PYTHONPATH": str(gpu.tool("onnxruntime-gpu")), "CUDA_VISIBLE_DEVICES": ""}
    with pytest.raises(DeviceError, match=r"ONNX Runtime could not (start|load)"):
        isolated("ONNX Runtime", onnx_runtime.measure, onnx_job(**CONV), provider, **hidden)


def test_the_cpu_package_says_how_to_get_the_other(onnx_job, monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="pip uninstall -y onnxruntime"):
        onnx_runtime.measure(onnx_job(**CONV), "CUDA")


@pytest.fixture
def asked_providers(monkeypatch):
    """The real CPU session, whose profile puts Sin on the second provider."""
    asked = []

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers=(), **more):
            asked.extend(providers)
            super().__init__(model, options, ["CPUExecutionProvider"], **more)

        def get_providers(self):
            return [name for name, _ in asked]

        def io_binding(self):
            binding = super().io_binding()
            bind = binding.bind_output
            binding.bind_output = lambda name, *_: bind(name)
            return binding

        def end_profiling(self):
            with open(path := super().end_profiling(), "r+") as file:  # noqa: PTH123
                events = json.load(file)
                for details in (event.get("args", {}) for event in events):
                    if "provider" in details:
                        details["provider"] = asked[details["op_name"] == "Sin"][0]
                file.seek(0), file.truncate(), json.dump(events, file)
            return path

    to_value = ort.OrtValue.ortvalue_from_numpy
    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort, "get_available_providers", ort.get_all_providers)
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", lambda array, *_: to_value(array))
    return asked


def test_nodes_left_on_the_cpu_are_named(asked_providers, onnx_job):
    job = onnx_job("a = Neg(x) s = Sin(a) y = Abs(s)", x=(2, 3), job={"runs": 2})
    result = onnx_runtime.measure(job, "CUDA")
    assert_right(job, result)
    assert asked_providers[0] == ("CUDAExecutionProvider", {"use_tf32": 0})
    seen = result.delegation
    assert (seen.accelerated_nodes, seen.partitions) == ({"/a", "/y"}, 2)
    assert len(result.timings.total_ms) == len(result.timings.compute_ms) == 2


@pytest.mark.parametrize(
    ("body", "counts"), [("a = Neg(x) y = Sin(a)", (1, 1)), ("y = Sin(x)", (0, 0))]
)
def test_what_tensorrts_provider_hands_to_cuda_has_fallen_back(
    asked_providers, onnx_job, body, counts
):
    seen = onnx_runtime.measure(onnx_job(body, x=(2, 3)), "Tensorrt").delegation
    assert (seen.accelerated, seen.partitions) == counts
    assert seen.rejections == (("/y", "ONNX Runtime gave it to its CUDA provider"),)


def test_a_model_wholly_on_the_cpu_is_a_fallback_and_no_result(asked_providers, onnx_job):
    with pytest.raises(DeviceError, match="every node on the CPU"):
        onnx_runtime.measure(onnx_job("y = Sin(x)", x=(2, 3)), "CUDA")


def test_an_engines_time_stands_beside_onnx_runtimes(asked_providers, onnx_job, monkeypatch):
    from edgeproof_runners.nvidia import local, needs

    monkeypatch.setattr(needs, "require", lambda _: "Orin")
    monkeypatch.setattr(needs, "onnxruntime_gpu", lambda: needs.Need("", True, "", ""))
    monkeypatch.setattr(local, "isolated", lambda _, call, *arguments, **__: call(*arguments))
    with gpu.imported(monkeypatch, "10.3"), local.LocalRunner(local.Options()) as runner:
        result = runner.run(onnx_job(**SPLIT, job={"runs": 3}))
    assert len(result.baselines["ONNX Runtime CUDA"].total_ms) == 3
