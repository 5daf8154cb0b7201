"""The step in hand, on standard error. A step is an INFO record of one of our loggers."""

import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from edgeproof.report.text import printable

_LOGGERS = ("edgeproof", "edgeproof_runners")
_PATIENCE_S = 1.0


class _Progress(logging.Handler):
    """Only a step that lasts is shown: with a running clock on a terminal, and once in a log."""

    def __init__(self) -> None:
        super().__init__()
        self.done = threading.Event()
        self._turn = threading.RLock()
        self._step = ""
        self._since = 0.0
        self._on_screen = False

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        with self._turn:
            self.clear()
            if record.levelno > logging.INFO:
                click.echo(f"warning: {text}", err=True)
            else:
                self._step, self._since = text, time.monotonic()

    def clear(self) -> None:
        with self._turn:
            self._step = ""
            if self._on_screen:
                sys.stderr.write("\r\x1b[K")
                sys.stderr.flush()
                self._on_screen = False

    def watch(self) -> None:
        while not self.done.wait(0.25):
            with self._turn:
                if self._step and (seconds := time.monotonic() - self._since) > _PATIENCE_S:
                    self._show(seconds)

    def _show(self, seconds: float) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 12
            sys.stderr.write(f"\r\x1b[K{self._step[:width]}... {seconds:.0f} s")
            self._on_screen = True
        else:
            sys.stderr.write(f"{self._step}...\n")
            self._step = ""
        sys.stderr.flush()


@contextmanager
def progress() -> Iterator[None]:
    handler = _Progress()
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(logging.INFO)
    threading.Thread(target=handler.watch, daemon=True).start()
    try:
        yield
    finally:
        handler.done.set()
        handler.clear()
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(handler)


def say(text: str, *, err: bool = False) -> None:
    """End the step in hand, and print."""
    logging.getLogger(__name__).info("")
    try:
        click.echo(text, err=err)
    except BrokenPipeError:  # As after `| head`. The exit status must still be the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
