"""Each target joins a converter to the runners that can run its output."""

from importlib import import_module
from typing import cast

from edgeproof.contract import Target
from edgeproof.profile.base import TargetName

_MODULES = {"android": "litert.android", "cuda": "tensorrt.cuda", "dla": "tensorrt.dla.target"}


def load_target(name: TargetName) -> Target:
    return cast(Target, import_module(f"{__name__}.{_MODULES[name]}"))
