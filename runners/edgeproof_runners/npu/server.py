"""The child process, in the compiler's environment. Paths come as text, and arrays on disk."""

import ctypes
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof_runners.base import DeviceError
from edgeproof_runners.npu.vendor import known_socs
from edgeproof_runners.spool import Spool

_PR_SET_PDEATHSIG = 1

_runs: Iterator[bool]


def check(soc: str) -> dict[str, str]:
    """The packages' versions, if the compiler can start."""
    vendor = known_socs()[soc]
    try:
        found = {name: version(name) for name in (p.partition("=")[0] for p in vendor.PACKAGES)}
    except PackageNotFoundError as error:
        raise DeviceError(f"it has no {error.name}") from None
    log = _apply_plugin(soc, "--cmd=info", "--o=-")[1]
    if not re.search(r"Loaded [1-9]\d* plugins", log):
        said = [*vendor.complaints(log), *log.splitlines()[-1:], "no reason was given"]
        raise DeviceError(f"its LiteRT cannot load {vendor.NAME}'s plugin: {said[0]}")
    return found


def compile_model(soc: str, model: str, compiled: str, subgraphs: list[int]) -> tuple[int, str]:
    """The compiler's exit status and log."""
    flags = (f"--model={model}", f"--o={compiled}", f"--soc_model={soc}")
    chosen = ",".join(map(str, subgraphs))
    return _apply_plugin(soc, "--cmd=apply", *flags, f"--subgraphs={chosen}")


def _apply_plugin(soc: str, *flags: str) -> tuple[int, str]:
    """The program that LiteRT's `aot_compile` runs. That function drops the log."""
    vendor = known_socs()[soc]
    package = Path(str(distribution("ai-edge-litert").locate_file("ai_edge_litert")))
    program = [str(package / "tools/apply_plugin_main"), f"--libs={package / vendor.PLUGIN}"]
    libc = ctypes.CDLL(None)
    with TemporaryDirectory() as scratch:
        folders = [*vendor.library_path(Path(scratch)), os.environ.get("LD_LIBRARY_PATH")]
        try:
            done = subprocess.run(
                [*program, f"--soc_manufacturer={vendor.NAME}", *flags],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                cwd=scratch,
                env=os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, filter(None, folders)))},
                preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # Ends with us.
            )
        except OSError as error:
            raise DeviceError(f"its LiteRT's compiler does not start: {error}") from None
    return done.returncode, f"{done.stderr}\n{done.stdout}"


def load(soc: str, signature: str | None, compiled: str, inputs: str, outputs: str) -> None:
    global _runs
    _runs = _emulate(soc, signature, Path(compiled), Spool(Path(inputs)), Spool(Path(outputs)))


def run_next() -> bool:
    """One sample at a time, so that the time limit does not depend on their number."""
    return next(_runs, False)


def _emulate(
    soc: str, signature: str | None, compiled: Path, inputs: Spool, outputs: Spool
) -> Iterator[bool]:
    from edgeproof_runners.npu.emulation import Emulation
    from edgeproof_runners.npu.model_file import ModelFile

    model = Emulation(soc, ModelFile(compiled).graph(signature))
    for sample in inputs:
        outputs.append(model.run(sample))
        yield True
