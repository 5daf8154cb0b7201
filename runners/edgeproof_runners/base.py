"""What every runner takes and returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Values = Literal["measured", "simulated", "emulated"]
"""How outputs were had: from the target's runtime, our model of its precision, or an emulator."""


class DeviceError(Exception):
    """The device, its driver or its tools are missing or failed: exit status 3."""


@dataclass(frozen=True)
class Loop:
    """Makes each sample a prompt for a model that generates tokens. See `tokens`."""

    tokens: int
    """The most in one reply."""
    stops: tuple[int, ...]


@dataclass(frozen=True)
class Job:
    model: Path
    samples: Iterable[Arrays]
    """In the model file's own names, types and shapes. Read once, and never held all at once."""
    scratch: Path
    """An empty folder that lasts as long as the measurement is in use."""
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    warmup: int = 0
    runs: int = 0
    """How many timed runs to make on the first sample; 0 asks for outputs only."""
    accumulate: Literal["fp16", "fp32"] = "fp16"
    """What LiteRT's GPU adds products up in, while its values are in half precision."""
    fallback: frozenset[str] = frozenset()
    """The nodes that are predicted off the accelerator, which a simulation leaves as they are."""
    times_only: bool = False
    """Whether the outputs go unread, so that a simulation would be wasted."""
    signature: str | None = None
    """Which one to run, in a model that has several."""
    loop: Loop | None = None
    """With it, `warmup` and `runs` count tokens."""
    sustain_s: float = 0
    """About how long the timed runs are to last, where the temperature is wanted meanwhile."""

    @property
    def is_profiled(self) -> bool:
        return bool(self.runs) and not self.times_only and not self.loop

    def untimed(self, model: Path, samples: Iterable[Arrays], folder: str) -> Job:
        """The same calls for their outputs alone, in float32, with a scratch folder inside ours."""
        return Job(model, samples, self.scratch / folder, signature=self.signature, loop=self.loop)


@dataclass(frozen=True)
class Timings:
    total_ms: tuple[float, ...]
    """Upload, compute and readback, for each run after the warm-up."""
    compute_ms: tuple[float, ...] = ()
    load_ms: float | None = None
    compile_ms: float | None = None
    layers_ms: Mapping[str, float] = field(default_factory=dict)
    first_token_ms: tuple[float, ...] = ()
    """From a prompt to its first token. `total_ms` then has each later token's time."""


@dataclass(frozen=True)
class Delegation:
    """What the runtime said of where the nodes ran."""

    total: int
    accelerated: int
    partitions: int
    accelerated_nodes: frozenset[str] | None = None
    """Their names in the model file, where the runtime gives them."""
    rejections: tuple[tuple[str, str], ...] = ()
    """A node's name or an operator type, and the runtime's reason."""


@dataclass(frozen=True)
class EnginePort:
    """An input or output as it lies in a TensorRT engine's buffer."""

    name: str
    format: str
    """The type and layout as trtexec names them, such as `int8:chw32`."""
    scale: float | None = None
    """What one int8 step stands for."""
    strides: tuple[int, ...] = ()
    """In elements. For a padded layout: batch, group of channels, row, column, channel."""
    bytes: int | None = None


@dataclass(frozen=True)
class Stretch:
    """One part of a sustained run."""

    end_s: float
    p50_ms: float
    temperature_c: float | None
    """The hottest sensor's."""


@dataclass(frozen=True)
class Measurement:
    runtime: str
    """What ran the model and on what, in words."""
    outputs: Sequence[Arrays]
    """One for each sample, read on demand. A software GPU may end a token loop after fewer."""
    timings: Timings | None = None
    """None where a time would not be a latency, as on a software GPU."""
    delegation: Delegation | None = None
    peak_memory_bytes: int | None = None
    state: Mapping[str, Any] = field(default_factory=dict)
    """JSON values: the device's identity, versions, temperature, power mode and the like."""
    warnings: tuple[str, ...] = ()
    throttled: bool = False
    baselines: Mapping[str, Timings] = field(default_factory=dict)
    """Other ways to run the model on this device, which a speed-up is stated against."""
    host_outputs: Sequence[Arrays] | None = None
    """The same file on the host's CPU, which tells a conversion error from a device's."""
    files: tuple[Path, ...] = ()
    """Results to keep beside the report, such as an engine."""
    software_timings: Timings | None = None
    """Times from a software GPU or an emulator. They are no latency, and no gate may read them."""
    values: Values = "measured"
    other_timings: Mapping[str, Timings] = field(default_factory=dict)
    """The same model in other conditions, such as each batch size."""
    kernels: int | None = None
    """How many GPU kernels one inference launches."""
    kernel_times: Sequence[tuple[str, float]] = ()
    """From LiteRT's profiler: each kernel's name and milliseconds, in the order of one run."""
    signatures: Mapping[str, Measurement] = field(default_factory=dict)
    """Each one's own, where several were run."""
    ports: Sequence[EnginePort] = ()
    temperatures_c: Sequence[float] = ()
    """Read at even steps during the timed runs."""
    sustained: tuple[Stretch, ...] = ()

    def warned(self, warning: str) -> Measurement:
        return replace(self, warnings=(*self.warnings, warning))


class Runner(Protocol):
    """Entering finds and locks the device, which then takes any number of jobs."""

    def __enter__(self) -> Runner: ...

    def __exit__(self, *exception: object) -> None: ...

    def run(self, job: Job) -> Measurement: ...


class Wrapper:
    """The base of a runner that changes another's jobs or results."""

    def __init__(self, inner: Runner) -> None:
        self.inner = inner

    def __enter__(self) -> Any:
        self.inner.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.inner.__exit__(*exception)
