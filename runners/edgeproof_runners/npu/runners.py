"""Taking a job to an NPU. A compiled file's source lies beside it, for the CPU to run."""

from __future__ import annotations

import platform
from dataclasses import replace
from pathlib import Path

from edgeproof_runners.base import DeviceError, Job, Measurement, Runner, Wrapper
from edgeproof_runners.host import HostRunner
from edgeproof_runners.npu.compilation import COMPILED, PLAIN, compile_file
from edgeproof_runners.npu.model_file import ModelFile
from edgeproof_runners.npu.toolkit import Toolkit
from edgeproof_runners.spool import Spool


def source_of(model: Path) -> Path | None:
    plain = model.with_name(PLAIN)
    return plain if model.name == COMPILED and plain.is_file() else None


class Uncompiled(Wrapper):
    """Gives a runner for the CPU the file that was compiled."""

    def run(self, job: Job) -> Measurement:
        return self.inner.run(replace(job, model=source_of(job.model) or job.model))


class Compiled(Wrapper):
    """Gives a runner for the NPU a file for its SoC, by compiling another tool's if need be."""

    def __init__(self, inner: Runner, toolkit: Toolkit) -> None:
        super().__init__(inner)
        self._toolkit = toolkit

    def __exit__(self, *exception: object) -> None:
        self._toolkit.close()
        super().__exit__(*exception)

    def run(self, job: Job) -> Measurement:
        file, soc = ModelFile(job.model), self._toolkit.soc
        if file.soc not in (None, soc):
            raise DeviceError(f"{job.model.name} was compiled for the {file.soc}, not the {soc}")
        if file.soc or any(graph.delegation.partitions for graph in file.graphs):
            return self._run(job)
        compiled = job.scratch / COMPILED
        compile_file(self._toolkit, job.model, compiled)
        compiled.with_name(PLAIN).symlink_to(job.model.absolute())
        return replace(self._run(replace(job, model=compiled)), files=(compiled,))

    def _run(self, job: Job) -> Measurement:
        if not ModelFile(job.model).graph(job.signature).delegation.partitions:
            raise DeviceError(f"no operator of {job.model.name} is on the NPU")
        return self.inner.run(job)


class EmulatorRunner:
    """The vendor's emulator gives the NPU's values, and no latency."""

    def __init__(self, toolkit: Toolkit) -> None:
        self._toolkit, self._host = toolkit, HostRunner(gpu=False)

    def __enter__(self) -> EmulatorRunner:
        self._toolkit.require()
        return self

    def __exit__(self, *exception: object) -> None:
        self._host.__exit__(*exception)

    def run(self, job: Job) -> Measurement:
        toolkit, samples = self._toolkit, Spool(job.scratch / "inputs", job.samples)
        measurement = Measurement(
            f"{toolkit.vendor.NAME}'s emulator of the {toolkit.soc}'s NPU",
            toolkit.emulate(job.model, job.signature, samples, job.scratch / "outputs"),
            delegation=ModelFile(job.model).graph(job.signature).delegation,
            state={"soc": toolkit.soc, "host": platform.platform(), **toolkit.require()},
            values="emulated",
        )
        if (plain := source_of(job.model)) is None:
            return measurement
        try:
            on_cpu = self._host.run(job.untimed(plain, samples, "host"))
        except DeviceError as error:
            return measurement.warned(f"{PLAIN} does not run on the CPU: {error}")
        return replace(measurement, host_outputs=on_cpu.outputs)
