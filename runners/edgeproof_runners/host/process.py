"""The process that holds LiteRT, as its parent sees it."""

from typing import Any

from edgeproof_runners import litert
from edgeproof_runners.child import CallFailed, Child
from edgeproof_runners.host.vulkan import Driver


class LiteRtProcess(Child):
    def __init__(self, driver: Driver, timeout_s: float) -> None:
        served = "edgeproof_runners.host.server:Server"
        super().__init__("LiteRT", served, timeout_s, **driver.environment)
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

    def said(self) -> str:
        said = super().said()
        self.log += said
        self.adapter = self.adapter or litert.adapter(said)
        return said
