"""The ways to name a model: net.onnx, net.pt2, net.py:build, hf:NAME@REVISION and hf:FOLDER."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ValidationInfo

from edgeproof.profile.base import beside

_HUB = re.compile(r"hf:\s*(.*?)(?:@([^@]+))?", re.I | re.S)
_FUNCTION = re.compile(r"(.+\.py)(?::+([\w.]*))?", re.I | re.S)


@dataclass(frozen=True)
class ModelName:
    kind: Literal["onnx", "program", "function", "hub", "folder"]
    path: Path
    """The file, the folder, or the repository's name on the hub."""
    detail: str = ""
    """The function, or the revision."""

    @classmethod
    def of(cls, written: Path, folder: Path = Path()) -> "ModelName":
        """Paths are taken from `folder`. An `hf:` name is a folder if there is one."""
        text = str(written)
        if hub := _HUB.fullmatch(text):
            local = beside(folder, text[3:].strip())
            if local.is_dir() or hub[1].startswith((".", "/", "~")):
                return cls("folder", local)
            return cls("hub", Path(hub[1]), hub[2] or "")
        if function := _FUNCTION.fullmatch(text):
            return cls("function", beside(folder, function[1]), function[2] or "")
        return cls("program" if text.lower().endswith(".pt2") else "onnx", beside(folder, written))

    def __str__(self) -> str:
        if self.kind == "function":
            return f"{self.path}:{self.detail}"
        if self.kind == "hub":
            return f"hf:{self.path}@{self.detail}".removesuffix("@")
        return f"hf:{self.path}" if self.kind == "folder" else str(self.path)

    @property
    def stem(self) -> str:
        """What to call its results."""
        if self.kind in ("hub", "folder"):
            return self.path.absolute().name
        return self.path.stem

    @property
    def is_missing(self) -> bool:
        return self.kind != "hub" and not self.path.exists()

    def absolute(self) -> "ModelName":
        return self if self.kind == "hub" else replace(self, path=self.path.absolute())


def _beside_profile(written: Path, info: ValidationInfo) -> Path:
    return Path(str(ModelName.of(written, info.context["folder"]))) if info.context else written


ModelPath = Annotated[Path, AfterValidator(_beside_profile)]
