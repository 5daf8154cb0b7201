"""Each target joins a converter to the runners that can run its output."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from edgeproof.contract import Target
from edgeproof.profile.base import TargetName

if TYPE_CHECKING:
    from edgeproof.targets.probes import Prober

_MODULES = {"android": "litert.android", "cuda": "tensorrt.cuda", "dla": "tensorrt.dla.target"}


def load_target(name: TargetName) -> Target:
    return cast(Target, import_module(f"{__name__}.{_MODULES[name]}"))


def load_prober(name: TargetName) -> "Prober":
    package = _MODULES[name].rpartition(".")[0]
    return cast("Prober", import_module(f"{__name__}.{package}.probing"))
