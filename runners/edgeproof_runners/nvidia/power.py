"""A Jetson's power mode, chosen by name: its number differs between modules."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from edgeproof_runners.base import DeviceError

_log = logging.getLogger(__name__)

_PATH = "PATH=$PATH:/usr/sbin"


@contextmanager
def mode(name: str | None, shell: Callable[[str], str]) -> Iterator[None]:
    """Have the board in that mode, and put it back afterwards. `shell` gives a script's output."""
    if name is None:
        yield
        return
    listing = shell(f"{_PATH}; nvpmodel -p --verbose 2>&1")
    numbers = {found: n for n, found in re.findall(r"POWER_MODEL: ID=(\d+) NAME=(\S+)", listing)}
    wanted = next((found for found in numbers if _plain(found) == _plain(name)), None)
    if wanted is None:
        offered = f"It has {', '.join(numbers)}" if numbers else "nvpmodel lists none"
        raise DeviceError(f'the board has no power mode "{name}". {offered}.')
    if (before := _current(shell)) == wanted:
        yield
        return
    _log.info("Changing the power mode from %s to %s", before, wanted)
    said = _change(shell, numbers[wanted])
    if _current(shell) != wanted:
        raise DeviceError(
            f"the board is in power mode {before}, and did not change to {wanted}: {said}\n"
            f"  On the board, run `sudo nvpmodel -m {numbers[wanted]}`, and reboot if it asks."
        )
    try:
        yield
    finally:
        with suppress(DeviceError, KeyError):
            _change(shell, numbers[before])


def _plain(name: str) -> str:
    return name.strip().upper().replace(" ", "_").removeprefix("MODE_")


def _current(shell: Callable[[str], str]) -> str:
    found = re.search(r"^NV Power Mode: (\S+)", shell(f"{_PATH}; nvpmodel -q 2>&1"), re.M)
    return found[1] if found else "unknown"


def _change(shell: Callable[[str], str], number: str) -> str:
    """With no input, nvpmodel declines a change that takes a reboot."""
    sudo = '$([ "$(id -u)" = 0 ] || echo sudo -n)'
    return " ".join(shell(f"{_PATH}; {sudo} nvpmodel -m {number} </dev/null 2>&1").split())
