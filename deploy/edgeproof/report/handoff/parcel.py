"""A report, as the hand-off's templates read it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeproof.checks.limits import DEFAULTS, grade_of
from edgeproof.contract import Preprocessing
from edgeproof.graph.ports import Port
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment
from edgeproof.profile.reader import built_in_devices, read_device
from edgeproof.report.handoff.golden import Golden
from edgeproof.report.model import Report
from edgeproof.targets import load_target


@dataclass(frozen=True)
class Tensor:
    port: Port
    name: str
    """As the file has it."""
    word: str
    """For it in code. The prefix keeps it from being any language's keyword."""
    index: int
    picture: Preprocessing | None
    limit: float
    """The error that the accelerator may show on the golden sample."""

    @property
    def count(self) -> int | None:
        sizes = [size for size in self.port.shape if isinstance(size, int)]
        return math.prod(sizes) if len(sizes) == len(self.port.shape) else None

    @property
    def sides(self) -> tuple[int, ...]:
        """A picture's channels, height and width."""
        assert self.picture
        _, *sizes = (size if isinstance(size, int) else 0 for size in self.port.shape)
        return sizes.pop(self.picture.channel_axis - 1), *sizes


@dataclass(frozen=True)
class Call:
    signature: str
    word: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


@dataclass(frozen=True)
class Part:
    """What one target adds."""

    files: Mapping[str, bytes]
    section: str
    """Its part of the README, in Markdown."""
    engine: Mapping[str, object] | None = None
    """How check.py runs an engine."""


@dataclass(frozen=True)
class Parcel:
    report: Report
    folder: Path
    golden: Golden
    deployment: Deployment
    device: Device
    calls: list[Call] = field(default_factory=list)
    """The last is the golden sample's."""

    @classmethod
    def of(cls, report: Report, folder: Path, golden: Golden) -> "Parcel":
        parcel = cls(report, folder, golden, Deployment(**report.settings), _device(report))
        signatures = [(x.name, x.inputs, x.outputs) for x in report.signatures]
        for name, inputs, outputs in signatures or [("", report.inputs, report.outputs)]:
            tensors = parcel._tensors(inputs, "in"), parcel._tensors(outputs, "out")
            parcel.calls.append(Call(name, _word(name), *tensors))
        return parcel

    @property
    def word(self) -> str:
        """For the model's class."""
        return "Edge" + (_word(Path(self.report.job).stem) or "Model")

    @property
    def grade(self) -> str:
        return next((x.grade for x in self.report.accuracy), grade_of(self.deployment))

    def _tensors(self, ports: Iterable[Port], prefix: str) -> list[Tensor]:
        tensors: list[Tensor] = []
        for index, port in enumerate(port for port in ports if not port.omitted):
            name, word = port.name_in_file, prefix + _word(port.name_in_file)
            while word == prefix or word in (tensor.word for tensor in tensors):
                word += str(index)
            picture = self.report.described.pictures.get(name) if prefix == "in" else None
            tensors.append(Tensor(port, name, word, index, picture, self._limit(port)))
        return tensors

    def _limit(self, port: Port) -> float:
        gate = "relative_l2" if "float" in port.dtype else "mismatches"
        own = (c.limit for c in self.report.checks if (c.gate, c.output) == (gate, port.name))
        return max([DEFAULTS[self.grade][gate], *filter(None, own)])


def _word(name: str) -> str:
    return "".join(part[0].upper() + part[1:] for part in re.findall(r"[A-Za-z0-9]+", name))[-48:]


def _device(report: Report) -> Device:
    """An earlier release's report has only the device's name."""
    if report.toolchain:
        return Device(targets=(report.target,), **report.toolchain)
    is_built_in = report.device in built_in_devices()
    return read_device(report.device if is_built_in else load_target(report.target).DEFAULT_DEVICE)
