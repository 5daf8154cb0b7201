"""A device profile: what the hardware is, and how to reach it."""

from typing import Annotated

from pydantic import Field, PositiveFloat, StringConstraints

from edgeproof.profile.android import Adb, LiteRt
from edgeproof.profile.base import Section, TargetName
from edgeproof.profile.dla import Dla
from edgeproof.profile.npu import Npu
from edgeproof.profile.nvidia import Ssh, TensorRt


class Labgrid(Section):
    """A board that labgrid shares out. Its place gives the adb serial or the ssh host."""

    tags: Annotated[dict[str, str], Field(min_length=1)]
    """What the place must have, such as `soc: sm8650`. The tag `name` is the place's own."""
    coordinator: str | None = None
    """`HOST:PORT`. The default is LG_COORDINATOR."""
    wait_s: PositiveFloat = 3600
    """How long to wait for a free place."""


class Device(Section):
    name: Annotated[str, StringConstraints(pattern=r"^[^/\\\x00]+$")] = "device"
    """Its name in reports and in the default output folder. The default is the file's."""
    extends: str | None = None
    """A built-in device, or the path of a device profile, whose settings this file adds to."""
    description: str = ""
    targets: Annotated[tuple[TargetName, ...], Field(min_length=1)]
    """The targets that it can run."""
    litert: LiteRt = LiteRt()
    adb: Adb = Adb()
    npu: Npu | None = None
    """With this, `edgeproof android` converts for the phone's NPU in place of its GPU."""
    tensorrt: TensorRt = TensorRt()
    dla: Dla = Dla()
    ssh: Ssh | None = None
    power_mode: str | None = None
    """A Jetson's power mode to measure in, by nvpmodel's name for it, such as `MAXN_SUPER`."""
    labgrid: Labgrid | None = None
