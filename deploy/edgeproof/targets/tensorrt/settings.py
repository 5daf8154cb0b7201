"""What the cuda and dla targets read of the profiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from edgeproof.contract import Settings
from edgeproof.profile.dla import Dla
from edgeproof.profile.nvidia import Engine, Ssh, TensorRt
from edgeproof.profile.ports import Input


@dataclass(frozen=True)
class TensorRtSettings(Settings):
    INNER_KEYS: ClassVar[tuple[str, ...]] = ("inputs.min_shape", "inputs.max_shape")

    engine: Engine
    inputs: Mapping[str, Input]
    name: str
    """The device's."""
    tensorrt: TensorRt
    ssh: Ssh | None
    power_mode: str | None


@dataclass(frozen=True)
class DlaSettings(TensorRtSettings):
    INNER_KEYS = (
        *TensorRtSettings.INNER_KEYS,
        "engine.dla_core",
        "engine.gpu_fallback",
        "engine.both_dla_cores",
    )

    keep_io_shapes: bool
    approximate: tuple[str, ...]
    dla: Dla

    @property
    def limits(self) -> Dla:
        """The profile's, and those that follow from the version of TensorRT."""
        is_early = self.tensorrt.release < (10,)
        return self.dla.model_copy(update={"lone_reshapes": True}) if is_early else self.dla

    @property
    def places_layers(self) -> bool:
        """Before 8.6, trtexec cannot be told where a layer is to run."""
        return self.tensorrt.release >= (8, 6) and self.engine.gpu_fallback

    @property
    def leaves_out_islands(self) -> bool:
        return self.places_layers and self.dla.reformat_products > 0
