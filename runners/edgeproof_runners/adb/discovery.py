"""Which phones adb can see, and which of them a profile means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgeproof_runners.adb.client import Phone, adb
from edgeproof_runners.base import DeviceError

NO_PHONE = (
    "Plug one in with a data cable, and turn on USB debugging in its developer options; "
    "or point ADB_SERVER_SOCKET at the adb server that has it."
)
_READY = "device"
_ADVICE = {
    "unauthorized": 'Unlock it and accept "Allow USB debugging?". If it does not ask, replug it.',
    "offline": "Replug it, or run `adb reconnect offline`.",
    "no permissions": "Install Android's udev rules, join the plugdev group and log in again.",
    "unresponsive": "Replug it or restart it.",
}


@dataclass(frozen=True)
class Attached:
    serial: str
    state: str
    properties: Mapping[str, str] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return self.properties.get("ro.product.model", "")

    @property
    def soc(self) -> str:
        return self.properties.get("ro.soc.model") or self.properties.get("ro.board.platform", "")

    @property
    def android(self) -> str:
        return self.properties.get("ro.build.version.release", "")

    @property
    def advice(self) -> str:
        """How to make it ready; empty if it is."""
        return "" if self.state == _READY else _ADVICE.get(self.state, "Boot it into Android.")


def attached(serial: str | None = None) -> list[Attached]:
    """Every phone; or that with this serial, to which we connect if it is an address."""
    states = _states()
    if serial and states.get(serial) != _READY and re.fullmatch(r"\S+:\d+", serial):
        # A restarted phone stays "already connected" and offline. Both commands always exit 0.
        adb("disconnect", serial)
        adb("connect", serial)
        states = _states()
    if serial and serial not in states:
        raise DeviceError(
            f"no phone has the serial {serial}; adb sees {', '.join(states) or 'none'}. "
            "Check the profile's `adb.serial` or ANDROID_SERIAL, and the phone's connection."
        )
    return [_describe(name, states[name]) for name in ([serial] if serial else states)]


def choose(phones: Sequence[Attached], wanted: Mapping[str, str]) -> Attached:
    """The one ready phone with these properties."""
    if not phones:
        raise DeviceError(f"no phone is attached. {NO_PHONE}")
    matches = [phone for phone in phones if not _objection(phone, wanted)]
    if len(matches) > 1:
        raise DeviceError(
            "several phones fit. Pick one with ANDROID_SERIAL or the profile's `adb.serial`:"
            + "".join(f"\n  {phone.serial} ({phone.model})" for phone in matches)
        )
    if not matches:
        raise DeviceError(
            "no attached phone can be used:"
            + "".join(f"\n  {phone.serial}: {_objection(phone, wanted)}" for phone in phones)
        )
    return matches[0]


def _objection(phone: Attached, wanted: Mapping[str, str]) -> str:
    if phone.advice:
        return f"{phone.state}. {phone.advice}"
    return "; ".join(
        f'its {key} is "{phone.properties.get(key, "")}", and the device profile wants "{value}"'
        for key, value in wanted.items()
        if phone.properties.get(key, "").casefold() != value.casefold()
    )


def _states() -> dict[str, str]:
    reply = adb("devices")
    if reply.status:
        raise DeviceError(
            f"the adb server cannot be reached: {reply.text.strip()}\n"
            "  Check ADB_SERVER_SOCKET if it is set, or run `adb kill-server`."
        )
    # "no permissions" is followed by a hint in brackets, or after a semicolon.
    return dict(re.findall(r"^(.+)\t([a-z ]*[a-z])", reply.text, re.M))


def _describe(serial: str, state: str) -> Attached:
    try:
        return Attached(serial, state, Phone(serial).properties() if state == _READY else {})
    except DeviceError:
        return Attached(serial, "unresponsive")  # One frozen phone must not hide the others.
