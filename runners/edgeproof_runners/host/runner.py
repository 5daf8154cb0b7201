"""Takes a job through the child process, and labels what comes back."""

from __future__ import annotations

import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edgeproof_runners import litert, tokens
from edgeproof_runners.base import Arrays, Delegation, DeviceError, Job, Measurement, Timings
from edgeproof_runners.child import CallFailed
from edgeproof_runners.host import vulkan
from edgeproof_runners.host.process import LiteRtProcess
from edgeproof_runners.spool import Spool

_NO_DRIVER = (
    "This machine has no Vulkan driver that the GPU delegate can use, so the model ran on the CPU "
    "and its placement is only predicted. Install your GPU's Vulkan driver, or run "
    "`make lavapipe` in edgeproof's folder for a software one."
)
_SOFTWARE_GPU_BYTES = 3e9
_DYNAMIC = "it takes no model with a tensor whose size depends on the data"

_JOBS_IN_A_CHILD = 100
"""On lavapipe, each model leaves about 10 MB behind."""


class HostRunner:
    """One child process serves many jobs, and is replaced if it crashes or hangs.

    `timeout_s` limits each step: compiling the model, or running it once.
    """

    def __init__(self, gpu: bool, *, timeout_s: float = 1800) -> None:
        self._gpu, self._timeout_s = gpu, timeout_s
        self._drivers = vulkan.drivers() if gpu else []
        self._child: LiteRtProcess | None = None
        self._jobs = 0

    def __enter__(self) -> HostRunner:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child:
            self._child.close()

    def run(self, job: Job) -> Measurement:
        samples = Spool(job.scratch / "inputs", job.samples)
        job = replace(job, model=job.model.resolve())
        try:
            measurement = self._on_gpu(job, samples) if self._gpu else self._on_cpu(job, samples)
        except CallFailed as error:
            raise DeviceError(f"LiteRT could not run {job.model.name}: {error}") from None
        self._call("unload")
        self._jobs += 1
        if self._jobs % _JOBS_IN_A_CHILD == 0:
            self.__exit__()
        return measurement

    def _on_cpu(self, job: Job, samples: Spool) -> Measurement:
        _, load_ms = self._timed("load_on_cpu", job.model, job.signature, job.loop)
        outputs = self._outputs(samples, job.scratch / "outputs")
        times = self._times(job, samples)
        return Measurement(
            _runtime("on this host's CPU, one thread"),
            outputs,
            times and replace(times, load_ms=load_ms),
            peak_memory_bytes=self._call("peak_memory_bytes"),
            state=_state(),
            kernel_times=self._profile(job, samples, None),
        )

    def _on_gpu(self, job: Job, samples: Spool) -> Measurement:
        while self._drivers:
            child = self._living_child()
            child.log = ""
            try:
                delegation, compile_ms = self._timed(
                    "load_on_gpu", job.model, litert.gpu_mode(job), job.signature, job.loop
                )
            except CallFailed as error:
                if child.call("has_driver"):
                    return self._refused(job, samples, str(error))
                self._drivers.pop(0)
                if self._drivers:
                    child.close()  # A process cannot change its Vulkan loader.
            else:
                measurement = self._delegated(job, samples, child, delegation, compile_ms)
                return self._with_cpu_outputs(job, samples, measurement)
        # A time on the CPU would be taken for the GPU's.
        return replace(self._on_cpu(replace(job, runs=0), samples), warnings=(_NO_DRIVER,))

    def _delegated(
        self, job: Job, samples: Spool, child: LiteRtProcess, seen: Delegation, compile_ms: float
    ) -> Measurement:
        adapter = child.adapter or litert.UNKNOWN_ADAPTER
        chosen = _affordable(job, samples) if adapter.software and job.loop else samples
        outputs = self._outputs(chosen, job.scratch / "outputs")
        times = None if adapter.software else self._times(job, samples)
        measurement = Measurement(
            _runtime(
                f"GPU delegate on {adapter.name}" + f", {adapter.description}" * adapter.software
            ),
            outputs,
            times and replace(times, compile_ms=compile_ms),
            replace(seen, rejections=litert.rejections(child.log)),
            None if adapter.software else self._call("peak_memory_bytes"),
            state=_state() | {"gpu": adapter.name, "software_gpu": adapter.software},
            warnings=litert.warnings(child.log),
        )
        if not adapter.software:
            return replace(
                measurement, kernel_times=self._profile(job, samples, litert.gpu_mode(job))
            )
        if not job.is_profiled:
            return measurement
        # The first run has also laid the weights out.
        return replace(measurement, kernels=child.count_kernels(samples[0]) or None)

    def _profile(self, job: Job, samples: Spool, mode: str | None) -> list[tuple[str, float]]:
        if job.is_profiled:
            with suppress(CallFailed):  # The C API takes fewer kinds of port than the interpreter.
                return self._call("profile", job.model, mode, job.signature, samples[0])
        return []

    def _refused(self, job: Job, samples: Spool, reason: str) -> Measurement:
        total, dynamic = self._call("load_on_cpu", job.model, job.signature, job.loop)
        delegation, warnings = litert.refused(total, _DYNAMIC if dynamic else reason)
        measurement = self._on_cpu(replace(job, runs=0), samples)
        return replace(measurement, delegation=delegation, warnings=warnings)

    def _with_cpu_outputs(self, job: Job, samples: Spool, measurement: Measurement) -> Measurement:
        try:
            self._call("load_on_cpu", job.model, job.signature, job.loop)
            return replace(measurement, host_outputs=self._outputs(samples, job.scratch / "cpu"))
        except DeviceError as error:
            return measurement.warned(f"The same file does not run on the CPU: {error}")

    def _outputs(self, samples: Iterable[Arrays], folder: Path) -> Spool:
        return Spool(folder, (self._call("run", sample) for sample in samples))

    def _times(self, job: Job, samples: Spool) -> Timings | None:
        if not job.runs:
            return None
        if job.loop:
            return self._call("time_tokens", samples[0], job.warmup, job.runs)
        self._call("hold", samples[0])
        times = tuple(self._call("time_ms") for _ in range(job.warmup + job.runs))
        return Timings(times[job.warmup :])

    def _timed(self, method: str, *arguments: object) -> tuple[Any, float]:
        self._call("unload")
        start = time.perf_counter()
        return self._call(method, *arguments), (time.perf_counter() - start) * 1e3

    def _call(self, method: str, *arguments: object) -> Any:
        return self._living_child().call(method, *arguments)

    def _living_child(self) -> LiteRtProcess:
        if self._child is None or self._child.process.returncode is not None:
            driver = self._drivers[0] if self._drivers else vulkan.Driver()
            self._child = LiteRtProcess(driver, self._timeout_s)
        return self._child


def _affordable(job: Job, samples: Iterable[Arrays]) -> Iterator[Arrays]:
    """The first prompts. Each token reads all the weights, which takes a software GPU seconds."""
    read = 0
    for sample in samples:
        yield sample
        read += len(sample[tokens.REPLY]) * job.model.stat().st_size
        if read > _SOFTWARE_GPU_BYTES:
            return


def _runtime(where: str) -> str:
    return f"LiteRT {version('ai-edge-litert')} {where}"


def _state() -> dict[str, Any]:
    return {
        "litert": version("ai-edge-litert"),
        "host": f"{platform.system()} {platform.machine()}",
    }
