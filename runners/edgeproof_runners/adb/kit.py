"""The files that a phone needs: our C runner, built with the user's NDK, and LiteRT's libraries."""

import hashlib
import http.client
import logging
import shutil
import subprocess
import tempfile
import urllib.request
from importlib.metadata import version
from pathlib import Path

import platformdirs

from edgeproof_runners.base import DeviceError

_log = logging.getLogger(__name__)

SOURCE = Path(__file__).parent / "c" / "runner.c"
FLAGS = ("-std=gnu11", "-O2", "-pthread", "-ldl")
_ABIS = {  # ABI: (the NDK's compiler, the folder among LiteRT's binaries)
    "arm64-v8a": ("aarch64-linux-android24-clang", "android_arm64"),
    "x86_64": ("x86_64-linux-android24-clang", "android_x86_64"),
}
_BINARIES = "https://storage.googleapis.com/litert/binaries"
_RUNTIME, _ACCELERATOR = "libLiteRt.so", "libLiteRtClGlAccelerator.so"


def files(abi: str) -> list[Path]:
    if abi not in _ABIS:
        raise DeviceError(f'the phone\'s ABI is "{abi}"; edgeproof runs on {" and ".join(_ABIS)}')
    if not _folder(abi).is_dir():
        raise DeviceError(
            "the program that runs on the phone is not built for this version of edgeproof. "
            f"Run `edgeproof build-runner --abi {abi} --ndk PATH_TO_THE_NDK` once."
        )
    return sorted(_folder(abi).iterdir())


def build(ndk: Path, abi: str, libraries: Path | None = None) -> Path:
    """Make the kit, whole or not at all. Without `libraries`, they are downloaded from Google."""
    folder = _folder(abi)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        staged = Path(temporary, "kit")
        staged.mkdir()
        _compile(ndk, abi, staged / "runner")
        if libraries:
            _copy(libraries, staged)
        else:
            for name in (_RUNTIME, _ACCELERATOR):
                _download(abi, staged / name)
        shutil.rmtree(folder, ignore_errors=True)
        return staged.rename(folder)


def _folder(abi: str) -> Path:
    """Named for all that it is made from, so that an upgrade never runs an old kit."""
    source = b"".join(path.read_bytes() for path in sorted(SOURCE.parent.glob("*.[ch]")))
    name = f"{abi}-litert-{version('ai-edge-litert')}-{hashlib.sha256(source).hexdigest()[:8]}"
    return platformdirs.user_cache_path("edgeproof") / "android" / name


def _compile(ndk: Path, abi: str, program: Path) -> None:
    pattern = f"toolchains/llvm/prebuilt/*/bin/{_ABIS[abi][0]}"
    compiler = next(ndk.absolute().glob(pattern), None)
    if compiler is None:
        raise DeviceError(f"{ndk} is not an Android NDK: it has no {pattern}")
    done = subprocess.run(
        [compiler, SOURCE, "-o", program, *FLAGS], capture_output=True, errors="replace"
    )
    if done.returncode:
        raise DeviceError(f"{compiler} could not build the runner:\n{done.stderr}")


def _copy(libraries: Path, staged: Path) -> None:
    for pattern in (_RUNTIME, "libLiteRt*Accelerator.so"):
        found = list(libraries.glob(pattern))
        if not found:
            raise DeviceError(
                f"{libraries} has no {pattern}; it needs {_RUNTIME} and {_ACCELERATOR}"
            )
        for library in found:
            shutil.copyfile(library, staged / library.name)


def _download(abi: str, library: Path) -> None:
    url = f"{_BINARIES}/{version('ai-edge-litert')}/{_ABIS[abi][1]}/{library.name}"
    _log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise DeviceError(
            f"cannot download {url}: {error}\n"
            f"  Put {_RUNTIME} and {_ACCELERATOR} in a folder, and name it with --libraries."
        ) from None
    library.write_bytes(content)
