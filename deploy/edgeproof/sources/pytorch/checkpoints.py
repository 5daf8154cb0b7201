"""Telling PyTorch's saved files apart, without loading them."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.profile.naming import ModelName

_PROGRAM = re.compile(r"(.*/)?(archive_format|serialized_exported_program\.json)")
_HOW_TO_SAVE = """\
  Loading one can run any code, and it has no example inputs. Where you have the model, save it so:
      program = torch.export.export(model.eval(), (example_input,))
      torch.export.save(program, {program!r})
  Or give net.py:build, with this in net.py:
      def build():
          model = Net()
          model.load_state_dict(torch.load({path!r}))
          return model, (torch.rand(1, 3, 224, 224),)"""


def check_format(name: ModelName) -> None:
    """Refuse a pickle, and a program under another name or another file under a program's."""
    path, members = name.path, _members(name.path)
    if any(map(_PROGRAM.fullmatch, members)):
        if name.kind != "program":
            raise InputError(f"{path} is a torch.export program\n  Give it the ending .pt2.")
    elif any(member.endswith("/data.pkl") for member in members) or _is_pickle(path):
        how = _HOW_TO_SAVE.format(program=f"{path.stem}.pt2", path=str(path))
        raise InputError(f"{path} is a pickle, such as a PyTorch checkpoint or TorchScript\n{how}")
    elif name.kind == "program":
        raise InputError(
            f"{path} is not a torch.export program, or is cut short\n"
            "  Copy it again, or save it again with torch.export.save."
        )


def _members(path: Path) -> list[str]:
    if _head(path) == b"PK":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return archive.namelist()
    return []


def _is_pickle(path: Path) -> bool:
    return bool(re.match(rb"\x80[\x02-\x05]", _head(path)))


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(2)
