"""The vendor's compiler and emulator, as this process sees them."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import CallFailed, Child
from edgeproof_runners.npu.vendor import Vendor, known_socs
from edgeproof_runners.spool import Spool

VARIABLE = "EDGEPROOF_NPU_PYTHON"


class CompilerFailed(DeviceError):
    """The compiler works, but not on this model."""

    def __init__(self, reason: str, *, took_any: bool) -> None:
        super().__init__(reason)
        self.took_any = took_any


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


class Toolkit:
    """One child process serves every call, and is replaced if it crashes or hangs."""

    def __init__(self, soc: str, python: Path | None = None, timeout_s: float = 1800) -> None:
        self.soc, self.vendor, self._timeout_s = soc, known_socs()[soc], timeout_s
        named = python or os.environ.get(VARIABLE) or sys.executable
        self.python = Path(os.path.expanduser(named)).absolute()  # noqa: PTH111 (pathlib's can raise)
        self._child: Child | None = None
        self._versions: dict[str, str] = {}

    def close(self) -> None:
        if self._child:
            self._child.close()

    def require(self) -> dict[str, str]:
        """Its packages' versions. Raises NoCompiler unless the compiler starts."""
        try:
            self._versions = self._versions or self._living_child("it").call("check", self.soc)
            return self._versions
        except OSError as error:
            reason = f"{self.python} cannot be run: {error.strerror}"
        except DeviceError as error:
            first, *rest = str(error).splitlines()
            reason = ": ".join(
                [f"{self.python} will not do, as {first}", *map(str.strip, rest[-1:])]
            )
        raise NoCompiler(self.vendor, reason)

    def compile(self, model: Path, compiled: Path, subgraphs: list[int]) -> dict[str, str]:
        """Write the file, and return why operators were turned down, by their results' names."""
        paths = (str(path.absolute()) for path in (model, compiled))
        status, log = self._call("compiler", "compile_model", self.soc, *paths, subgraphs)
        if status or not compiled.is_file() or not compiled.stat().st_size:
            compiled.unlink(missing_ok=True)
            crash = f"it crashed ({signal.strsignal(-status)})" if status < 0 else ""
            said = "; ".join(self.vendor.complaints(log)[:2])
            reason = crash or said or "it wrote an empty file, and gave no reason"
            raise CompilerFailed(reason, took_any="resulted in 0 partitions" not in log)
        return self.vendor.refusals(log)

    def emulate(self, compiled: Path, signature: str | None, samples: Spool, folder: Path) -> Spool:
        paths = (str(path.absolute()) for path in (compiled, samples.folder, folder))
        self._call("emulator", "load", self.soc, signature, *paths)
        while self._call("emulator", "run_next"):
            pass
        return Spool(folder)

    def _call(self, part: str, function: str, *arguments: object) -> Any:
        self.require()
        child = self._living_child(f"{self.vendor.NAME}'s {part}")
        try:
            return child.call(function, *arguments)
        except CallFailed as error:
            raise DeviceError(f"{child.name} failed: {error}") from None

    def _living_child(self, name: str) -> Child:
        if self._child is None or self._child.process.returncode is not None:
            other = None if self.python == Path(sys.executable) else self.python
            self._child = Child(name, f"{__package__}.server", self._timeout_s, other)
        self._child.name = name
        return self._child
