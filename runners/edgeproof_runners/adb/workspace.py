"""One run's folder on the phone, and the C runner's files in it (see c/runner.c)."""

from __future__ import annotations

import json
import math
import secrets
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edgeproof_runners import litert, tokens
from edgeproof_runners.adb import log
from edgeproof_runners.adb.client import Phone, quote, sha256
from edgeproof_runners.base import Arrays, Delegation, DeviceError, Loop, Timings

_KEEP_MINUTES = 24 * 60
_GRACE_S = 30
_GPU_REFUSED_MODEL = 3
_SIGNALLED = 128


class GpuRefused(DeviceError):
    """The GPU works, but would not compile the model."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the phone's GPU delegate refused the model: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class Result:
    values: dict[str, Any]
    log: str

    @property
    def delegation(self) -> Delegation | None:
        """None from a library that has no metrics and logs no placement."""
        if "nodes" in self.values:
            counts = (self.values[key] for key in ("nodes", "accelerated", "partitions"))
            found: Delegation | None = Delegation(*counts)
        else:
            found = log.delegation(self.log, self.operators)
        return found and replace(found, rejections=litert.rejections(self.log))

    @property
    def operators(self) -> int:
        return self.values["operators"]

    @property
    def timings(self) -> Timings | None:
        times, load, compiling = (self.values[k] for k in ("times_ms", "load_ms", "compile_ms"))
        firsts = tuple(self.values.get("first_token_ms", ()))
        timings = Timings(tuple(times), load_ms=load, compile_ms=compiling, first_token_ms=firsts)
        return timings if times else None

    @property
    def peak_memory_bytes(self) -> int:
        return self.values["peak_memory_kib"] * 1024


@contextmanager
def workspace(phone: Phone, root: PurePosixPath, scratch: Path) -> Iterator[Workspace]:
    """A folder that no other run has used, removed afterwards."""
    folder = root / "runs" / secrets.token_hex(8)
    phone.shell(quote("mkdir", "-p", root / "uploads", folder))
    try:
        yield Workspace(phone, root / "uploads", folder, scratch)
    finally:
        # Also what lost connections left behind, and uploads that are no longer in use.
        old = ("-mindepth", 2, "-maxdepth", 2, "-mmin", f"+{_KEEP_MINUTES}")
        sweep = quote("find", root, *old, "-exec", "rm", "-rf", "{}", "+")
        with suppress(DeviceError):
            phone.attempt(f"{quote('rm', '-rf', folder)}; {sweep}")


@dataclass(frozen=True)
class Workspace:
    phone: Phone
    uploads: PurePosixPath
    folder: PurePosixPath
    scratch: Path
    extra_s: float = 0
    """What a run may take beyond the phone's usual limit."""

    def install(self, local: Path, name: str) -> str:
        """Link a file into the folder, uploading it unless the phone holds it. Gives its hash."""
        digest = sha256(local)
        kept, link = self.uploads / digest, self.folder / name
        if not self.phone.holds(kept, digest):
            self.phone.push(local, link)
            self.phone.shell(f"{quote('chmod', 755, link)} && {quote('mv', '-f', link, kept)}")
        self.phone.shell(f"{quote('touch', kept)} && {quote('ln', '-s', kept, link)}")
        return digest

    def send(self, samples: Iterable[Arrays], loop: Loop | None = None) -> None:
        packed = self.scratch / "inputs.bin"
        with packed.open("wb") as file:
            lists = (tokens.PROMPT, tokens.REPLY) if loop else ()
            if loop:
                file.write(np.array([loop.tokens, len(loop.stops), *loop.stops], "<i4").data)
            for sample in samples:
                file.writelines(np.array([len(sample[k]), *sample[k]], "<i4").data for k in lists)
                file.writelines(sample[name].tobytes() for name in sorted(sample.keys() - lists))
        self.phone.push(packed, self.folder / packed.name)
        packed.unlink()

    def execute(
        self, arguments: Sequence[object], call: Sequence[str] = (), *, profiled: bool = False
    ) -> Result:
        limit_s = math.ceil(self.phone.timeout_s + self.extra_s)
        program = quote("./runner", *arguments, limit_s, *call)
        start = f"{quote('cd', self.folder)} && rm -f result.json outputs.bin"
        paths = 'LD_LIBRARY_PATH=. ADSP_LIBRARY_PATH="$PWD"'  # The second is for a Hexagon NPU.
        paths += " PROFILE=1" * profiled
        reply = self.phone.attempt(f"{start} && {paths} {program}", limit_s + _GRACE_S)
        if reply.status:
            raise _failure(reply.status, reply.text, limit_s)
        try:
            return Result(json.loads(self._fetch("result.json").read_bytes()), reply.text)
        except ValueError:
            raise DeviceError("the phone's result is incomplete. Is its storage full?") from None

    def outputs(self, result: Result, samples: Sequence[Arrays]) -> Iterator[Arrays]:
        taken = {port["name"]: _form(port) for port in result.values.get("inputs", ())}
        for sample in samples if "inputs" in result.values else ():
            given = {name: (array.dtype, array.shape) for name, array in sample.items()}
            if given != taken:
                raise DeviceError(f"the model on the phone takes {taken}, but was given {given}")
        packed = self._fetch("outputs.bin")
        forms = [
            {port["name"]: _form(port) for port in ports} for ports in result.values["outputs"]
        ]
        size = sum(t.itemsize * math.prod(shape) for each in forms for t, shape in each.values())
        if (len(forms), packed.stat().st_size) != (len(samples), size):
            raise DeviceError(
                f"the phone's outputs are incomplete: {packed.stat().st_size} of {size} bytes, "
                f"for {len(forms)} of {len(samples)} samples. Is its storage full?"
            )
        with packed.open("rb") as file:
            for each in forms:
                yield {
                    name: np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
                    for name, (dtype, shape) in each.items()
                }
        packed.unlink()

    def _fetch(self, name: str) -> Path:
        if self.phone.attempt(quote("test", "-f", self.folder / name)).status:
            raise DeviceError(f"the runner on the phone left no {name}, so this run does not count")
        self.phone.pull(self.folder / name, self.scratch / name)
        return self.scratch / name


def _form(port: dict[str, Any]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    return np.dtype(litert.ELEMENT_TYPES[port["type"]]), tuple(port["shape"])


def _failure(status: int, text: str, limit_s: int) -> DeviceError:
    if status == _SIGNALLED + signal.SIGALRM:
        return DeviceError(
            f"the run on the phone did not finish in {limit_s} s. If the model is merely slow, "
            "lower `runs`, or raise `adb.timeout_s` in the device profile."
        )
    rejected = [f"{operator}: {reason}" for operator, reason in litert.rejections(text)]
    said = "; ".join(rejected + litert.complaints(text) or text.splitlines()[-3:])
    if status == _GPU_REFUSED_MODEL:
        return GpuRefused(said)
    if status > _SIGNALLED:
        return DeviceError(
            f"the runner crashed on the phone, of signal {status - _SIGNALLED}: {said}\n"
            "  `adb logcat -b crash -d` shows where."
        )
    return DeviceError(f"the runner failed on the phone: {said}")
