"""A phone's temperature and battery, which decide whether its times can be trusted."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from edgeproof_runners.adb.client import Phone
from edgeproof_runners.base import DeviceError

_log = logging.getLogger(__name__)
_POLL_S, _READINGS = 5, 30
_SENSOR = r"mValue=(-?[\d.]+), mType=(-?\d+),.*?mName=([^,}]+)"
_NOT_DEGREES = ("6", "7", "8")  # The battery's voltage, current and charge.


@dataclass(frozen=True)
class Health:
    """None stands for what the phone does not report."""

    thermal_status: int | None
    """From 0, not throttled, to 6, shutting down."""
    temperatures_c: dict[str, float]
    battery_percent: int | None
    battery_c: float | None
    plugged_in: bool
    overridden: bool
    """Someone has set these values from the shell, so they are not measurements."""

    @classmethod
    def parse(cls, thermal: str, battery: str) -> Health:
        # The block of cached temperatures before this one can be hours old.
        current = re.search(r"^Current temperatures from HAL:\n((?:[ \t].*\n)*)", thermal, re.M)
        sensors = re.findall(_SENSOR, current[1] if current else "")
        tenths = _integer("temperature", battery)
        return cls(
            _integer("Thermal Status", thermal),
            {name: float(value) for value, kind, name in sensors if kind not in _NOT_DEGREES},
            _integer("level", battery),
            None if tenths is None else tenths / 10,
            plugged_in="powered: true" in battery,
            overridden="IsStatusOverride: true" in thermal or "UPDATES STOPPED" in battery,
        )


def read(phone: Phone) -> Health:
    return Health.parse(
        *(phone.attempt(f"dumpsys {s}").text for s in ("thermalservice", "battery"))
    )


def cool_down(phone: Phone, limit_s: float) -> Health:
    """Wait until the phone is not throttled, or the limit passes."""
    deadline = time.monotonic() + limit_s
    health = read(phone)
    if health.thermal_status and limit_s:
        _log.info("Waiting up to %g s for the phone to cool", limit_s)
    while health.thermal_status and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(_POLL_S, left))
        health = read(phone)
    return health


def caveats(before: Health, after: Health) -> list[str]:
    if before.overridden or after.overridden:
        return [
            "The phone's thermal or battery state is overridden, so throttling could be hidden."
        ]
    if None in (before.thermal_status, after.thermal_status):
        return ["The phone gives no thermal status, so throttling would go unnoticed."]
    return []


def _integer(label: str, dump: str) -> int | None:
    found = re.search(rf"^\s*{label}: (-?\d+)", dump, re.M)
    return int(found[1]) if found else None


@contextmanager
def watched(phone: Phone, seconds: float) -> Iterator[list[float]]:
    """The hottest sensor's temperatures during a run of about so long. With 0, none are read."""
    found: list[float] = []
    done = threading.Event()

    def watch() -> None:
        with suppress(DeviceError):  # The run itself tells of a lost phone.
            while seconds and not done.wait(min(seconds / _READINGS, _POLL_S)):
                health = read(phone)
                found.extend(
                    filter(None, [max(health.temperatures_c.values(), default=health.battery_c)])
                )

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield found
        finally:
            done.set()
