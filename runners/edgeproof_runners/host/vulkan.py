"""The Vulkan drivers that the GPU delegate can be offered."""

from dataclasses import dataclass, field
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Driver:
    """What a process needs in order to use one driver. By default, the machine's own."""

    preloads: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


def lavapipe_folder() -> Path:
    return platformdirs.user_cache_path("edgeproof") / "lavapipe"


def drivers() -> list[Driver]:
    """The machine's own, then the lavapipe that `make` fetched, if any."""
    prefix = lavapipe_folder()
    loader = prefix / "lib" / "libvulkan.so.1"
    manifests = prefix.glob("share/vulkan/icd.d/lvp_icd*.json")
    return [Driver(), *(Driver((str(loader),), {"VK_DRIVER_FILES": str(m)}) for m in manifests)]
