"""Builds and measures on the machine that we run on: a PC with a CUDA GPU, or a Jetson."""

from __future__ import annotations

import logging
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from edgeproof_runners.base import DeviceError, Job, Measurement, Timings
from edgeproof_runners.child import isolated
from edgeproof_runners.lock import device_lock
from edgeproof_runners.nvidia import needs, onnx_runtime, placement, tegra
from edgeproof_runners.nvidia.builder import Library, build
from edgeproof_runners.nvidia.execution import Execution, cuda_context
from edgeproof_runners.nvidia.recipe import ENGINE_SUFFIXES, Options, Recipe
from edgeproof_runners.nvidia.store import Built, reuse_or_build
from edgeproof_runners.spool import Spool

_log = logging.getLogger(__name__)

_PROFILED_RUNS = 10


class LocalRunner:
    def __init__(self, options: Options, runtime: needs.Runtime = "tensorrt") -> None:
        self._held = ExitStack()
        self._options, self._runtime = options, runtime

    def __enter__(self) -> LocalRunner:
        self._gpu = needs.require(self._runtime)
        self._options.check_gpu(self._gpu)
        self._held.enter_context(device_lock("the local CUDA GPU"))
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def run(self, job: Job) -> Measurement:
        scratch = job.scratch.resolve()
        samples = Spool(scratch / "inputs", job.samples)
        job = replace(job, model=job.model.resolve(), samples=samples, scratch=scratch)
        if self._runtime.startswith("onnxruntime"):
            if self._options.dla_core is not None:
                raise DeviceError(f"{self._runtime} cannot use a DLA: set the runtime to tensorrt")
            measured = _in_onnx_runtime(job, "CUDA" if "cuda" in self._runtime else "Tensorrt")
            return replace(measured, state={**measured.state, "gpu": self._gpu})
        _log.info("Building and running the engine on %s", self._gpu)
        module = self._runtime.replace("-", "_")
        measured = isolated("TensorRT", measure, job, self._options, module)
        wanted = job.runs and job.model.suffix not in ENGINE_SUFFIXES
        return _with_baseline(job, measured) if wanted else measured


def measure(job: Job, options: Options, module: str) -> Measurement:
    """Build the engine unless there is one, run every sample, and time the first."""
    try:
        library, cuda = Library(import_module(module)), import_module("pycuda.driver")
    except ImportError as error:
        raise DeviceError(f"{module} or pycuda is installed, but does not load: {error}") from None
    sample = next(iter(job.samples))
    with cuda_context(cuda) as device:
        state = _describe(library, cuda, device)
        recipe, built = None, Built(job.model)
        if job.model.suffix not in ENGINE_SUFFIXES:
            recipe = Recipe.of(job, sample, options, library.release)
            builder = partial(build, library, recipe)
            built = reuse_or_build(recipe, ascii(state), job.scratch / "engine", builder)
        start = time.perf_counter()
        with Execution(library, cuda, built.engine.read_bytes(), options.dla_core) as execution:
            load_ms = (time.perf_counter() - start) * 1e3
            execution.bind([*recipe.inputs, *recipe.outputs] if recipe else [])
            outputs = Spool(job.scratch / "outputs", map(execution.run, job.samples))
            timings = None
            if job.runs:
                execution.stage(sample)
                with _monitored(job.scratch, state):
                    steps = [execution.step() for _ in range(job.warmup + job.runs)]
                total, compute = zip(*steps[job.warmup :])
                layers = execution.layer_times(_PROFILED_RUNS)
                timings = Timings(total, compute, load_ms, built.compile_ms, layers)
            layer_info = execution.layer_info()
            memory = built.engine.stat().st_size + execution.scratch_bytes()
    nodes, dla = recipe.model.nodes if recipe else (), options.dla_core is not None
    return Measurement(
        f"{library.name} on {state['gpu']}" + f", DLA core {options.dla_core}" * dla,
        outputs,
        timings,
        placement.delegation(nodes, layer_info, built.log, dla=dla),
        memory,
        state=state | {"engine_reused": built.compile_ms is None},
        throttled=tegra.is_throttled(state),
        files=(built.engine,) if recipe else (),
    )


def _describe(library: Library, cuda: Any, device: Any) -> dict[str, Any]:
    state = {
        "gpu": device.name(),
        "compute_capability": ".".join(map(str, device.compute_capability())),
        "gpu_memory_bytes": device.total_memory(),
        "cuda_driver": cuda.get_driver_version(),
        "tensorrt": library.trt.__version__,
    }
    if shutil.which("tegrastats"):
        said = subprocess.run(["sh", "-c", tegra.DESCRIBE], capture_output=True, text=True)
        state |= tegra.description(said.stdout)
    return state


@contextmanager
def _monitored(folder: Path, state: dict[str, Any]) -> Iterator[None]:
    """On a Jetson, add to the state what tegrastats reads meanwhile."""
    if not shutil.which("tegrastats"):
        yield
        return
    log = folder / "tegrastats.log"
    log.touch()
    # It ends with its pipe, and so with us, however we end.
    script = f"{tegra.MONITOR} read -r _; kill $!"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, cwd=folder):
        yield
    state |= tegra.readings(log.read_text())


def _in_onnx_runtime(job: Job, provider: onnx_runtime.Provider) -> Measurement:
    # The TensorRT provider has no option for TF32, so the driver's own switch turns it off.
    return isolated("ONNX Runtime", onnx_runtime.measure, job, provider, NVIDIA_TF32_OVERRIDE="0")


def _with_baseline(job: Job, measured: Measurement) -> Measurement:
    """Time the same file in ONNX Runtime on the same GPU, where that is installed."""
    if not needs.onnxruntime_gpu().present:
        return measured
    _log.info("Timing ONNX Runtime's CUDA provider, to compare")
    (scratch := job.scratch / "baseline").mkdir()
    try:
        first = [next(iter(job.samples))]
        timings = _in_onnx_runtime(replace(job, samples=first, scratch=scratch), "CUDA").timings
    except DeviceError as error:
        return measured.warned(f"There is no baseline to compare with: {error}")
    return replace(measured, baselines={"ONNX Runtime CUDA": timings} if timings else {})
