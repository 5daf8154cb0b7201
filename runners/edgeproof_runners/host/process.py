"""The process that holds LiteRT, as its parent sees it."""

import re
from typing import Any

from edgeproof_runners import litert
from edgeproof_runners.base import Arrays
from edgeproof_runners.child import CallFailed, Child
from edgeproof_runners.host.vulkan import Driver


class LiteRtProcess(Child):
    def __init__(self, driver: Driver, timeout_s: float) -> None:
        served = "edgeproof_runners.host.server:Server"
        super().__init__("LiteRT", served, timeout_s, LVP_CMD_DEBUG="1", **driver.environment)
        self._dispatches = 0
        self.adapter: litert.Adapter | None = None
        self.log = ""
        """What LiteRT has said since the caller last emptied this."""
        self.call("preload", driver.preloads)

    def receive(self) -> Any:
        try:
            result = super().receive()
        except CallFailed as error:
            raise CallFailed("; ".join(litert.complaints(self.said())[:3]) or str(error)) from None
        self.said()
        return result

    def count_kernels(self, sample: Arrays) -> int:
        """Of one run, if the driver is lavapipe, which is told to print each command."""
        before = self._dispatches
        self.call("run", sample)
        return self._dispatches - before

    def said(self) -> str:
        said = super().said()
        self._dispatches += said.count("VK_CMD_DISPATCH")
        said = re.sub(r"(?m)^VK_CMD_\w+\n", "", said)
        self.log += said
        self.adapter = self.adapter or litert.adapter(said)
        return said
