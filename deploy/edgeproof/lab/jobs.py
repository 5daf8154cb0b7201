"""The jobs that some profiles name: one for each profile, target and device."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.pipeline.folder import withdraw_job
from edgeproof.pipeline.plan import DEFAULT_OUT, Options, Plan, make_plan
from edgeproof.profile.base import TargetName
from edgeproof.profile.device import Device
from edgeproof.profile.document import Document
from edgeproof.profile.model import Profile
from edgeproof.profile.reader import is_profile, read_device, read_profile
from edgeproof_runners.base import DeviceError


@dataclass(frozen=True)
class Selection:
    paths: Sequence[Path]
    targets: Sequence[TargetName] = ()
    """Narrows each profile's own."""
    devices: Sequence[str] = ()
    """Replaces each profile's own: a job runs on each of these that has its target."""


@dataclass(frozen=True)
class BrokenJob:
    """A profile, or one target of it, that could not be planned."""

    path: Path
    target: TargetName | None
    error: InputError | DeviceError

    @property
    def name(self) -> str:
        return f"{self.path} ({self.target})" if self.target else str(self.path)

    def withdraw(self, root: Path) -> None:
        withdraw_job(root.glob(f"*/{self.target or '*'}-*"), self.path, str(self.error))


def find_jobs(selection: Selection, options: Options) -> tuple[list[Plan], list[BrokenJob]]:
    """`options.out` is the folder above every job's."""
    files = {os.path.realpath(file): file for given in selection.paths for file in _files(given)}
    abilities = {name: read_device(name).targets for name in selection.devices}
    plans, broken = [], []
    for path in files.values():
        try:
            named = _targets(path, selection.targets)
        except InputError as error:
            named = []
            broken.append(BrokenJob(path, None, error))
        for target in named:
            devices = [name for name in abilities if target in abilities[name]]
            try:
                for device in devices if abilities else [None]:
                    plans.append(make_plan(path, target, replace(options, device=device, out=None)))
            except (InputError, DeviceError) as error:
                broken.append(BrokenJob(path, target, error))
    if not plans and not broken:
        raise InputError("--target and --device leave no job: no profile names a target that fits")
    return _place(plans, options.out or DEFAULT_OUT), broken


def passed_over(selection: Selection, jobs: Iterable[Plan | BrokenJob]) -> Iterator[str]:
    """Each YAML file of the selection that is in no job, and why."""
    seen = {os.path.realpath(job.path) for job in jobs}
    for given in selection.paths:
        for file in _walk(given) if given.is_dir() else [given]:
            if is_profile(file) and os.path.realpath(file) not in seen:
                seen.add(os.path.realpath(file))
                why = _why_no_job(file) or "--target and --device leave none of its targets"
                yield f"{file} was not run: {why}"


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in _walk(path) if is_profile(file) and not _why_no_job(file)]
    if not found:
        raise InputError(
            f"{path} holds no model profile\n  `edgeproof init MODEL.onnx` writes one."
        )
    return found


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:
        for entry in sorted(folder.iterdir()):
            if not entry.is_dir():
                yield entry
            elif not entry.name.startswith("."):
                yield from _walk(entry, (*above, real))


def _why_no_job(path: Path) -> str:
    if path.name.startswith("."):
        return "it is hidden"
    return "it is a device profile" if _is_device(path) else ""


def _is_device(path: Path) -> bool:
    try:
        data = Document(path).data
    except InputError:
        return False
    # What only a model profile holds makes it one, so that its mistakes are told.
    own_keys = Profile.model_fields.keys() - Device.model_fields.keys()
    if own_keys.intersection(data) or isinstance(data.get("targets"), dict):
        return False
    return "extends" in data or "targets" in data


def _targets(path: Path, wanted: Sequence[TargetName]) -> list[TargetName]:
    named = list(read_profile(path).targets) if is_profile(path) else []
    if not named and not wanted:
        raise InputError(f"{path} names no target\n  Add `targets:` to a profile, or --target.")
    return [target for target in named or dict.fromkeys(wanted) if not wanted or target in wanted]


def _place(plans: Sequence[Plan], root: Path) -> list[Plan]:
    """Give each job ROOT/MODEL/TARGET-DEVICE. Where jobs would share that, use their own names."""
    sharing = Counter(plan.out for plan in plans)
    shared = [plan.path.resolve().parent for plan in plans if sharing[plan.out] > 1]
    taken = {plan.out for plan in plans if sharing[plan.out] == 1}
    placed = []
    for plan in plans:
        out = plan.out
        if sharing[out] > 1:
            own = plan.path.resolve().relative_to(os.path.commonpath(shared)).with_suffix("")
            out = DEFAULT_OUT / "-".join(own.parts) / out.name
            while out in taken:
                out = out.parent.with_name(f"{out.parent.name}_") / out.name
            taken.add(out)
        out = root / out.relative_to(DEFAULT_OUT)
        placed.append(replace(plan, out=out, options=replace(plan.options, out=out)))
    return placed
