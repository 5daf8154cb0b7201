"""A compiled file on a phone's NPU, set up as LiteRT's own `run_model` instructions have it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeproof_runners.adb import AdbRunner
from edgeproof_runners.adb.client import quote
from edgeproof_runners.adb.workspace import Result, Workspace
from edgeproof_runners.base import Arrays, DeviceError, Job, Measurement
from edgeproof_runners.npu.model_file import ModelFile
from edgeproof_runners.npu.runners import source_of
from edgeproof_runners.npu.vendor import known_socs

_SOC = "ro.soc.model"


@dataclass
class NpuPhone(AdbRunner):
    soc: str = ""
    libraries: Sequence[Path] = ()
    """The folders that hold the vendor's files."""

    def __enter__(self) -> NpuPhone:
        if self.accelerator != AdbRunner.accelerator:
            raise DeviceError(f"adb.accelerator is {self.accelerator}, but the device has `npu`")
        # A profile may name a variant, such as SM8650P.
        self.properties = {_SOC: self.soc, **self.properties}
        if not self.properties[_SOC].upper().startswith(self.soc):
            raise DeviceError(f"a file for the {self.soc} cannot run on a {self.properties[_SOC]}")
        super().__enter__()
        try:
            self._kit = replace(self._kit, libraries=(*self._kit.libraries, *self._vendor_files()))
        except DeviceError:
            self.__exit__()
            raise
        return self

    def _vendor_files(self) -> list[Path]:
        found = {
            name: next((f / name for f in self.libraries if (f / name).is_file()), None)
            for name in known_socs()[self.soc].phone_libraries(self.soc)
        }
        if missing := [name for name, path in found.items() if path is None]:
            raise DeviceError(
                f"the {self.soc}'s NPU needs {', '.join(missing)} on the phone\n"
                "  Name the folders that hold their Android builds in the device profile's "
                "`npu.libraries`. To check the model without a phone, pass --on host."
            )
        return list(filter(None, found.values()))

    def _measure(self, space: Workspace, job: Job, samples: Sequence[Arrays]) -> Measurement:
        compiled = ModelFile(job.model).graph(job.signature).delegation
        measurement = super()._measure(space, job, samples)
        found = self._found
        return replace(
            measurement,
            runtime=f"LiteRT on the NPU of {found.model} ({found.soc})",
            delegation=compiled,
        )

    def _execute(
        self, space: Workspace, accelerator: str, job: Job, samples: int, *, profiled: bool = False
    ) -> Result:
        if accelerator == "cpu":
            return super()._execute(space, accelerator, job, samples)
        wanted = ModelFile(job.model).graph(job.signature).delegation.partitions
        try:
            result = super()._execute(space, "npu+cpu", job, samples)
        except DeviceError as error:
            raise DeviceError(f"the model did not run on the NPU: {error}") from None
        # Nothing else can run a partition, so where LiteRT has no metrics, success is the proof.
        taken = result.values.get("accelerated", wanted)
        if taken < wanted:
            raise DeviceError(f"the NPU took {taken} of the model's {wanted} partitions")
        counts = {"nodes": result.operators, "accelerated": taken, "partitions": wanted}
        return replace(result, values=result.values | counts)

    def _with_cpu_baseline(self, space: Workspace, job: Job, gpu: Measurement) -> Measurement:
        if (plain := source_of(job.model)) is None:
            return gpu
        self._phone.shell(quote("rm", space.folder / "model.tflite"))
        space.install(plain, "model.tflite")
        return super()._with_cpu_baseline(space, job, gpu)

    def _with_profile(self, space: Workspace, job: Job, timed: Measurement) -> Measurement:
        return timed  # LiteRT's profiler sees a partition as one node.

    def _with_host_outputs(
        self, job: Job, samples: Sequence[Arrays], measurement: Measurement
    ) -> Measurement:
        if (plain := source_of(job.model)) is None:
            return measurement
        return super()._with_host_outputs(replace(job, model=plain), samples, measurement)
