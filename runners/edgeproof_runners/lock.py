"""Makes the jobs that share a device take turns."""

import fcntl
import hashlib
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgeproof_runners.base import DeviceError

_log = logging.getLogger(__name__)

# Not TMPDIR or a home folder: CI gives each job its own, and the jobs must meet.
_FOLDER = Path("/tmp")
_held: set[tuple[int, str]] = set()


@contextmanager
def device_lock(key: str) -> Iterator[None]:
    """Hold the device that `key` names against every user of this host, waiting for it if need be.

    The kernel holds the lock, so it ends with its holder, however that dies. A thread may take
    it again, as one job can open several runners on its device.
    """
    hold = threading.get_ident(), key
    if hold in _held:
        yield
        return
    path = _FOLDER / f"edgeproof-{hashlib.sha256(key.encode()).hexdigest()[:16]}.lock"
    try:
        descriptor = _open(path)
    except OSError as error:
        raise DeviceError(f"cannot lock {key}: {path}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.warning("Waiting for another job to finish with %s", key)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held.add(hold)
        yield
    finally:
        _held.discard(hold)
        os.close(descriptor)


def _open(path: Path) -> int:
    # Linux refuses O_CREAT on another user's file in /tmp, so creating is a step of its own.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o444)
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
