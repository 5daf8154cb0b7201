"""Samples and outputs kept on disk, so that their number does not set the memory in use."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from edgeproof_runners.base import Arrays


class Spool(Sequence[Arrays]):
    """A list of named arrays in a folder. Another process opens it by the same path."""

    def __init__(self, folder: Path, items: Iterable[Arrays] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._length = sum(1 for _ in folder.glob("*.npz"))
        for item in items:
            self.append(item)

    def append(self, item: Arrays) -> None:
        # Names go in as data: a tensor's name need not be a valid name in an archive.
        np.savez(self.folder / f"{self._length}.npz", *item.values(), names=json.dumps(list(item)))
        self._length += 1

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Arrays: ...

    @overload
    def __getitem__(self, index: slice) -> list[Arrays]: ...

    def __getitem__(self, index: int | slice) -> Arrays | list[Arrays]:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        with np.load(self.folder / f"{chosen}.npz") as saved:
            names = json.loads(saved["names"].item())
            return {name: saved[f"arr_{i}"] for i, name in enumerate(names)}
