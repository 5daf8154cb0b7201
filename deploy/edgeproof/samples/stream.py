"""A set of samples that is read one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgeproof.graph.ports import Port
from edgeproof_runners.base import Arrays


@dataclass(frozen=True)
class Labels:
    classes: tuple[int, ...]
    """One for each sample."""
    class_names: tuple[str, ...] = ()
    """Set where the classes are positions in this sorted list, and not the user's numbers."""


@dataclass(frozen=True)
class Scene:
    """How a picture lies in a model's input. Each pair is a width and a height, in pixels."""

    size: tuple[int, int]
    input_size: tuple[int, int]
    resized: tuple[int, int]
    corner: tuple[int, int]

    def in_picture(self, points: NDArray[Any]) -> NDArray[Any]:
        return ((points - self.corner) / self.resized).clip(0, 1) * self.size


@dataclass(frozen=True)
class Objects:
    tables: tuple[NDArray[Any], ...]
    """For each sample, rows of a class, left, top, width, height, and whether it is a crowd."""
    scenes: tuple[Scene, ...]
    categories: tuple[int, ...] = ()
    """COCO's ids for the classes, in order."""


@dataclass(frozen=True)
class Samples:
    """Iterating reads each sample anew, so their number does not set the memory in use."""

    description: str
    names: Sequence[str]
    read: Callable[[int], Arrays]
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes that the samples fix, in the source's form. Random samples fix none."""
    files: tuple[Path, ...] = ()
    labels: Labels | None = None
    warnings: tuple[str, ...] = ()
    objects: Objects | None = None
    is_built_in: bool = False

    @property
    def is_random(self) -> bool:
        return not self.files and not self.is_built_in

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.read, range(len(self)))

    def encoded(self, ports: Iterable[Port]) -> Samples:
        """The same samples as a converted model takes them."""
        wanted = tuple(ports)

        def read(index: int) -> Arrays:
            sample = self.read(index)
            return {port.name_in_file: port.encode(sample[port.name]) for port in wanted}

        return replace(self, read=read)

    def only(self, positions: Sequence[int]) -> Samples:
        labels = self.labels and replace(
            self.labels, classes=tuple(self.labels.classes[i] for i in positions)
        )
        names = [self.names[i] for i in positions]
        return replace(
            self, names=names, labels=labels, objects=None, read=lambda i: self.read(positions[i])
        )
