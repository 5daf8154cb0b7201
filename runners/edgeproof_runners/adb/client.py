"""The adb program, which cannot be taken at its word: it exits 0 when a phone dies mid-command."""

import hashlib
import os
import re
import secrets
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from edgeproof_runners.base import DeviceError

_QUICK_S = 30
_CHECK_THE_PHONE = "Check its cable and `edgeproof devices`, then run again."


@dataclass(frozen=True)
class Reply:
    status: int
    text: str
    """Both stdout and stderr."""


def adb(*arguments: str, timeout_s: float = _QUICK_S) -> Reply:
    """Run adb. It reads ADB_SERVER_SOCKET itself, which is how a remote server is reached."""
    sdk = os.environ.get("ANDROID_HOME")
    program = shutil.which("adb") or (sdk and shutil.which(Path(sdk, "platform-tools", "adb")))
    if not program:
        raise DeviceError(
            "adb is not installed. Install Android's platform tools (on Debian or Ubuntu, "
            "`apt install adb`), and put them on PATH or set ANDROID_HOME."
        )
    # An input that ends only when this call does, however we die. The phone's runner watches it.
    lifeline = os.pipe()
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=lifeline[0],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(
            f"adb gave no answer for {timeout_s:g} s: the phone may be frozen. {_CHECK_THE_PHONE}"
        ) from None
    finally:
        for end in lifeline:
            os.close(end)
    return Reply(done.returncode, done.stdout)


def quote(*words: object) -> str:
    return shlex.join(map(str, words))


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Phone:
    serial: str
    timeout_s: float = _QUICK_S
    """For work that grows with the model."""

    @property
    def _transfer_s(self) -> float:
        return max(self.timeout_s, _QUICK_S)

    def attempt(self, script: str, timeout_s: float = _QUICK_S) -> Reply:
        """Run a script, which counts as finished only if a mark made for this call follows it."""
        mark = secrets.token_hex(8)
        reply = adb(
            *("-s", self.serial, "shell", f"({script}) 2>&1; echo {mark}:$?"),
            timeout_s=timeout_s,
        )
        ending = re.search(rf"{mark}:(\d+)\n", reply.text)
        if not ending:
            said = (
                f" ({reply.text.strip().splitlines()[-1]})" if reply.status and reply.text else ""
            )
            raise DeviceError(f"lost the connection to {self.serial}{said}. {_CHECK_THE_PHONE}")
        return Reply(int(ending[1]), reply.text[: ending.start()])

    def shell(self, script: str) -> str:
        reply = self.attempt(script)
        if reply.status:
            raise DeviceError(f"`{script}` failed on {self.serial}: {reply.text.strip()}")
        return reply.text

    def properties(self) -> dict[str, str]:
        return dict(re.findall(r"^\[(.*?)\]: \[(.*)\]$", self.shell("getprop"), re.M))

    def holds(self, remote: PurePosixPath, digest: str) -> bool:
        return self.attempt(f"sha256sum <{quote(remote)}", self._transfer_s).text.startswith(digest)

    def push(self, local: Path, remote: PurePosixPath) -> None:
        self._copy("push", local.absolute(), remote)
        self._verify(local, remote)

    def pull(self, remote: PurePosixPath, local: Path) -> None:
        self._copy("pull", remote, local.absolute())
        self._verify(local, remote)

    def _copy(self, verb: str, source: os.PathLike[str], target: os.PathLike[str]) -> None:
        paths = os.fspath(source), os.fspath(target)
        reply = adb("-s", self.serial, verb, *paths, timeout_s=self._transfer_s)
        if reply.status:
            raise DeviceError(f"adb {verb} failed on {self.serial}: {reply.text.strip()}")

    def _verify(self, local: Path, remote: PurePosixPath) -> None:
        if not self.holds(remote, sha256(local)):
            raise DeviceError(
                f"{local.name} was damaged on its way to or from {self.serial}. {_CHECK_THE_PHONE}"
            )
