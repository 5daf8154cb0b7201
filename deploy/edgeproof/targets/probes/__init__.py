"""Small models that put a target's rules to the test on a device."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import onnx

from edgeproof.contract import Artifact, Request
from edgeproof.graph.ir import Array, Graph
from edgeproof.sources.onnx.text import text_model

Kind = Literal["form", "limit", "trap", "fault"]


@dataclass(frozen=True)
class Probe:
    """In ONNX's text syntax, with the outputs y, y1 and so on. A tuple stands for seeded values."""

    name: str
    body: str
    inputs: Mapping[str, Any]
    constants: Mapping[str, Any] = field(default_factory=dict)
    kind: Kind = "form"
    """A trap is a known miscomputation with our workaround, and a fault the same without it."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the target's section."""
    is_alone: bool = False
    """Whether its verdict would change beside other probes."""

    def model(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        rng = np.random.default_rng(zlib.crc32(self.body.encode()))

        def array(given: Any) -> Array:
            values = _exact_in_half(given, rng) if isinstance(given, tuple) else np.asarray(given)
            return values.astype(np.float32) if values.dtype.kind == "f" else values

        feeds = {name: array(given) for name, given in self.inputs.items()}
        constants = {name: array(given) for name, given in self.constants.items()}
        return text_model(self.body, feeds, constants), feeds


def probe(body: str, name: str = "", **given: Any) -> Probe:
    """The inputs are x, x1 and so on, and the other tensors are constants."""
    inputs = {key: value for key, value in given.items() if key.rstrip("0123456789") == "x"}
    constants = {key: value for key, value in given.items() if key not in inputs}
    shapes = ", ".join(f"{key}: {_described(value)}" for key, value in given.items())
    return Probe(name or f"{body} with {shapes}", body, inputs, constants)


def positive(*shape: int) -> Array:
    return np.abs(_exact_in_half(shape, np.random.default_rng(0))) + 0.5


def _exact_in_half(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Within 4 of zero, never whole, and up to 512 of them without a tie."""
    size = math.prod(shape)
    count = min(size, 512)
    step = min(0.25, 2.0 ** math.floor(math.log2(8 / max(count, 1))))
    return ((rng.permutation(size) % count - count // 2 + 0.5) * step).reshape(shape)


def _described(given: Any) -> str:
    if isinstance(given, tuple):
        return str(list(given))
    array = np.asarray(given)
    kind = "" if array.dtype.kind == "f" else array.dtype.name
    return f"{kind}{list(array.shape)}" if isinstance(given, np.ndarray) else f"= {given}"


@dataclass(frozen=True)
class Result:
    name: str
    kind: Kind
    operators: tuple[str, ...]
    """Those of the converted probe."""
    predicted_off: tuple[str, ...]
    """The operators that our rules keep off the accelerator."""
    observed_off: tuple[str, ...] | None
    values: Literal["right", "wrong", "failed"]
    """`failed` gave no outputs, as when it was refused or the runtime crashed."""
    error: float | None = None

    @property
    def is_sound(self) -> bool:
        return self.values == "right" and self.observed_off == self.predicted_off

    @property
    def differs(self) -> bool:
        return self.kind != "fault" and not self.is_sound


Results = Mapping[str, Result]


class Prober(Protocol):
    """What `edgeproof.targets.load_prober` gives."""

    BATCH: int
    """How many probes go into one model."""

    def probes(self, request: Request, known: Results) -> list[Probe]:
        """All that are wanted. Results can lead to more, which search for a limit."""

    def convert(self, graph: Graph, kind: Kind, request: Request, folder: Path) -> Artifact: ...

    def device_keys(self, request: Request, known: Results) -> dict[str, Any]:
        """What a device profile must say to steer round the differences."""


@dataclass(frozen=True)
class Limit:
    key: str
    at: Callable[[int], Probe]
    least: int = 1

    def probes(self, stated: int, known: Results) -> Iterator[Probe]:
        """Both sides of the stated limit, and a bisection if the device falls short of it."""
        return map(self._probe, (stated + 1, *self._search(stated, known)[0]))

    def found(self, stated: int, known: Results) -> int | None:
        """The device's own limit, where that is lower."""
        most = self._search(stated, known)[1]
        return most if self.least <= most < stated else None

    def _search(self, stated: int, known: Results) -> tuple[list[int], int]:
        tried, good, bad, value = [], self.least - 1, stated + 1, stated
        while bad - good > 1:
            tried.append(value)
            if not (result := known.get(self._probe(value).name)):
                break
            good, bad = (value, bad) if result.is_sound else (good, value)
            value = (good + bad) // 2
        return tried, good

    def _probe(self, value: int) -> Probe:
        made = self.at(value)
        return replace(made, name=f"{self.key} {value}: {made.body[:60]}", kind="limit")


@dataclass(frozen=True)
class Blame:
    """The operators that explain the differences."""

    refused: list[str]
    miscomputed: list[str]
    taken: list[str]
    """Those that ran rightly on the accelerator against our rules."""

    @classmethod
    def of(cls, known: Results, is_cheap: Callable[[str], bool] = lambda _: False) -> "Blame":
        """One that served other probes is blamed only if it `is_cheap` to do without."""
        results = [x for x in known.values() if x.kind != "fault"]
        good = [x for x in results if x.values == "right"]
        served = Counter(op for x in good for op in {*x.operators} - {*(x.observed_off or ())})

        def culprits(suspects: Sequence[set[str]]) -> list[str]:
            sure = {
                min(group) for group in (s - served.keys() for s in suspects) if len(group) == 1
            }
            open_ = (sorted(group) for group in suspects if group and sure.isdisjoint(group))
            rarest = {min(group, key=served.__getitem__) for group in open_}
            return sorted(sure | {op for op in rarest if not served[op] or is_cheap(op)})

        settled = {op for x in results for op in x.observed_off or ()}
        settled |= {op for x in results for op in {*x.operators} - {*x.predicted_off}}
        return cls(
            culprits([{*(x.observed_off or ())} - {*x.predicted_off} for x in results]),
            culprits([{*x.operators} for x in results if x.values != "right"]),
            sorted({op for x in good for op in x.predicted_off} - settled),
        )
