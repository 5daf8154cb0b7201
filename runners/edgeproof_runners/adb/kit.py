"""The files that a phone needs: our C runner, and the libraries of one version of LiteRT."""

import hashlib
import http.client
import logging
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version as installed
from pathlib import Path

import platformdirs

from edgeproof_runners.adb import compiler
from edgeproof_runners.base import DeviceError
from edgeproof_runners.lock import device_lock

_log = logging.getLogger(__name__)

_BINARIES = "https://storage.googleapis.com/litert/binaries"
_FOLDERS = {"arm64-v8a": "android_arm64", "x86_64": "android_x86_64"}
_RUNTIME, _ACCELERATOR = "libLiteRt.so", "libLiteRtClGlAccelerator.so"
_VERSION = "version"


@dataclass(frozen=True)
class Kit:
    program: Path
    libraries: tuple[Path, ...]
    version: str
    """A library does not hold its version, so this is the one that it was fetched or given as."""


def get(abi: str, version: str | None = None) -> Kit:
    """What is missing is built or downloaded. The default version is that of this host's wheel."""
    if abi not in _FOLDERS:
        raise DeviceError(
            f'the phone\'s ABI is "{abi}"; edgeproof runs on {" and ".join(_FOLDERS)}'
        )
    folder = library_folder(abi, version)
    with device_lock("the runner's cache"):
        if not program(abi).exists():
            build(abi)
        if not folder.exists():
            download(abi, version)
    return Kit(program(abi), tuple(sorted(folder.glob("*.so"))), (folder / _VERSION).read_text())


def program(abi: str) -> Path:
    """Named for its source, so that an upgrade never runs an old one."""
    source = b"".join(path.read_bytes() for path in sorted(compiler.SOURCE.parent.glob("*.[ch]")))
    return _cache(abi) / f"runner-{hashlib.sha256(source).hexdigest()[:8]}" / "runner"


def library_folder(abi: str, version: str | None = None) -> Path:
    return _cache(abi) / f"litert-{version or installed('ai-edge-litert')}"


def build(abi: str, ndk: Path | None = None) -> Path:
    _log.info("Building the phone's runner")
    with _staged(program(abi).parent) as staged:
        if ndk:
            compiler.with_ndk(ndk, abi, staged / "runner")
        else:
            compiler.with_zig(abi, staged / "runner")
    return program(abi)


def copy(abi: str, libraries: Path, version: str | None = None) -> None:
    with _staged(library_folder(abi, version)) as staged:
        for pattern in (_RUNTIME, "libLiteRt*Accelerator.so"):
            found = list(libraries.glob(pattern))
            if not found:
                raise DeviceError(
                    f"{libraries} has no {pattern}; it needs {_RUNTIME} and {_ACCELERATOR}"
                )
            for library in found:
                shutil.copyfile(library, staged / library.name)
        (staged / _VERSION).write_text(version or "unknown")


def download(abi: str, version: str | None = None) -> None:
    release = version or installed("ai-edge-litert")
    with _staged(library_folder(abi, version)) as staged:
        for name in (_RUNTIME, _ACCELERATOR):
            url = f"{_BINARIES}/{release}/{_FOLDERS[abi]}/{name}"
            _log.info("Downloading %s", url)
            try:
                with urllib.request.urlopen(url, timeout=60) as response:
                    content = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise DeviceError(
                    f"cannot download {url}: {error}\n"
                    f"  Put {_RUNTIME} and {_ACCELERATOR} in a folder, and run `edgeproof "
                    f"build-runner --abi {abi} --litert {release} --libraries FOLDER`. "
                    "Or name a published version as `litert.version` in the device profile."
                ) from None
            (staged / name).write_bytes(content)
        (staged / _VERSION).write_text(release)


def _cache(abi: str) -> Path:
    return platformdirs.user_cache_path("edgeproof") / "android" / abi


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """The folder is replaced whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        staged = Path(temporary, "staged")
        staged.mkdir()
        yield staged
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)
