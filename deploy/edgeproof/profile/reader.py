"""Finding and reading model and device profiles."""

from pathlib import Path
from typing import Any

from edgeproof.errors import InputError
from edgeproof.profile.base import beside
from edgeproof.profile.device import Device
from edgeproof.profile.document import Document
from edgeproof.profile.model import Profile
from edgeproof.profile.validation import suggest, validate

_PACKAGE = Path(__file__).parents[1]
# A wheel has configs inside the package; a checkout has it at the top.
_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
)


def is_profile(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_profile(path: Path) -> Profile:
    document = Document(path)
    return validate(Profile, document, document.data)


def built_in_devices() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_CONFIGS / "devices").glob("*.yaml"))}


def find_device(name: str, folder: Path = Path(), where: str = "--device") -> Path:
    """The file of a built-in device, or of a path from `folder`. `where` is what named it."""
    if is_profile(Path(name)):
        path = beside(folder, name)
        if not path.is_file():
            raise InputError(f"{where}: there is no device profile at {path}")
        return path
    devices = built_in_devices()
    if name.strip().lower() not in devices:
        raise InputError(
            f'{where}: there is no built-in device "{name}"\n'
            f"  {suggest(name, devices)} For your own device, give the path of its .yaml file."
        )
    return devices[name.strip().lower()]


def read_device(name: str | Path) -> Device:
    return _read_device(find_device(str(name)), ())


def _read_device(path: Path, heirs: tuple[Path, ...]) -> Device:
    document = Document(path)
    data: dict[str, Any] = {"name": path.stem} | document.data
    if isinstance(data.get("extends"), str):
        where = document.where("extends")
        base = find_device(data["extends"], path.parent, where)
        heirs = (*heirs, path.resolve())
        if base.resolve() in heirs:
            raise InputError(f"{where}: {base} ends up extending itself")
        inherited = _read_device(base, heirs).model_dump(exclude_unset=True)
        data = _overlay(inherited, data)
    if "labgrid" in data and isinstance(data.get("ssh"), dict):
        data["ssh"] = {"host": "labgrid"} | data["ssh"]  # Until a place gives the real one.
    return validate(Device, document, data)


def _overlay(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlay(below.get(key), value) for key, value in above.items()}
    return above
