"""Runs an .onnx file in ONNX Runtime, on the CPU or through its CUDA and TensorRT providers."""

from __future__ import annotations

import json
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from edgeproof_runners.base import Arrays, Delegation, DeviceError, Job, Measurement, Timings
from edgeproof_runners.nvidia import conditions
from edgeproof_runners.nvidia.model import Model
from edgeproof_runners.spool import Spool

Provider = Literal["CPU", "CUDA", "Tensorrt"]

INSTALL_GPU = (
    'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
)


class OnnxRuntimeRunner:
    """On the CPU. Untimed, it runs the graph as written; timed, as an application would."""

    def __init__(self, *, timed: bool = True) -> None:
        self._timed = timed

    def __enter__(self) -> OnnxRuntimeRunner:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def run(self, job: Job) -> Measurement:
        return measure(job, "CPU", timed=self._timed)


def measure(job: Job, provider: Provider, *, timed: bool = True) -> Measurement:
    """Raises DeviceError where ONNX Runtime would fall back from the provider to the CPU."""
    import onnxruntime as ort

    start = time.perf_counter()
    session = _session(job, provider, optimize=timed)
    load_ms = (time.perf_counter() - start) * 1e3
    samples = iter(job.samples)
    first = next(samples)
    outputs = Spool(job.scratch / "outputs", [_run(session, first)])
    delegation = None if provider == "CPU" else _delegation(job, session.end_profiling(), provider)
    for sample in samples:
        outputs.append(_run(session, sample))
    timings, others = None, {}
    if timed and job.runs:
        total = _times(job, lambda: _run(session, first))
        compute = () if provider == "CPU" else _times(job, _bound_run(session, first))
        timings = Timings(total, compute, load_ms)
        if provider != "CPU":
            for name, batch in conditions.batches(job, Model.read(job.model), first):
                others[name] = Timings(_times(job, partial(_run, session, batch)))
    where = "this host's CPU" if provider == "CPU" else f"its {provider} provider"
    state = {"onnxruntime": ort.__version__, "host": f"{platform.system()} {platform.machine()}"}
    return Measurement(
        f"ONNX Runtime {ort.__version__} on {where}",
        outputs,
        timings,
        delegation,
        state=state,
        other_timings=others,
    )


def _session(job: Job, provider: Provider, *, optimize: bool) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    # Without this, int8 products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # The profile of the first run is what says where each node ran.
    options.enable_profiling = provider != "CPU"
    options.profile_file_prefix = str(job.scratch / "profile")
    wanted = f"{provider}ExecutionProvider"
    if wanted not in ort.get_available_providers():
        raise DeviceError(f"this ONNX Runtime has no {provider} provider. Run: {INSTALL_GPU}")
    with _failures(f"load {job.model.name}"):
        if provider != "CPU":
            ort.preload_dlls()  # The CUDA libraries that pip installed are on no search path.
        providers = _providers(job, provider)
        session = ort.InferenceSession(job.model, options, providers, enable_fallback=0)
    if session.get_providers()[0] != wanted:
        raise DeviceError(
            f"ONNX Runtime could not start its {provider} provider, and would have run without "
            "it. It needs an NVIDIA GPU with its driver, and the CUDA and cuDNN libraries "
            "(and TensorRT's, for that provider) on the library path. Run: edgeproof doctor"
        )
    return session


def _providers(job: Job, provider: Provider) -> list[tuple[str, dict[str, Any]]]:
    low = {"trt_fp16_enable": job.precision != "fp32", "trt_int8_enable": job.precision == "int8"}
    chain: list[tuple[str, dict[str, Any]]] = [
        ("TensorrtExecutionProvider", low),
        ("CUDAExecutionProvider", {"use_tf32": 0}),
        ("CPUExecutionProvider", {}),
    ]
    return chain[("Tensorrt", "CUDA", "CPU").index(provider) :]


@contextmanager
def _failures(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise DeviceError(f"ONNX Runtime could not {action}: {error}") from None


def _run(session: Any, sample: Arrays) -> Arrays:
    with _failures("run the model"):
        results = session.run(None, sample)
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def _bound_run(session: Any, sample: Arrays) -> Callable[[], None]:
    """A run whose inputs and outputs stay on the GPU."""
    import onnxruntime as ort

    binding = session.io_binding()
    with _failures("copy the inputs to the GPU"):
        for name, array in sample.items():
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0))
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda", 0)

    def run() -> None:
        with _failures("run the model"):
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

    return run


def _times(job: Job, run: Callable[[], object]) -> tuple[float, ...]:
    times = []
    for _ in range(job.warmup + job.runs):
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return tuple(times[job.warmup :])


def _delegation(job: Job, profile: str, wanted: Provider) -> Delegation:
    """A node that another provider ran has fallen back, even if that is CUDA's."""
    events = json.loads(Path(profile).read_bytes())
    ran = [
        (event["name"].removesuffix("_kernel_time"), provider.removesuffix("ExecutionProvider"))
        for event in events
        if (provider := event.get("args", {}).get("provider"))
        and not event["args"].get("op_name", "").startswith("Memcpy")
    ]
    if ran and all(provider == "CPU" for _, provider in ran):
        raise DeviceError("ONNX Runtime put every node on the CPU, so the GPU was not measured")
    is_off = [provider != wanted for _, provider in ran]
    partitions = sum(before and not now for before, now in zip([True, *is_off], is_off))
    left = {name: provider for name, provider in ran if provider != wanted}
    nodes = Model.read(job.model).nodes
    accelerated = frozenset(nodes).difference(left) if partitions or not left else frozenset()
    reasons = tuple((name, f"ONNX Runtime gave it to its {p} provider") for name, p in left.items())
    # A kernel that stands for several nodes has a name of its own, so `left` can hold more.
    count = max(min(len(accelerated), len(nodes) - len(left)), 0)
    return Delegation(len(nodes), count, partitions, accelerated, reasons)
