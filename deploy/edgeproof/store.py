"""Folders kept by a key, for the caches.

An entry is filled under a temporary name and then renamed, so it needs no lock and a kill leaves
none half-written. Its files are checked against their hashes on every use.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_HASHES = "hashes.json"
_UNUSED_DAYS, _UNFINISHED_DAYS = 30, 1


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Store:
    """A key is a SHA-256 digest."""

    root: Path

    def find(self, key: str) -> Path | None:
        """The entry's folder, if it is as it was written. A damaged one is removed."""
        entry = self.root / key
        if not entry.exists():
            return None
        with suppress(OSError, ValueError):
            if json.loads((entry / _HASHES).read_bytes()) == _hashes(entry):
                os.utime(entry)
                return entry
        shutil.rmtree(entry, ignore_errors=True)
        return None

    @contextmanager
    def filling(self, key: str) -> Iterator[Path]:
        """An empty folder, which becomes the entry unless the block fails."""
        self.root.mkdir(parents=True, exist_ok=True)
        self._prune()
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=self.root) as temporary:
            entry = Path(temporary).absolute() / key
            entry.mkdir()
            yield entry
            (entry / _HASHES).write_text(json.dumps(_hashes(entry)), encoding="utf-8")
            with suppress(OSError):  # Another job was first with the same entry.
                entry.rename(self.root / key)

    def _prune(self) -> None:
        lifetimes = {"[0-9a-f]" * 64: _UNUSED_DAYS, "unfinished-" + "?" * 8: _UNFINISHED_DAYS}
        for pattern, days in lifetimes.items():
            for entry in self.root.glob(pattern):
                with suppress(OSError):
                    if time.time() - entry.stat().st_mtime > days * 86400:
                        shutil.rmtree(entry)


def _hashes(entry: Path) -> dict[str, str]:
    return {file.name: sha256(file) for file in entry.iterdir() if file.name != _HASHES}
