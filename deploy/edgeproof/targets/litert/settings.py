"""What the android target reads of the profiles."""

from dataclasses import dataclass

from edgeproof.contract import Settings
from edgeproof.profile.android import Adb, LiteRt


@dataclass(frozen=True)
class LiteRtSettings(Settings):
    int8_weights: bool
    litert: LiteRt
    adb: Adb
