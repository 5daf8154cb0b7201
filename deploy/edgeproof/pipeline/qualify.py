"""`edgeproof qualify`: every probe on one device, and the profile that follows from them."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from ruamel.yaml import YAML

from edgeproof.contract import Request
from edgeproof.errors import InputError
from edgeproof.pipeline.claim import claimed, write_whole
from edgeproof.pipeline.plan import Options, Plan
from edgeproof.pipeline.probing import Bench
from edgeproof.profile.base import Place, TargetName
from edgeproof.profile.document import Document
from edgeproof.profile.model import Deployment, Profile
from edgeproof.profile.reader import built_in_devices, find_device, read_device
from edgeproof.targets import load_prober, load_target
from edgeproof.targets.probes import Probe, Result
from edgeproof.version import __version__

log = logging.getLogger(__name__)

REPORT, PROFILE = "qualify.json", "device.yaml"
_SHOWN_EVERY = 25


class Qualification(BaseModel):
    """It holds no model, path, serial number or host name, so that it can be shared."""

    format: Literal[1] = 1
    edgeproof: str = __version__
    target: TargetName
    runtime: str
    rules: dict[str, Any]
    """What the device's profile said before."""
    finished: bool = False
    found: dict[str, Any] = {}
    """What device.yaml adds to that."""
    probes: list[Result] = []


def qualify(
    target: TargetName,
    device: str | None,
    on: Place | None,
    out: Path,
    show: Callable[[int, int], None],
) -> Qualification:
    """A run that was cut short goes on, if the device and its rules are the same."""
    plan, prober = _plan(target, device, on, out), load_prober(target)
    request = plan.request
    prober.probes(request, {})  # Refuses a device that it cannot test.
    with claimed(out) as work:
        earlier = _earlier(plan)
        work.mkdir()
        with Bench(plan, work) as bench:
            rules = request.device.model_dump(
                mode="json", include={"litert", "dla", "tensorrt"}, exclude_unset=True
            )
            report = Qualification(target=target, runtime=bench.runtime, rules=rules)
            if earlier and earlier.model_copy(update={"probes": []}) == report:
                report = earlier
            known = {result.name: result for result in report.probes}
            while left := [x for x in prober.probes(request, known) if x.name not in known]:
                total = len(known) + len(left)
                for batch in _batches(left, prober.BATCH):
                    log.info("Probing: %s", batch[0].name)
                    if len(known) % _SHOWN_EVERY < len(batch):
                        show(len(known), total)
                    known |= {result.name: result for result in bench.run(batch)}
                    report.probes = [*known.values()]
                    write_whole(work, REPORT, report.model_dump_json(indent=1).encode())
        report.found, report.finished = prober.device_keys(request, known), True
        write_whole(work, PROFILE, _profile(plan, report).encode())
        write_whole(work, REPORT, report.model_dump_json(indent=1).encode())
    return report


def _plan(target: TargetName, name: str | None, on: Place | None, out: Path) -> Plan:
    file = find_device(name or load_target(target).DEFAULT_DEVICE)
    device = read_device(file)
    if target not in device.targets:
        raise InputError(f'the device "{device.name}" has no {target} target')
    request = Request(Profile(model=Path("probes.onnx")), Deployment(), device)
    return Plan(file, target, Options(), request, on or "device", out, file)


def _earlier(plan: Plan) -> Qualification | None:
    """Nothing is overwritten but our own files, and never the profile that is being tested."""
    report, profile = plan.out / REPORT, plan.out / PROFILE
    if profile.exists() and _extends(plan.device_file, profile):
        raise InputError(f"{profile} is the device under test\n  Give another folder with --out.")
    with suppress(OSError, ValueError):
        return Qualification.model_validate_json(report.read_bytes())
    if taken := next(filter(os.path.lexists, (report, profile)), None):
        raise InputError(f"{taken} is not from `qualify`\n  Give another folder with --out.")
    return None


def _extends(file: Path, other: Path) -> bool:
    base = Document(file).data.get("extends")
    return file.samefile(other) or bool(base and _extends(find_device(base, file.parent), other))


def _batches(probes: Sequence[Probe], size: int) -> Iterator[list[Probe]]:
    for _, group in groupby(probes, lambda x: (x.is_alone and x.name, x.settings)):
        alike = list(group)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _profile(plan: Plan, report: Qualification) -> str:
    file = plan.device_file
    is_built_in = file in built_in_devices().values()
    base = file.stem if is_built_in else os.path.relpath(file.resolve(), plan.out.resolve())
    keys = {
        "extends": base,
        "name": plan.request.device.name,
        "description": f"Qualified with {report.runtime}",
    }
    text = StringIO()
    YAML().dump(keys | report.found, text)
    return text.getvalue()
