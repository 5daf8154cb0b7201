"""What the cuda and dla targets read of the profiles."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgeproof.contract import Settings
from edgeproof.profile.dla import Dla
from edgeproof.profile.nvidia import Engine, Ssh, TensorRt
from edgeproof.profile.ports import Input


@dataclass(frozen=True)
class TensorRtSettings(Settings):
    engine: Engine
    inputs: Mapping[str, Input]
    name: str
    """The device's."""
    tensorrt: TensorRt
    ssh: Ssh | None


@dataclass(frozen=True)
class DlaSettings(TensorRtSettings):
    keep_io_shapes: bool
    approximate: tuple[str, ...]
    dla: Dla
