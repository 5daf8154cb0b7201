"""One input, and what the delivered file gives for it on the CPU."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array
from edgeproof.graph.ports import Port
from edgeproof.profile.ports import Input
from edgeproof.report.model import Report
from edgeproof.samples.random import random_samples
from edgeproof.samples.slots import Slot
from edgeproof_runners import tokens
from edgeproof_runners.base import Arrays, DeviceError, Job, Runner


@dataclass(frozen=True)
class Golden:
    model: str
    signature: str | None
    inputs: Arrays
    outputs: Arrays
    is_checked_sample: bool

    @classmethod
    def of(cls, report: Report, folder: Path, scratch: Path) -> "Golden":
        model = "model.tflite" if report.target == "android" else "model.onnx"
        if model not in (file.name for file in report.converted):
            raise InputError(
                f"{folder} holds only an engine, which no host can run for its outputs"
            )
        if report.sample:
            inputs = dict(np.load(io.BytesIO(base64.b64decode(report.sample))))
        else:
            inputs = {p.name_in_file: _made_up(p, report) for p in report.inputs if not p.omitted}
        signature = report.signatures[-1].name if report.signatures else None
        job = Job(folder / model, [inputs], scratch, signature=signature)
        try:
            with _runner(report) as runner:
                outputs = runner.run(job).outputs[0]
        except DeviceError as error:
            raise InputError(f"this host cannot compute the golden output: {error}") from error
        kept = {name: x for name, x in outputs.items() if not _is_state(name, report)}
        return cls(model, signature, inputs, kept, bool(report.sample))

    @property
    def keys(self) -> dict[str, str]:
        """Each output's name in golden.npz: its own, unless an input has that too."""
        return {name: name + ":output" * (name in self.inputs) for name in self.outputs}

    @property
    def arrays(self) -> Arrays:
        return self.inputs | {self.keys[name]: x for name, x in self.outputs.items()}


def _is_state(name: str, report: Report) -> bool:
    return bool(report.generated) and tokens.is_state(name)


def _made_up(port: Port, report: Report) -> Array:
    shape = tuple(size if isinstance(size, int) else 1 for size in port.shape)
    if _is_state(port.name, report):
        return np.zeros(shape, port.dtype)
    return random_samples({"": Slot("", np.dtype(port.dtype), shape, Input())}).read(0)[""]


def _runner(report: Report) -> Runner:
    if report.target == "android":
        from edgeproof_runners.host import HostRunner

        return HostRunner(gpu=False)
    from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner

    return OnnxRuntimeRunner(timed=False)
