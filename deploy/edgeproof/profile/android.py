"""What a device profile says about an Android phone."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, StringConstraints

from edgeproof.profile.base import Section

RELEASE = r"^\d+\.\d+\.\d+$"

Operator = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)]


class LiteRt(Section):
    """The LiteRT runtime that the app ships."""

    version: str | None = Field(default=None, pattern=RELEASE)
    """The version to measure on the phone, 2.1.6 or later. The default is this host's."""
    classic: bool = False
    """Whether the app uses the Interpreter API, whose GPU delegate takes less."""
    opengl: bool = False
    """Whether that delegate must also run on OpenGL, where a phone has no OpenCL."""
    native_prelu: bool = True
    """Whether its GPU delegate takes PRELU."""
    takes: tuple[Operator, ...] = ()
    """Operators that the device's GPU takes, though our rules say that it does not."""
    refuses: tuple[Operator, ...] = ()
    """Those that it turns down. They are written in another way, where there is one."""
    miscomputes: tuple[Operator, ...] = ()
    """Those that it gets wrong. Where there is no other way, the conversion says so."""

    @property
    def is_classic(self) -> bool:
        return self.classic or self.opengl


class Adb(Section):
    """Which phone to use, and how to measure on it."""

    serial: str | None = None
    """As `edgeproof devices` lists it. ANDROID_SERIAL serves where this is absent."""
    properties: dict[str, str] = Field(default_factory=dict)
    """What `getprop` must say, such as `ro.soc.model: Tensor G3`."""
    accelerator: Literal["gpu+cpu", "gpu", "cpu"] = "gpu+cpu"
    """As the app loads the model. With `gpu`, a node that the GPU turns down is an error."""
    cpu_threads: PositiveInt = 4
    """For nodes that run on the CPU, and for the CPU time that the speed-up is stated against."""
    cool_down_s: float = Field(default=120, ge=0)
    """How long to wait for a hot phone. If it is still hot, the run is flagged as throttled."""
    timeout_s: float = Field(default=600, gt=0, le=86400)
    """How long one upload, or one run of the on-device program, may take."""
    folder: str = Field(default="/data/local/tmp", pattern="^/")
    """Where on the phone adb may write and run programs. We use only `edgeproof/` in it."""
