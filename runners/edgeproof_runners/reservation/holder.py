"""Reserves a place, tells the parent of it, and lets go when it is interrupted."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

from grpc.aio import AioRpcError
from labgrid.remote.client import ClientSession
from labgrid.remote.common import Reservation, ReservationState
from labgrid.remote.generated import labgrid_coordinator_pb2 as messages
from labgrid.util.proxy import proxymanager

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import tell

_POLL_S = 0.5
_CALL_S = 20


def hold(address: str, tags: dict[str, str], wait_s: float) -> None:
    try:
        # Not asyncio.run: there is nothing left to wait for once the place is free.
        asyncio.new_event_loop().run_until_complete(_hold(address, tags, wait_s))
    except AioRpcError as error:
        raise DeviceError(error.details()) from None
    except asyncio.TimeoutError:
        raise DeviceError(f"the coordinator gave no answer in {_CALL_S} s") from None


async def _hold(address: str, tags: dict[str, str], wait_s: float) -> None:
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, done.set)
    session = ClientSession(proxymanager.get_grpc_address(address, default_port=20408), loop)
    await asyncio.wait_for(session.start(), _CALL_S)
    if not any(tags.items() <= _tags(place).items() for place in session.places.values()):
        raise DeviceError(f"no place has the tags {tags}. `labgrid-client places` lists them.")
    stub = session.stub
    wish = {"main": messages.Reservation.Filter(filter=tags)}
    made = await _call(stub.CreateReservation, messages.CreateReservationRequest(filters=wish))
    token = made.reservation.token
    async with AsyncExitStack() as undo:
        try:
            if not (name := await _allocation(stub, token, wait_s, done)):
                return
            await _call(stub.AcquirePlace, messages.AcquirePlaceRequest(placename=name))
            # With the user named, a place that has been taken from us is left to its new holder.
            user = f"{session.gethostname()}/{session.getuser()}"
            release = messages.ReleasePlaceRequest(placename=name, fromuser=user)
            undo.push_async_callback(_call, stub.ReleasePlace, release)
        finally:
            # Cancelled after the release, it would keep the next job waiting for up to 15 s.
            await _call(stub.CancelReservation, messages.CancelReservationRequest(token=token))
        await asyncio.wait_for(session.sync_with_coordinator(), _CALL_S)
        tell(_describe(session, session.places[name]))
        await done.wait()


async def _call(method: Any, request: Any) -> Any:
    return await method(request, timeout=_CALL_S, wait_for_ready=True)


async def _allocation(stub: Any, token: str, wait_s: float, done: asyncio.Event) -> str | None:
    """The place that the reservation gets, or None if it is no longer wanted."""
    deadline = time.monotonic() + wait_s
    while not done.is_set():
        reply = await _call(stub.PollReservation, messages.PollReservationRequest(token=token))
        reservation = Reservation.from_pb2(reply.reservation)
        if reservation.state is ReservationState.allocated:
            return reservation.allocations["main"][0]
        if reservation.state is not ReservationState.waiting:
            raise DeviceError(f"the reservation is {reservation.state.name}")
        if time.monotonic() > deadline:
            raise DeviceError(f"no place came free in {wait_s:g} s. `labgrid-client who` says why.")
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(done.wait(), _POLL_S)
    return None


def _tags(place: Any) -> dict[str, str]:
    return {**place.tags, "name": place.name}


def _describe(session: Any, place: Any) -> dict[str, Any]:
    """labgrid has no resource for adb, so that is a tag. ssh is a tag or a NetworkService."""
    found = {"name": place.name, "serial": place.tags.get("serial"), "host": place.tags.get("ssh")}
    for (_, kind), resource in session.get_target_resources(place).items():
        if kind == "NetworkService" and not found["host"]:
            user, address = resource.args.get("username"), resource.args["address"]
            found["host"] = f"{user}@{address}" if user else address
            found["port"] = resource.args.get("port")
    return found
