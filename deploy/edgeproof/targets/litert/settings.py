"""What the android target reads of the profiles."""

from dataclasses import dataclass
from typing import Literal

from edgeproof.contract import Description, Settings
from edgeproof.profile.android import Adb, LiteRt
from edgeproof.profile.base import Weights
from edgeproof.profile.generation import Generate
from edgeproof.profile.npu import Npu

CLASSIC = "classic GPU"
"""What placements call the Interpreter API's delegate."""


@dataclass(frozen=True)
class LiteRtSettings(Settings):
    weights: Weights | None
    int8_weights: bool
    activations: Literal["int8", "int16"]
    accumulate: Literal["fp16", "fp32"]
    guards: Literal["needed", "always"]
    generate: Generate | None
    described: Description
    litert: LiteRt
    adb: Adb
    npu: Npu | None

    @property
    def weight_type(self) -> Weights | None:
        return self.weights or ("int8" if self.int8_weights else None)
