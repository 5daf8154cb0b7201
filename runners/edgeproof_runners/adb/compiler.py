"""Compiles the C runner for a phone, with the `ziglang` wheel or with an NDK."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from edgeproof_runners.base import DeviceError

SOURCE = Path(__file__).parent / "c" / "runner.c"
FLAGS = ("-std=gnu11", "-O2", "-pthread", "-ldl")
MACHINES = {"arm64-v8a": "aarch64", "x86_64": "x86_64"}
INSTALL = "pip install 'edgeproof[phone]'"

# A program linked for 4 KB does not start on a phone with larger pages. This one starts on both.
_PAGES = ("-z", "max-page-size=16384", "-z", "common-page-size=16384")


def has_zig() -> bool:
    return importlib.util.find_spec("ziglang") is not None


def with_ndk(ndk: Path, abi: str, program: Path) -> None:
    pattern = f"toolchains/llvm/prebuilt/*/bin/{MACHINES[abi]}-linux-android24-clang"
    clang = next(ndk.absolute().glob(pattern), None)
    if clang is None:
        raise DeviceError(f"{ndk} is not an Android NDK: it has no {pattern}")
    _run(program.parent, clang, SOURCE, "-o", program, *FLAGS, ",".join(("-Wl", *_PAGES)))


def with_zig(abi: str, program: Path) -> None:
    """Zig has no Android libc. We compile against musl's headers, and the phone binds the names.

    So a call may pass only the structures on which musl and Android agree.
    """
    if not has_zig():
        raise DeviceError(
            f"there is no compiler for the program that runs on the phone. Run `{INSTALL}`, "
            f"or `edgeproof build-runner --abi {abi} --ndk PATH_TO_THE_NDK`."
        )
    zig = (sys.executable, "-m", "ziglang")
    target = ("-target", f"{MACHINES[abi]}-linux-musl", *["-ffixed-x18"] * (abi == "arm64-v8a"))
    flags = ("-std=gnu11", "-O2", "-g0", "-fPIC", "-fno-stack-protector")
    errno = "-D__errno_location=__errno"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "empty.c").touch()
        for source in (SOURCE, SOURCE.with_name("start.c"), folder / "empty.c"):
            _run(folder, *zig, "cc", *target, *flags, errno, "-c", source, "-o", f"{source.stem}.o")
        libraries = ("libc.so", "libdl.so")  # Empty ones, so that the program names them.
        for library in libraries:
            _run(folder, *zig, "ld.lld", "-shared", "-soname", library, "empty.o", "-o", library)
        linking = ("-pie", "-z", "now", "--unresolved-symbols=ignore-all", *_PAGES)
        loader = "--dynamic-linker=/system/bin/linker64"
        parts = ("start.o", "runner.o", *libraries)
        _run(folder, *zig, "ld.lld", *linking, loader, *parts, "-o", program)


def _run(folder: Path, *command: str | Path) -> None:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder))
    done = subprocess.run(
        command, cwd=folder, env=os.environ | caches, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise DeviceError(f"could not build the runner:\n{done.stderr}")
