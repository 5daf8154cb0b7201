"""Getting hold of a job's device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from edgeproof.pipeline.plan import Plan
from edgeproof.profile.device import Device
from edgeproof.profile.nvidia import Ssh
from edgeproof.targets import load_target
from edgeproof_runners.base import DeviceError, Runner


@contextmanager
def open_runners(*plans: Plan) -> Iterator[list[Runner]]:
    """A runner for each plan, all on the first one's device."""
    first = plans[0]
    device, target = first.request.device, load_target(first.target)
    with ExitStack() as stack:
        if first.place == "device" and device.labgrid:
            device = stack.enter_context(_reserved(device, needs_adb=first.target == "android"))
        requests = (replace(plan.request, device=device) for plan in plans)
        yield [stack.enter_context(target.runner(request, first.place)) for request in requests]


@contextmanager
def _reserved(device: Device, *, needs_adb: bool) -> Iterator[Device]:
    """The device, with the address of the place that labgrid has lent."""
    from edgeproof_runners.reservation import reserve

    lab = device.labgrid
    assert lab
    with reserve(lab.tags, lab.coordinator, lab.wait_s) as place:
        if needs_adb and place.serial:
            changes: dict[str, object] = {
                "adb": device.adb.model_copy(update={"serial": place.serial})
            }
        elif not needs_adb and place.host:
            given = device.ssh.model_dump(exclude_unset=True) if device.ssh else {}
            address = {"host": place.host} | ({"port": place.port} if place.port else {})
            changes = {"ssh": _ssh(given | address, place.name)}
        else:
            tag = "serial=ADB_SERIAL" if needs_adb else "ssh=USER@HOST"
            raise DeviceError(
                f'the labgrid place "{place.name}" does not say how to reach its board\n'
                f"  Tag it: labgrid-client -p {place.name} set-tags {tag}"
            )
        yield device.model_copy(update=changes)


def _ssh(settings: dict[str, object], place: str) -> Ssh:
    try:
        return Ssh.model_validate(settings)
    except ValueError:
        raise DeviceError(
            f'the labgrid place "{place}" gives "{settings["host"]}", which is not an ssh host'
        ) from None
