"""Flags laid over a profile: everything that is settled before a model is opened."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from edgeproof.contract import Request
from edgeproof.errors import InputError
from edgeproof.profile.base import Place, Precision, TargetName
from edgeproof.profile.document import Document
from edgeproof.profile.model import MOST_SIZES, Deployment, Pin, Profile
from edgeproof.profile.naming import ModelName
from edgeproof.profile.reader import find_device, is_profile, read_device, read_profile
from edgeproof.profile.validation import suggest
from edgeproof.report.text import printable
from edgeproof.targets import load_target
from edgeproof.targets.keys import ForeignKey, without_foreign_keys
from edgeproof_runners.base import DeviceError

DEFAULT_OUT = Path("out")


@dataclass(frozen=True)
class Options:
    """The target commands' flags."""

    inputs: Path | None = None
    pins: Mapping[str, Pin | tuple[int, ...]] = field(default_factory=dict)
    precision: Precision | Literal["auto"] | None = None
    device: str | None = None
    on: Place | None = None
    out: Path | None = None
    convert_only: bool = False
    strict: bool = False
    keep_io_shapes: bool = False
    debug: bool = False
    held: object = None
    """A PyTorch module and its example inputs, where a program gives those in place of a file."""


@dataclass(frozen=True)
class Plan:
    path: Path
    """The profile or model that the user named."""
    target: TargetName
    options: Options
    request: Request
    place: Place
    out: Path
    device_file: Path
    warnings: tuple[str, ...] = ()
    """What the user wrote that this job does not follow."""
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The dimension that has several sizes, in order. The profile pins it to the greatest."""

    @property
    def name(self) -> str:
        return f"{self.out.parent.name}/{self.out.name}"

    def command(self, name: str) -> str:
        """The shell line that gives this job to another command, such as `explain`."""
        given = self.options
        words = ["edgeproof", name, str(self.path), "--target", self.target]
        for flag in ("inputs", "precision", "device", "on", "out"):
            if value := getattr(given, flag):
                words += [f"--{flag}", str(value)]
        for pin, value in given.pins.items():
            sizes = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words += ["--pin", f"{pin}={sizes}"]
        return shlex.join(words)


def where(path: Path, *keys: str) -> str:
    """The line of a profile that holds a key, for an error message."""
    return Document(path).where(*keys) if is_profile(path) else str(path)


def make_plan(path: Path, target: TargetName | None, options: Options) -> Plan:
    """With no target given, the profile must name exactly one."""
    profile, sizes = _at_the_greatest(_profile(path, options))
    target = target or _only_target(path, profile)
    _check_choice("target", target, get_args(TargetName))
    _check_choice("precision", options.precision, (*get_args(Precision), "auto"))
    _check_choice("on", options.on, get_args(Place))
    if options.precision == "auto" and options.convert_only:
        raise InputError("--precision auto runs the checks, so it cannot go with --convert-only")
    deployment = _deployment(profile.targets.get(target, Deployment()), options)
    device_file = _device_file(path, target, deployment, options)
    device = read_device(device_file)
    if target not in device.targets:
        # A board that lacks a DLA is missing hardware; any other mismatch is a slip.
        raise (DeviceError if target == "dla" and "cuda" in device.targets else InputError)(
            f'the device "{device.name}" has no {target} target\n'
            f"  Use `edgeproof {device.targets[0]}` with it, or name another device."
        )
    if deployment.converted and not deployment.converted.is_file():
        line = where(path, "targets", target, "converted")
        raise InputError(f"{line}: there is no {deployment.converted}")
    if absent := [file for file in deployment.engine.plugins if not file.is_file()]:
        raise InputError(f"{where(path, 'targets', target, 'engine')}: there is no {absent[0]}")
    if deployment.converted and sizes:
        raise InputError(f"{path} names a converted file, which is checked at one size: pin one")
    if deployment.converted and options.precision == "auto":
        raise InputError(f"--precision auto converts, but {path} names a converted file")
    place = options.on or ("device" if options.device or deployment.device else "host")
    out = (
        options.out
        or DEFAULT_OUT / printable(ModelName.of(profile.model).stem) / f"{target}-{device.name}"
    )
    request, foreign = without_foreign_keys(Request(profile, deployment, device), target)
    warnings = [_no_effect(key, device_file if key.in_device else path, target) for key in foreign]
    if is_profile(path) and target not in profile.targets:
        others = f", and not those of {' or '.join(profile.targets)}" if profile.targets else ""
        warnings.append(
            f"{path} has no section for {target} under `targets`, so the default settings and "
            f"gates hold{others}."
        )
    return Plan(path, target, options, request, place, out, device_file, tuple(warnings), sizes)


def _no_effect(key: ForeignKey, file: Path, target: TargetName) -> str:
    return (
        f"{where(file, *key.keys)}: {'.'.join(key.keys)} has no effect on {target}: "
        f"it is for {' and '.join(key.readers)}."
    )


def _profile(path: Path, options: Options) -> Profile:
    profile = read_profile(path) if is_profile(path) else Profile(model=path)
    changes: dict[str, Any] = {"pins": {**profile.pins, **options.pins}}
    if options.inputs:
        changes |= {"samples": options.inputs, "labels": None}
    profile = profile.model_copy(update=changes)
    for key, named in profile:
        if key == "model":
            name = ModelName.of(named)
            named = name.path if name.is_missing and options.held is None else None
        if isinstance(named, Path) and not named.exists():
            if key in changes or not is_profile(path):
                raise InputError(f"{named}: there is no such file or folder")
            raise InputError(
                f"{where(path, key)}: {key}: there is no {named}\n"
                "  A path is relative to the profile's own folder, with / between its parts."
            )
    return profile


def _at_the_greatest(profile: Profile) -> tuple[Profile, dict[str, tuple[int, ...]]]:
    lists = {k: tuple(sorted(set(x))) for k, x in profile.pins.items() if isinstance(x, tuple)}
    several = {name: sizes for name, sizes in lists.items() if len(sizes) > 1}
    if len(several) > 1 or not all(0 < len(sizes) <= MOST_SIZES for sizes in lists.values()):
        raise InputError(
            f"one dimension can be pinned to several sizes, and to {MOST_SIZES} at most"
        )
    pins = profile.pins | {name: sizes[-1] for name, sizes in lists.items()}
    return profile.model_copy(update={"pins": pins}), several


def _only_target(path: Path, profile: Profile) -> TargetName:
    if len(profile.targets) != 1:
        choices = "|".join(profile.targets or get_args(TargetName))
        raise InputError(f"{path} does not settle the target\n  Add --target {choices}.")
    return next(iter(profile.targets))


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f'{name} cannot be "{value}"\n  {suggest(value, choices)}')


def _deployment(written: Deployment, options: Options) -> Deployment:
    changes: dict[str, Any] = {}
    if options.precision not in (None, "auto"):
        changes["precision"] = options.precision
    if options.keep_io_shapes:
        changes["keep_io_shapes"] = True
    return written.model_copy(update=changes)


def _device_file(path: Path, target: TargetName, deployment: Deployment, options: Options) -> Path:
    if deployment.device and not options.device:
        line = where(path, "targets", target, "device")
        return find_device(deployment.device, path.parent, line)
    return find_device(options.device or load_target(target).DEFAULT_DEVICE)
