"""Getting hold of a job's device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from edgeproof.contract import Request, Target
from edgeproof.pipeline.plan import Plan
from edgeproof.profile.base import Place
from edgeproof.profile.device import Device
from edgeproof.profile.nvidia import Ssh
from edgeproof.targets import load_target
from edgeproof_runners.base import DeviceError, Runner
from edgeproof_runners.sustained import Sustaining


@contextmanager
def open_runners(*plans: Plan) -> Iterator[list[Runner]]:
    """A runner for each plan. Plans that ask labgrid for the same tags share one place."""
    with ExitStack() as stack:
        lent: dict[str, Device] = {}
        runners = []
        for plan in plans:
            device = plan.request.device
            if plan.place == "device" and device.labgrid:
                if (key := device.labgrid.model_dump_json()) not in lent:
                    needs_adb = plan.target == "android"
                    lent[key] = stack.enter_context(_reserved(device, needs_adb=needs_adb))
                device = device.model_copy(update={"adb": lent[key].adb, "ssh": lent[key].ssh})
            request = replace(plan.request, device=device)
            runners.append(
                stack.enter_context(_runner(load_target(plan.target), request, plan.place))
            )
        yield runners


def _runner(target: Target, request: Request, place: Place) -> Runner:
    runner, seconds = target.runner(request, place), request.deployment.sustain_s
    return Sustaining(runner, seconds) if seconds and place != "host" else runner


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
