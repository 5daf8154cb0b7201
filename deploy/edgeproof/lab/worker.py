"""One job in a process of its own, so that not even a crash in a library stops the other jobs."""

import logging
import os
from pathlib import Path

from edgeproof.api import execute
from edgeproof.interrupts import interruptible
from edgeproof.pipeline.cache import ConversionCache
from edgeproof.pipeline.plan import Plan
from edgeproof.report.failure import BUG, Failure
from edgeproof.report.model import Report
from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import Child, tell

log = logging.getLogger(__name__)

Outcome = Report | Failure


class Worker(Child):
    def __init__(self, plan: Plan, cache: ConversionCache | None) -> None:
        super().__init__("the job", __name__)
        self.plan = plan
        self.send("work", Path.cwd(), plan, cache)

    def outcome(self) -> Outcome | None:
        """Take one message: the outcome, or a line of progress, which is passed on."""
        try:
            message = self.receive()
        except DeviceError:
            return Failure(BUG, f"the job's process died ({self.fate()}). Was it out of memory?")
        if isinstance(message, Outcome):
            return message
        level, text = message
        log.log(level, "%s: %s", self.plan.name, text)
        return None


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("edgeproof"):
            tell((record.levelno, record.getMessage()))


def work(folder: Path, plan: Plan, cache: ConversionCache | None) -> Outcome:
    logging.basicConfig(level=logging.INFO, handlers=[_Forward()])
    try:
        with interruptible():
            os.chdir(folder)
            return execute(plan, cache)
    except (Exception, KeyboardInterrupt) as error:
        return Failure.of(error, debug=plan.options.debug)
