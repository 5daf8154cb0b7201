"""Which target reads which key of a profile.

A key that some targets' settings types name is theirs alone. One that none names, such as `gates`,
is the pipeline's, and holds for every target.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

from edgeproof.contract import Request, Settings
from edgeproof.profile.base import Section, TargetName
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof.targets.tensorrt.settings import DlaSettings, TensorRtSettings

SETTINGS: dict[TargetName, type[Settings]] = {
    "android": LiteRtSettings,
    "dla": DlaSettings,
    "cuda": TensorRtSettings,
}
_EVERYONES = {"name", "inputs", "outputs"}  # The pipeline reads these too.

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class ForeignKey:
    keys: tuple[str, ...]
    """The way to it from the top of its file."""
    readers: tuple[TargetName, ...]
    in_device: bool = False


def readers_of(key: str) -> tuple[TargetName, ...]:
    """`key` is as a settings type names it, such as `engine` or `engine.dla_core`."""
    named = tuple(
        target
        for target, settings in SETTINGS.items()
        if key in (*(part.name for part in fields(settings)), *settings.INNER_KEYS)
    )
    return named if named and key not in _EVERYONES else tuple(SETTINGS)


def without_foreign_keys(request: Request, target: TargetName) -> tuple[Request, list[ForeignKey]]:
    """The request with other targets' keys at their defaults, and those that were not."""
    sieve, profile = _Sieve([target]), request.profile
    inputs = {}
    for name, written in profile.inputs.items():
        inputs[name] = kept = sieve(written, "inputs.", ("inputs", name))
        if written.max_shape and not (kept.max_shape or kept.shape or profile.samples):
            # Nothing else gives this input a size.
            inputs[name] = kept.model_copy(update={"shape": written.max_shape})
    outputs = {name: sieve(x, "outputs.", ("outputs", name)) for name, x in profile.outputs.items()}
    profile = sieve(profile, "", ()).model_copy(update={"inputs": inputs, "outputs": outputs})
    deployment = sieve(request.deployment, "", ("targets", target))
    # A board serves several targets, so its keys need only be read by one of them.
    board = _Sieve(request.device.targets)
    board(request.device, "", ())
    found = [*sieve.found, *(replace(key, in_device=True) for key in board.found)]
    return replace(request, profile=profile, deployment=deployment), found


@dataclass
class _Sieve:
    targets: Iterable[TargetName]
    found: list[ForeignKey] = field(default_factory=list)

    def __call__(self, section: S, prefix: str, keys: tuple[str, ...]) -> S:
        changes = {}
        for key, value in section:
            default = type(section).model_fields[key].get_default(call_default_factory=True)
            if _plain(value) == _plain(default):
                continue
            readers = readers_of(prefix + key)
            if not set(readers).intersection(self.targets):
                self.found.append(ForeignKey((*keys, key), readers))
                changes[key] = default
            elif isinstance(value, Section):
                changes[key] = self(value, f"{prefix}{key}.", (*keys, key))
        return section.model_copy(update=changes)


def _plain(value: object) -> object:
    return value.model_dump() if isinstance(value, Section) else value
