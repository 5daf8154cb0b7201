"""The vendor's compiler and emulator, as this process sees them."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import Child
from edgeproof_runners.npu.vendor import Vendor, known_socs
from edgeproof_runners.spool import Spool

VARIABLE = "EDGEPROOF_NPU_PYTHON"
COMPILED = "model.npu.tflite"


class CompilerFailed(DeviceError):
    """The compiler works, but not on this model."""


class NoCompiler(DeviceError):
    def __init__(self, vendor: Vendor, reason: str) -> None:
        lines = [f"{vendor.NAME}'s NPU compiler is missing: {reason}", *how_to_install(vendor)]
        super().__init__("\n  ".join(lines))
        self.reason = reason


def how_to_install(vendor: Vendor) -> list[str]:
    return [
        f"It is under {vendor.NAME}'s own licence: read {vendor.LICENCE}. On x86-64 Linux:",
        "  python3 -m venv ~/npu",
        f"  ~/npu/bin/pip install {shlex.join(vendor.PACKAGES)}",
        f"Then set {VARIABLE}=~/npu/bin/python, or `npu.python` in the device profile.",
    ]


@dataclass(frozen=True)
class Toolkit:
    soc: str
    python: Path | None = None
    timeout_s: float = 1800

    @property
    def vendor(self) -> Vendor:
        return known_socs()[self.soc]

    @property
    def interpreter(self) -> Path:
        named = self.python or os.environ.get(VARIABLE) or sys.executable
        return Path(os.path.expanduser(named)).absolute()  # noqa: PTH111 (pathlib's can raise)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Raises NoCompiler unless the compiler starts."""
        try:
            with self._child("it") as child:
                return child.call("check", self.soc)
        except OSError as error:
            reason = f"{self.interpreter} cannot be run: {error.strerror}"
        except DeviceError as error:
            lines = str(error).splitlines()
            reason = f"{self.interpreter} will not do, as {lines[0]}"
            reason += f": {lines[-1].strip()}" if lines[1:] else ""
        raise NoCompiler(self.vendor, reason)

    @property
    def description(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    def compile(self, model: Path, compiled: Path) -> dict[int, str]:
        """Write the file, and return why operators were turned down, by their positions."""
        paths = map(str, (model.absolute(), compiled.absolute()))
        assert self.versions
        with self._child(f"{self.vendor.NAME}'s compiler") as child:
            status, log = child.call("compile_model", self.soc, *paths)
        if status or not compiled.is_file() or not compiled.stat().st_size:
            compiled.unlink(missing_ok=True)
            crash = f"it crashed ({signal.strsignal(-status)})" if status < 0 else ""
            said = "; ".join(self.vendor.complaints(log)[:2])
            raise CompilerFailed(crash or said or "it wrote an empty file, and gave no reason")
        return self.vendor.refusals(log)

    def emulate(self, compiled: Path, samples: Spool, folder: Path) -> Spool:
        paths = (str(path.absolute()) for path in (compiled, samples.folder, folder))
        with self._child(f"{self.vendor.NAME}'s emulator") as child:
            child.send("emulate", self.soc, *paths)
            while child.receive():
                pass
        return Spool(folder)

    @contextmanager
    def _child(self, name: str) -> Iterator[Child]:
        other = None if self.interpreter == Path(sys.executable) else self.interpreter
        with closing(Child(name, f"{__package__}.server", self.timeout_s, other)) as child:
            yield child
