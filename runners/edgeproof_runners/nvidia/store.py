"""Engines and timing caches, kept on the host between runs because a build takes minutes."""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgeproof_runners.cache import cache_folder
from edgeproof_runners.nvidia.recipe import Recipe

_log = logging.getLogger(__name__)

ENGINE, LOG, TIMINGS = "model.engine", "build.log", "timing.cache"
_ENGINES_KEPT = 32


@dataclass(frozen=True)
class Built:
    engine: Path
    log: str = ""
    """The builder's verbose log, which alone says what is inside a DLA loadable."""
    compile_ms: float | None = None
    """None for an engine that was not built in this run."""


def reuse_or_build(
    recipe: Recipe, device: str, folder: Path, build: Callable[[Path], None]
) -> Built:
    """Put the engine into a new folder.

    `build` writes ENGINE and LOG there. It finds TIMINGS there too, if there are any, and may
    leave new ones.
    """
    root = cache_folder("tensorrt")
    entry = root / "engines" / recipe.key(device)
    timings = root / hashlib.sha256(ascii((device, recipe.release)).encode()).hexdigest()
    folder.mkdir()
    compile_ms = None
    try:
        for name in (ENGINE, LOG):
            shutil.copyfile(entry / name, folder / name)
        with suppress(OSError):
            os.utime(entry)
    except OSError:
        _log.info("Building the engine")
        with suppress(OSError):
            shutil.copyfile(timings, folder / TIMINGS)
        start = time.perf_counter()
        build(folder)
        compile_ms = (time.perf_counter() - start) * 1e3
        with suppress(OSError):  # A cache that cannot be written only costs the next run time.
            _keep(folder, entry, timings)
    log = (folder / LOG).read_text(encoding="utf-8", errors="replace")
    return Built(folder / ENGINE, log, compile_ms)


def _keep(folder: Path, entry: Path, timings: Path) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as temporary:
        copy = shutil.copytree(folder, Path(temporary, "entry"))
        with suppress(FileNotFoundError):
            (copy / TIMINGS).replace(timings)
        copy.rename(entry)
    for old in sorted(entry.parent.iterdir(), key=lambda e: e.stat().st_mtime)[:-_ENGINES_KEPT]:
        shutil.rmtree(old)
