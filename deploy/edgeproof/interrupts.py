"""Ctrl-C, and the signals with which a CI system cancels a job."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interruptible() -> Iterator[None]:
    """Each signal raises KeyboardInterrupt, unless the clean-up after one is still going on."""
    received = False

    def interrupt(*_: object) -> None:
        nonlocal received
        received = True
        if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
            raise KeyboardInterrupt

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    except Exception as error:
        if received:  # A library that is cut short, as while it is imported, raises its own error.
            raise KeyboardInterrupt from error
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
