"""Builds and measures on the machine that we run on: a PC with a CUDA GPU, or a Jetson."""

from __future__ import annotations

import logging
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from edgeproof_runners.base import Arrays, DeviceError, Job, Measurement, Timings
from edgeproof_runners.child import isolated
from edgeproof_runners.lock import device_lock
from edgeproof_runners.nvidia import conditions, needs, onnx_runtime, placement, power, tegra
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
        with ExitStack() as stack:
            stack.enter_context(device_lock("the local CUDA GPU"))
            stack.enter_context(power.mode(self._options.power_mode, _shell))
            self._held = stack.pop_all()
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
            if self._options.cuda_graph and job.runs:
                measured = measured.warned("`engine.cuda_graph` is TensorRT's, so none was used.")
            return replace(measured, state={**measured.state, "gpu": self._gpu})
        _log.info("Building and running the engine on %s", self._gpu)
        module = self._runtime.replace("-", "_")
        measured = isolated("TensorRT", measure, job, self._options, module)
        wanted = job.runs and job.model.suffix not in ENGINE_SUFFIXES
        return _with_baseline(job, measured) if wanted else measured


def measure(job: Job, options: Options, module: str) -> Measurement:
    """Build the engine unless there is one, run every sample, and time the first."""
    try:
        library, cuda = (
            Library(import_module(module), options.plugins),
            import_module("pycuda.driver"),
        )
    except ImportError as error:
        heading = f"{module} or pycuda is installed, but does not load: {error}"
        raise DeviceError("\n  ".join([heading, *needs.dla_compiler_remedy(heading)])) from None
    sample = next(iter(job.samples))
    with cuda_context(cuda) as device:
        state = _describe(library, cuda, device)
        recipe, built = None, Built(job.model)
        if job.model.suffix not in ENGINE_SUFFIXES:
            recipe = Recipe.of(job, sample, options, library.release)
            builder = partial(build, library, recipe)
            built = reuse_or_build(recipe, ascii(state), job.scratch / "engine", builder)
        warnings = [] if library.is_rtx else list(options.version_warnings(library.release))
        planned = [*recipe.inputs, *recipe.outputs] if recipe else []
        start = time.perf_counter()
        with Execution(library, cuda, built.engine.read_bytes(), options.dla_core) as execution:
            load_ms = (time.perf_counter() - start) * 1e3
            execution.bind(planned)
            execution.use_profile(recipe.profile_of(job.signature) if recipe else 0)
            outputs = Spool(job.scratch / "outputs", map(execution.run, job.samples))
            timings, others = None, {}
            if job.runs:
                timed = partial(_timed, job, options, warnings, execution)
                with _monitored(job.scratch, state, warnings, dla=options.dla_core is not None):
                    timings = timed(sample)
                for name, batch in conditions.batches(job, recipe.model, sample) if recipe else ():
                    others[name] = timed(batch)
                if options.both_dla_cores and not job.times_only:
                    core = int(not options.dla_core)
                    with Execution(library, cuda, built.engine.read_bytes(), core) as other:
                        other.bind(planned)
                        other.stage(sample)
                        others[conditions.BOTH_CORES] = timed(sample, beside=other)
                execution.stage(sample)
                layers = execution.layer_times(_PROFILED_RUNS)
                timings = Timings(
                    timings.total_ms, timings.compute_ms, load_ms, built.compile_ms, layers
                )
            layer_info = execution.layer_info()
            memory = built.engine.stat().st_size + execution.scratch_bytes()
    nodes, dla = recipe.model.nodes if recipe else (), options.dla_core is not None
    log = job.scratch / "tegrastats.log"
    return Measurement(
        f"{library.name} on {state['gpu']}" + f", DLA core {options.dla_core}" * dla,
        outputs,
        timings,
        placement.delegation(nodes, layer_info, built.log, dla=dla),
        memory,
        state=state | {"engine_reused": built.compile_ms is None},
        throttled=tegra.is_throttled(state),
        temperatures_c=tegra.temperatures_c(log.read_text()) if log.exists() else (),
        warnings=tuple(dict.fromkeys(warnings)),
        files=recipe.delivered(built.engine) if recipe else (),
        other_timings=others,
        ports=recipe.ports if recipe else (),
    )


def _timed(
    job: Job,
    options: Options,
    warnings: list[str],
    execution: Execution,
    sample: Arrays,
    beside: Execution | None = None,
) -> Timings:
    """`beside` runs at the same time as each step."""
    execution.stage(sample)
    steps = []
    with execution.as_graph() if options.cuda_graph else nullcontext(True) as as_asked:
        warnings += [] if as_asked else [conditions.NO_GRAPH]
        for _ in range(job.warmup + job.runs):
            if beside:
                beside.launch()
            steps.append(execution.step())
            if beside:
                beside.wait()
    total, compute = zip(*steps[job.warmup :])
    return Timings(total, compute)


def _shell(script: str) -> str:
    return subprocess.run(["sh", "-c", script], capture_output=True, errors="replace").stdout


def _describe(library: Library, cuda: Any, device: Any) -> dict[str, Any]:
    state = {
        "gpu": device.name(),
        "compute_capability": ".".join(map(str, device.compute_capability())),
        "gpu_memory_bytes": device.total_memory(),
        "cuda_driver": cuda.get_driver_version(),
        "tensorrt": library.trt.__version__,
    }
    if shutil.which("tegrastats"):
        state |= tegra.description(_shell(tegra.DESCRIBE))
    return state


@contextmanager
def _monitored(
    folder: Path, state: dict[str, Any], warnings: list[str], *, dla: bool
) -> Iterator[None]:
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
    warnings += tegra.caveats(log.read_text(), dla=dla)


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
        brief = replace(job, samples=first, scratch=scratch, times_only=True)
        timings = _in_onnx_runtime(brief, "CUDA").timings
    except DeviceError as error:
        return measured.warned(f"There is no baseline to compare with: {error}")
    return replace(measured, baselines={"ONNX Runtime CUDA": timings} if timings else {})
