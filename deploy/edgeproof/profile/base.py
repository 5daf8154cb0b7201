"""What every part of a profile has in common."""

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

TargetName = Literal["android", "dla", "cuda"]
Precision = Literal["fp32", "fp16", "int8"]
Weights = Literal["fp16", "int8", "int4"]
CalibrationMethod = Literal["minmax", "percentile", "entropy"]
Place = Literal["device", "host", "host-cpu"]


def beside(folder: Path, path: str | Path) -> Path:
    joined = folder / os.path.expanduser(path)  # noqa: PTH111 (pathlib's raises for an unknown user)
    short = Path(os.path.normpath(joined))
    return short if joined.exists() and short.exists() and short.samefile(joined) else joined


def _beside_profile(path: Path, info: ValidationInfo) -> Path:
    return beside(info.context["folder"], path) if info.context else path


ProfilePath = Annotated[Path, AfterValidator(_beside_profile)]
"""A path that is relative to the file that holds it."""

T = TypeVar("T")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""A list, whose brackets may be left out round a single item."""


class Section(BaseModel):
    """A mapping in a profile. An unknown key is an error, as it is most often a typing slip."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )
