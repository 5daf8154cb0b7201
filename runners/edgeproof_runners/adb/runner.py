"""Takes a job through a phone, and labels what comes back."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, Literal

from edgeproof_runners import litert
from edgeproof_runners.adb import discovery, health, kit, log
from edgeproof_runners.adb.client import Phone
from edgeproof_runners.adb.workspace import GpuRefused, Result, Workspace, workspace
from edgeproof_runners.base import Arrays, DeviceError, Job, Measurement
from edgeproof_runners.host import HostRunner
from edgeproof_runners.lock import device_lock
from edgeproof_runners.spool import Spool

_log = logging.getLogger(__name__)

# The CPU can be far slower than the GPU, and only its median is wanted.
_BASELINE_WARMUP, _BASELINE_RUNS = 2, 10
_THROTTLING = 4
_NO_PLACEMENT = "This build of LiteRT does not say where the nodes ran, so placement is predicted."


@dataclass
class AdbRunner:
    """The fields are those of a device profile's `adb` section, and its `litert.version`."""

    serial: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    accelerator: Literal["gpu+cpu", "gpu", "cpu"] = "gpu+cpu"
    cpu_threads: int = 4
    cool_down_s: float = 120
    timeout_s: float = 600
    folder: str = "/data/local/tmp"
    version: str | None = None

    def __enter__(self) -> AdbRunner:
        phones = discovery.attached(self.serial or os.environ.get("ANDROID_SERIAL"))
        self._found = discovery.choose(phones, self.properties)
        self._phone = Phone(self._found.serial, self.timeout_s)
        self._kit = kit.get(self._found.properties.get("ro.product.cpu.abi", ""), self.version)
        # adb's serial differs between USB and Wi-Fi, and the phone's own does not.
        identity = self._found.properties.get("ro.serialno") or self._found.serial
        self._held = ExitStack()
        self._held.enter_context(device_lock(f"phone {identity}"))
        self._host = self._held.enter_context(HostRunner(gpu=False))
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def run(self, job: Job) -> Measurement:
        samples = Spool(job.scratch / "inputs", job.samples)
        with workspace(self._phone, PurePosixPath(self.folder, "edgeproof"), job.scratch) as space:
            _log.info("Uploading to %s", self._found.serial)
            space.install(self._kit.program, "runner")
            self._hashes = {
                file.name: space.install(file, file.name) for file in self._kit.libraries
            }
            space.install(job.model, "model.tflite")
            space.send(samples, job.loop)
            if job.sustain_s:
                return self._sustain(space, job)
            measurement = self._measure(space, job, samples)
            if (
                measurement.timings
                and measurement.delegation
                and measurement.delegation.accelerated
            ):
                measurement = self._with_cpu_baseline(space, job, measurement)
            if measurement.timings and job.is_profiled:
                measurement = self._with_profile(space, job, measurement)
        return self._with_host_outputs(job, samples, measurement)

    def _measure(self, space: Workspace, job: Job, samples: Sequence[Arrays]) -> Measurement:
        before = health.cool_down(self._phone, self.cool_down_s if job.runs else 0)
        _log.info("Running on %s", self._found.serial)
        try:
            result = self._execute(space, self.accelerator, job, len(samples))
            delegation, warnings = result.delegation, litert.warnings(result.log)
            if delegation is None and self.accelerator != "cpu":
                warnings += (_NO_PLACEMENT,)
        except GpuRefused as refusal:
            if self.accelerator == "gpu":
                raise
            result = self._execute(space, "cpu", job, len(samples))
            total = result.delegation.total if result.delegation else result.operators
            delegation, warnings = litert.refused(total, refusal.reason)
        after = health.read(self._phone)
        on_gpu = delegation.accelerated > 0 if delegation else self.accelerator != "cpu"
        back_end = log.back_end(result.log) if on_gpu else None
        if back_end == "OpenGL":
            warnings += (log.OPENGL,)
        unit = "GPU delegate" + f" ({back_end})" * bool(back_end) if on_gpu else "CPU"
        measurement = Measurement(
            f"LiteRT {unit} on {self._found.model} ({self._found.soc})",
            Spool(job.scratch / "outputs", space.outputs(result, samples)),
            result.timings,
            delegation,
            result.peak_memory_bytes,
            self._identity()
            | {"back_end": back_end, "before": asdict(before), "after": asdict(after)},
            (*warnings, *(health.caveats(before, after) if job.runs else ())),
            throttled=bool(job.runs and (before.thermal_status or after.thermal_status)),
        )
        simulator = self._simulator(result, on_gpu)
        return _without_latency(measurement, simulator) if simulator else measurement

    def _sustain(self, space: Workspace, job: Job) -> Measurement:
        """A phone that throttles can take several times as long as was planned."""
        patient = replace(space, extra_s=_THROTTLING * job.sustain_s)
        with health.watched(self._phone, job.sustain_s) as temperatures:
            try:
                result = self._execute(patient, self.accelerator, job, samples=0)
            except GpuRefused:
                result = self._execute(patient, "cpu", job, samples=0)
        return Measurement("", (), result.timings, temperatures_c=temperatures)

    def _execute(
        self, space: Workspace, accelerator: str, job: Job, samples: int, *, profiled: bool = False
    ) -> Result:
        return space.execute(
            (accelerator, litert.gpu_mode(job), self.cpu_threads, samples, job.warmup, job.runs),
            ["--tokens"] if job.loop else [job.signature] if job.signature else [],
            profiled=profiled,
        )

    def _with_cpu_baseline(self, space: Workspace, job: Job, gpu: Measurement) -> Measurement:
        hot = health.cool_down(self._phone, self.cool_down_s).thermal_status
        _log.info("Timing the phone's CPU")
        brief = replace(job, warmup=_BASELINE_WARMUP, runs=min(job.runs, _BASELINE_RUNS))
        try:
            timings = self._execute(space, "cpu", brief, samples=0).timings
        except DeviceError as error:
            return gpu.warned(f"The phone's CPU could not be timed: {error}")
        name = f"the phone's {'throttled ' if hot else ''}CPU on {self.cpu_threads} threads"
        return replace(gpu, baselines={name: timings} if timings else {})

    def _with_profile(self, space: Workspace, job: Job, timed: Measurement) -> Measurement:
        """In a load of its own, as the profiler slows the runs."""
        _log.info("Profiling on %s", self._found.serial)
        is_refused = timed.delegation and not timed.delegation.accelerated
        accelerator, once = (
            "cpu" if is_refused else self.accelerator,
            replace(job, warmup=0, runs=1),
        )
        try:
            result = self._execute(space, accelerator, once, samples=0, profiled=True)
        except DeviceError as error:
            return timed.warned(f"The layers could not be timed: {error}")
        return replace(timed, kernel_times=litert.kernel_times(result.values.get("events", ())))

    def _with_host_outputs(
        self, job: Job, samples: Sequence[Arrays], measurement: Measurement
    ) -> Measurement:
        _log.info("Running the same file on this host's CPU")
        try:
            on_host = self._host.run(job.untimed(job.model, samples, "host"))
        except DeviceError as error:
            return measurement.warned(f"The same file does not run on this host's CPU: {error}")
        return replace(measurement, host_outputs=on_host.outputs)

    def _simulator(self, result: Result, on_gpu: bool) -> str | None:
        """What stood in for the hardware, if anything did."""
        if any(self._found.properties.get(f"ro.{k}.qemu") == "1" for k in ("boot", "kernel")):
            return "an emulator"
        adapter = litert.adapter(result.log)
        software = adapter and adapter.software and on_gpu
        return "a software GPU" if software else None

    def _identity(self) -> dict[str, Any]:
        found = self._found
        return {
            "litert": self._kit.version,
            "libraries_sha256": self._hashes,
            "serial": found.serial,
            "model": found.model,
            "soc": found.soc,
            "android": found.android,
            "build": found.properties.get("ro.build.fingerprint", ""),
        }


def _without_latency(measurement: Measurement, simulator: str) -> Measurement:
    return replace(
        measurement,
        runtime=f"{measurement.runtime}, {simulator}",
        timings=None,
        peak_memory_bytes=None,
        software_timings=measurement.timings,
    )
