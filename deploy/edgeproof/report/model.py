"""The content of report.json. Within one `format`, fields are added but never changed."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgeproof.checks.accuracy import OutputAccuracy
from edgeproof.checks.gates import Check
from edgeproof.contract import Description, Guard, PlacedNode, Placement
from edgeproof.errors import Finding
from edgeproof.graph.cost import Costs
from edgeproof.graph.ports import Port
from edgeproof.profile.base import Place, Precision, TargetName
from edgeproof_runners.base import EnginePort, Stretch, Values

FORMAT = 1

Verdict = Literal["passed", "failed", "not checked"]


@dataclass(frozen=True)
class File:
    name: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> File:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return cls(path.name, path.stat().st_size, digest.hexdigest())


@dataclass(frozen=True)
class SampleSet:
    description: str
    count: int
    random: bool


@dataclass(frozen=True)
class Latency:
    """Upload, compute and readback, after the warm-up."""

    min_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    samples_ms: tuple[float, ...]
    compute_ms: tuple[float, ...] = ()
    """Each run without its transfers, where the runtime tells them apart."""
    load_ms: float | None = None
    compile_ms: float | None = None
    layers_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerError:
    """How far one node's result is from the source's, in relative L2."""

    node: str
    operator: str
    error: float
    own_error: float | None = None
    """The part that the node did not inherit."""
    cause: str = ""


@dataclass(frozen=True)
class Picture:
    """One output for one sample, as PNG files in base64."""

    output: str
    sample: str
    source: str
    target: str
    difference: str
    largest_difference: float
    """What white stands for in `difference`."""


@dataclass(frozen=True)
class SignatureResult:
    """One of a model's several signatures."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    fallback_nodes: int
    accuracy: tuple[OutputAccuracy, ...] = ()
    latency: Latency | None = None
    kernels: int | None = None


@dataclass(frozen=True)
class Reply:
    """What each side says to one prompt. Null where it was not run on it."""

    prompt: str
    source: str
    target: str | None
    host: str | None
    """The same file on the host's CPU."""
    bundle: str | None = None
    """model.litertlm in LiteRT-LM, on the host's CPU."""


@dataclass(frozen=True)
class Generated:
    scores: dict[str, float]
    """By the gates' names, with `perplexity` and `source_perplexity`."""
    host_scores: dict[str, float]
    replies: tuple[Reply, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    """Everything that one finished job measured."""

    format: int = FORMAT
    verdict: Verdict
    """`failed` if a gate failed or, in a strict run, was not checked."""
    job: str
    """The profile or model that was named."""
    target: TargetName
    device: str
    precision: Precision
    on: Place | None
    """Where the checks ran; null if none did."""
    created: str
    commit: str = ""
    """In a history, the commit of the checkout that holds the profile."""
    checks: tuple[Check, ...]
    source: tuple[File, ...]
    converted: tuple[File, ...]
    """What the job wrote beside its reports."""
    cached: bool = False
    """Whether the conversion came from the cache. A measurement never does."""
    versions: dict[str, str]
    settings: dict[str, Any]
    """The target's section of the profile, with the flags laid over it."""
    search: tuple[str, ...] = ()
    """What `--precision auto` tried, in order."""
    samples: SampleSet
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    signatures: tuple[SignatureResult, ...] = ()
    """Where there are several. The report's other figures are then those of the last."""
    engine_ports: tuple[EnginePort, ...] = ()
    """The inputs and outputs as TensorRT's engine has them, or would be built to."""
    described: Description = field(default_factory=Description)
    toolchain: dict[str, Any] = field(default_factory=dict)
    """The device profile's `litert`, `tensorrt` and `npu.soc`."""
    notes: tuple[Finding, ...] = ()
    runtime: str = ""
    values: Values = "measured"
    """Whether the outputs came from the target's runtime, a simulation or an emulator."""
    reference: str = ""
    state: dict[str, Any] = field(default_factory=dict)
    throttled: bool = False
    warnings: tuple[str, ...] = ()
    accuracy: tuple[OutputAccuracy, ...] = ()
    host_accuracy: tuple[OutputAccuracy, ...] = ()
    """The same file on the host's CPU, which tells a conversion error from a device's."""
    generated: Generated | None = None
    """With `generate`, in place of `accuracy`. A run of `latency` is then one token."""
    peak_memory_bytes: int | None = None
    latency: Latency | None = None
    sustained: tuple[Stretch, ...] = ()
    """The run that `sustain_s` asks for, in order."""
    software_time: Latency | None = None
    """Times from a software GPU or an emulator. They are no latency, and no gate reads them."""
    baselines: dict[str, Latency] = field(default_factory=dict)
    """Other ways to run the model on the same device."""
    other_latencies: dict[str, Latency] = field(default_factory=dict)
    """The same model in other conditions, such as each batch size. No gate reads them."""
    cost: Costs | None = None
    """What one inference costs, before and after the conversion."""
    kernels: int | None = None
    """How many GPU kernels one inference launches, where the runtime or the driver tells."""
    guards: tuple[Guard, ...] = ()
    """Each guard against rounding that costs kernels, whether kept or left out."""
    placement: Placement
    mispredicted: tuple[PlacedNode, ...] = ()
    """The nodes that were observed elsewhere than predicted."""
    layers: tuple[LayerError, ...] = ()
    pictures: tuple[Picture, ...] = ()
    sample: str = ""
    """The first one as the converted model takes it, for `handoff`: an .npz in base64."""


@dataclass(frozen=True, kw_only=True)
class Unfinished:
    """What stands in place of an earlier report while a job runs, and after one that stopped."""

    format: int = FORMAT
    verdict: Literal["unfinished"] = "unfinished"
    error: str
    converted: tuple[File, ...]
    """Files of an earlier job, which nothing vouches for any more."""
