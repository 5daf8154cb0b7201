"""What differs between the makers of NPUs. A vendor is one module, listed in `_MODULES`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from numpy.typing import NDArray

if TYPE_CHECKING:
    from edgeproof_runners.npu.model_file import Partition, Subgraph

_MODULES = ("qualcomm",)

Emulated = Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[Any]]]
"""A partition's inputs to its outputs."""


class Vendor(Protocol):
    NAME: str
    """As LiteRT's compiler knows it."""
    PLUGIN: str
    """The folder of its compiler plugin, within the ai_edge_litert package."""
    SOCS: Collection[str]
    PACKAGES: Sequence[str]
    """What pip must install for the compiler and the emulator."""
    LICENCE: str
    """Where to read its terms."""

    def refusals(self, log: str) -> dict[str, str]:
        """Why the compiler turned operators down, by the names of their first results."""

    def complaints(self, log: str) -> list[str]:
        """Why it failed."""

    def adapt(self, graph: Subgraph) -> bool:
        """Restate what its compiler wants otherwise than the CPU, and say if there was any."""

    def phone_libraries(self, soc: str) -> Sequence[str]:
        """The files that a phone needs besides LiteRT itself."""

    def library_path(self, scratch: Path) -> list[Path]:
        """In the compiler's environment: where its plugin finds the vendor's libraries."""

    def emulate(self, soc: str, partition: Partition) -> Emulated:
        """In the compiler's environment."""


def vendors() -> list[Vendor]:
    return [cast(Vendor, import_module(f"{__package__}.{name}")) for name in _MODULES]


def known_socs() -> dict[str, Vendor]:
    return {soc: vendor for vendor in vendors() for soc in vendor.SOCS}
