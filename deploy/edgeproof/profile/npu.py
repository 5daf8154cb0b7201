"""What a device profile says about a phone's NPU."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from edgeproof.profile.base import OneOrMore, ProfilePath, Section
from edgeproof_runners.npu.vendor import known_socs


def _known(soc: str) -> str:
    if soc.strip().upper() not in known_socs():
        raise ValueError(f'there is no NPU compiler for "{soc}". Use {", ".join(known_socs())}')
    return soc.strip().upper()


# Absolute, so that it holds in a profile that extends this one from another folder.
_Location = Annotated[ProfilePath, AfterValidator(Path.absolute)]


class Npu(Section):
    """The NPU to compile for, and where the vendor's software is."""

    soc: Annotated[str, AfterValidator(_known)]
    """As `edgeproof devices` lists it, such as SM8650."""
    python: _Location | None = None
    """The interpreter that has the compiler. The default is EDGEPROOF_NPU_PYTHON, then our own."""
    libraries: OneOrMore[_Location] = ()
    """For a phone: the folders that hold LiteRT's dispatch library and the vendor's runtime."""
    timeout_s: float = Field(default=1800, gt=0, le=86400)
    """How long compiling, or emulating one sample, may take."""
