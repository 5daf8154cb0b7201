"""The child process: LiteRT can abort or hang, and says why only on stderr."""

import ctypes
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from edgeproof_runners.base import Arrays, Delegation, Loop, Timings
from edgeproof_runners.host import compiled
from edgeproof_runners.host.cpu import CpuModel
from edgeproof_runners.host.token_loop import TokenLoop


class Server:
    """Holds one model at a time. The parent calls these methods by name."""

    _model: CpuModel | compiled.CompiledModel | TokenLoop

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def preload(self, libraries: Iterable[str]) -> None:
        for library in libraries:
            ctypes.CDLL(library)

    def load_on_gpu(
        self, path: Path, precision: str, signature: str | None = None, loop: Loop | None = None
    ) -> Delegation:
        self.unload()
        model = compiled.CompiledModel(path, precision, signature, self._cleanup)
        self._model = TokenLoop(model, loop) if loop else model
        if not loop:
            _ = model.ports  # A port that the GPU cannot hold is a refusal too.
        return model.delegation()

    def load_on_cpu(
        self, path: Path, signature: str | None = None, loop: Loop | None = None
    ) -> tuple[int, bool]:
        """The number of its operators, and whether a size in it depends on the data."""
        self.unload()
        if loop:
            model = compiled.CompiledModel(path, None, None, self._cleanup)
            self._model = TokenLoop(model, loop)
            return model.node_count(), False
        self._model = CpuModel(path, signature)
        return self._model.node_count, self._model.is_dynamic()

    def profile(
        self, path: Path, precision: str | None, signature: str | None, sample: Arrays
    ) -> list[tuple[str, float]]:
        """In a load of its own, as the profiler slows the runs."""
        self.unload()
        model = compiled.CompiledModel(path, precision, signature, self._cleanup, profiled=True)
        return model.profile(sample)

    def has_driver(self) -> bool:
        return compiled.has_driver()

    def run(self, sample: Arrays) -> Arrays:
        return self._model.run(sample)

    def hold(self, sample: Arrays) -> None:
        """Keep the sample to time, so that no pipe traffic disturbs the runs."""
        self._held = sample

    def time_ms(self) -> float:
        start = time.perf_counter()
        self._model.run(self._held)
        return (time.perf_counter() - start) * 1e3

    def time_tokens(self, sample: Arrays, warmup: int, runs: int) -> Timings:
        assert isinstance(self._model, TokenLoop)
        return self._model.time(sample, warmup, runs)

    def peak_memory_bytes(self) -> int | None:
        """Since the last unload, where Linux says. ru_maxrss would count the parent's too."""
        with suppress(OSError):
            if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
                return int(peak[1]) * 1024
        return None

    def unload(self) -> None:
        with suppress(AttributeError):
            del self._model
        self._cleanup.close()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
