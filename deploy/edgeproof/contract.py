"""The types that pass between the pipeline and its targets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, TypeVar

from edgeproof.errors import Finding
from edgeproof.graph.cost import Costs
from edgeproof.graph.generation.chat import Chat
from edgeproof.graph.ports import Port
from edgeproof.profile.base import CalibrationMethod, Place, Precision
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment, Profile
from edgeproof_runners.base import Arrays, EnginePort, Measurement, Runner

if TYPE_CHECKING:
    from edgeproof.graph.ir import Graph


@dataclass(frozen=True)
class PlacedNode:
    """Where one operator of the converted model runs."""

    name: str
    operator: str
    source: str
    """The source model's node that it came from."""
    accelerated: bool
    reason: str = ""
    remedy: str = ""
    reads: tuple[int, ...] = ()
    """The positions, in the same list, of the operators whose results it reads."""
    products: int = 0
    """Its multiply-accumulates."""


@dataclass(frozen=True)
class Placement:
    evidence: Literal["predicted", "observed"]
    accelerator: str
    nodes: tuple[PlacedNode, ...]
    fallback_nodes: int
    """A runtime may give this count without saying which nodes they are."""
    partitions: int


@dataclass(frozen=True)
class Guard:
    """A form that is safe from rounding and costs kernels, and whether the model has it."""

    node: str
    operator: str
    kind: Literal["norm", "sum", "mean"]
    """A norm is rescaled, a deep sum is split into parts, or a norm's mean is taken off twice."""
    kept: bool
    basis: str
    """What decided: bounds, samples, simulation, kernel or setting."""
    reason: str


@dataclass(frozen=True)
class Signature:
    """One of several ways to call a converted model."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    placement: Placement


@dataclass(frozen=True)
class Artifact:
    """A converted model on disk."""

    path: Path
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    placement: Placement
    notes: tuple[Finding, ...] = ()
    """Rewrites that are not exact everywhere, and other things that the user should know."""
    ranges_measured: bool = False
    """Whether the conversion has held the calibration samples to half precision's range."""
    cost: Costs | None = None
    guards: tuple[Guard, ...] = ()
    signatures: tuple[Signature, ...] = ()
    """Where there are several. The ports above are then those of the last."""
    engine_ports: tuple[EnginePort, ...] = ()
    """As an engine would be built, where the file is for TensorRT."""
    needs_device: str = ""
    """Why no host can run it, if none can."""

    def at(self, signature: Signature) -> Artifact:
        ports = signature.inputs, signature.outputs
        return Artifact(
            self.path,
            *ports,
            signature.placement,
            (),
            self.ranges_measured,
            signatures=(signature,),
        )


@dataclass(frozen=True)
class Variant:
    """The model at one of several sizes."""

    name: str
    graph: Graph
    calibration: Iterable[Arrays] | None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Its inputs'. For a target that keeps sizes open, all the variants have one graph."""


@dataclass(frozen=True)
class Preprocessing:
    """The converted model takes `(pixel - mean) / std`, for pixels from 0 to 255."""

    channel_axis: int
    channel_order: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: str
    """As in a profile, or `processor` for the model's own way."""
    sizing: str
    """The same in words."""


@dataclass(frozen=True)
class Description:
    """What ports stand for, by the names that they have in the converted model."""

    pictures: dict[str, Preprocessing] = field(default_factory=dict)
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names along an output's last axis."""
    processors: dict[str, str] = field(default_factory=dict)
    """What makes an input of text or sound."""


BUNDLE = "model.litertlm"


@dataclass(frozen=True)
class Generating:
    """Says that a graph is of a whole context, and is to be run a step at a time."""

    prefill: tuple[int, ...]
    stops: tuple[int, ...]
    chat: Chat | None


@dataclass(frozen=True)
class Request:
    """What to convert for, with flags already laid over the profile."""

    profile: Profile
    deployment: Deployment
    device: Device
    calibration: Iterable[Arrays] | None = field(default=None, compare=False)
    """The user's own samples as the prepared graph's inputs; can be read more than once."""
    generating: Generating | None = None
    described: Description = field(default_factory=Description)


@dataclass(frozen=True)
class Settings:
    """What every target reads of a request. Each target's own type adds the keys that it reads.

    Under any other target such a key gets a warning, and has no effect.
    """

    INNER_KEYS: ClassVar[tuple[str, ...]] = ()
    """The same for single keys of a section that other targets read too, as `inputs.min_shape`."""

    precision: Precision
    keep_high: tuple[str, ...]
    padded_nms: bool
    calibration_method: CalibrationMethod
    calibration: Iterable[Arrays] | None

    @classmethod
    def of(cls: type[S], request: Request) -> S:
        """Each field is the key of its name in the target's section, the device or the profile."""
        keys = {**dict(request.profile), **dict(request.device), **dict(request.deployment)}
        keys |= {"calibration": request.calibration, "described": request.described}
        return cls(**{key.name: keys[key.name] for key in fields(cls)})


S = TypeVar("S", bound=Settings)


class Target(Protocol):
    """What `edgeproof.targets.load_target` gives."""

    DEFAULT_DEVICE: str

    def keeps_dynamic(self, request: Request, *, has_samples: bool) -> bool:
        """Whether inputs may keep symbolic dimensions in the prepared graph."""

    def convert(self, graph: Graph, request: Request, folder: Path) -> Artifact:
        """Write the converted model into an empty folder, or raise Refusal."""

    def convert_variants(
        self, variants: Sequence[Variant], request: Request, folder: Path
    ) -> Artifact:
        """The same for a file with a signature for each. The last is the largest."""

    def runner(self, request: Request, place: Place) -> Runner:
        """What runs the converted model there."""

    def layer_times(self, artifact: Artifact, measurement: Measurement) -> dict[str, float]:
        """The profiler's times in milliseconds, in the source's names as far as it tells them."""

    def observe(self, artifact: Artifact, measurement: Measurement) -> Placement:
        """The placement that the runtime reported, in the source's names; else the prediction."""
