"""A labgrid place, held for the length of a job.

labgrid keeps a place until it is told to let go. So a child process holds it, and lets go however
this process ends, even by kill -9.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import Child

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    name: str
    serial: str | None = None
    host: str | None = None
    port: int | None = None


@contextmanager
def reserve(tags: Mapping[str, str], coordinator: str | None, wait_s: float) -> Iterator[Place]:
    if not find_spec("labgrid"):
        raise DeviceError("the device profile uses labgrid\n  Install it: pip install labgrid")
    address = coordinator or os.environ.get("LG_COORDINATOR")
    if not address:
        raise DeviceError(
            "no labgrid coordinator is named\n"
            "  Set LG_COORDINATOR=HOST:PORT, or `labgrid.coordinator` in the device profile."
        )
    log.info("Waiting for a labgrid place")
    with closing(Child("labgrid", f"{__name__}.holder")) as holder:
        holder.send("hold", address, dict(tags), wait_s)
        try:
            place = holder.receive()
        except (DeviceError, OSError) as error:
            raise DeviceError(f"labgrid at {address}: {error}") from None
        except BaseException:
            holder.finish()
            raise
        try:
            yield Place(**place)
        finally:
            holder.interrupt()
            try:
                holder.receive()
            except (DeviceError, OSError) as error:
                log.warning("The labgrid place may still be held: %s", error)
