"""The child process: LiteRT can abort or hang, and says why only on stderr."""

import ctypes
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from edgeproof_runners.base import Arrays, Delegation
from edgeproof_runners.host import gpu
from edgeproof_runners.host.cpu import CpuModel


class Server:
    """Holds one model at a time. The parent calls these methods by name."""

    _model: CpuModel | gpu.GpuModel

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def preload(self, libraries: Iterable[str]) -> None:
        for library in libraries:
            ctypes.CDLL(library)

    def load_on_gpu(self, path: Path, precision: str) -> Delegation:
        self.unload()
        self._model = gpu.GpuModel(path, precision, self._cleanup)
        return self._model.delegation()

    def load_on_cpu(self, path: Path) -> tuple[int, bool]:
        self.unload()
        self._model = CpuModel(path)
        return self._model.node_count, self._model.is_dynamic()

    def has_driver(self) -> bool:
        return gpu.has_driver()

    def run(self, sample: Arrays) -> Arrays:
        return self._model.run(sample)

    def hold(self, sample: Arrays) -> None:
        """Keep the sample to time, so that no pipe traffic disturbs the runs."""
        self._held = sample

    def time_ms(self) -> float:
        start = time.perf_counter()
        self._model.run(self._held)
        return (time.perf_counter() - start) * 1e3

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
