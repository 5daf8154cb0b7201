"""Calls in a process of their own, where a crash or a hang is an error like any other.

The child gets SIGTERM when its standard input closes, which happens however the parent ends.
That ends it at once, unless the code that it serves handles the signal to clean up first.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from edgeproof_runners.base import DeviceError

T = TypeVar("T")

# The folder above ours can be site-packages, whose other packages would shadow the child's own.
_LEND_PACKAGE = (
    f"import sys; p = sys.modules[{__package__!r}] = type(sys)({__package__!r}); "
    f"p.__path__ = [{str(Path(__file__).parent)!r}]; "
)

_parent: Connection


class CallFailed(DeviceError):
    """A library raised an error, and the child lives on."""


class Child:
    """`served` names a module, or `module:Class`, whose functions are then called by name.

    `python` is another environment's interpreter. It sees this package and nothing else of ours,
    and may be of another version, so pass it built-in types.
    """

    def __init__(
        self,
        name: str,
        served: str,
        timeout_s: float | None = None,
        python: Path | None = None,
        /,
        **environment: str,
    ) -> None:
        self.name, self.timeout_s = name, timeout_s
        self._log, self._log_read = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self.connection, theirs = Pipe()
        start = f"from {__name__} import serve; serve({served!r}, {theirs.fileno()})"
        program = [str(python), "-I", "-c"] if python else [sys.executable, "-c"]
        with theirs:
            self.process = subprocess.Popen(
                [*program, _LEND_PACKAGE + start if python else start],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                cwd=Path(__file__).parents[1],  # The user's folder must not shadow modules.
                env=os.environ | environment,
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )

    def call(self, function: str, *arguments: object) -> Any:
        """The arguments and the result must pickle, and paths must be absolute."""
        try:
            self.send(function, *arguments)
            return self.receive()
        except CallFailed:
            raise
        except BaseException:
            self.close()  # A late reply must never be taken for the next call's.
            raise

    def send(self, function: str, *arguments: object) -> None:
        with suppress(ConnectionError):  # `receive` says why it has died.
            self.connection.send((function, arguments))

    def receive(self) -> Any:
        """The next thing that the call tells, or else its result."""
        if not self.connection.poll(self.timeout_s):
            raise DeviceError(f"{self.name} gave no answer for {self.timeout_s:g} s")
        try:
            value, error = self.connection.recv()
        except (EOFError, ConnectionError):
            said = [f"{self.name} crashed ({self.fate()})", *self.said().splitlines()[-5:]]
            raise DeviceError("\n  ".join(said)) from None
        if error:
            raise error
        return value

    def fate(self) -> str:
        status = self.process.wait()
        return (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"

    def said(self) -> str:
        """What it has printed since this was last asked."""
        descriptor = self._log.fileno()
        data = os.pread(descriptor, os.fstat(descriptor).st_size - self._log_read, self._log_read)
        self._log_read += len(data)
        return data.decode(errors="replace")

    def interrupt(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def finish(self) -> None:
        """Interrupt it, and wait until it has cleaned up."""
        self.interrupt()
        self.connection.close()
        self.process.wait()
        self.close()

    def close(self) -> None:
        with self.process, closing(self.connection), closing(self._log):
            self.process.kill()


def isolated(name: str, function: Callable[..., T], *arguments: object, **environment: str) -> T:
    """One call, after which all that it held is freed."""
    with closing(Child(name, function.__module__, **environment)) as child:
        return child.call(function.__name__, *arguments)


def tell(value: object, error: Exception | None = None) -> None:
    """In the child: give the parent's `receive` something."""
    with suppress(OSError):
        _parent.send((value, error))


def _end_with_parent() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def serve(served: str, descriptor: int) -> None:
    global _parent
    _parent = Connection(descriptor)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    found = pkgutil.resolve_name(served)
    server = found() if isinstance(found, type) else found
    while True:
        try:
            function, arguments = _parent.recv()
        except (EOFError, ConnectionError):
            os._exit(0)  # The order in which Python frees a driver's objects at exit can crash.
        try:
            tell(getattr(server, function)(*arguments))
        except (DeviceError, OSError) as error:
            tell(None, error)
        except Exception as error:
            tell(None, CallFailed(str(error) or type(error).__name__))
