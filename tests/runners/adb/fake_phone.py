"""A phone made of a real adbd on this machine. Only getprop and dumpsys are stand-ins."""

from __future__ import annotations

import os
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

import ai_edge_litert

from edgeproof_runners.host import vulkan
from tests.support.components import require

TOOLS = Path(__file__).parents[3] / ".tools" / "adb"
PROGRAMS = TOOLS / "usr/lib/android-sdk/platform-tools"
LIBRARIES = TOOLS / "usr/lib" / (sysconfig.get_config_var("MULTIARCH") or "")
LIBRARY_PATH = f"{LIBRARIES}:{LIBRARIES}/android"
LITERT = Path(ai_edge_litert.__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror"]

# Without this property adbd also listens on vsock, which no network namespace contains.
SHIM = """
#include <string>
namespace android::base {
std::string GetProperty(const std::string& key, const std::string& fallback) {
  return key == "service.adb.listen_addrs" ? "tcp:5555" : fallback;
}
}
"""

GETPROP = """\
[persist.sys.boot.reason.history]: [reboot,1700000000
shutdown,1690000000]
[ro.board.platform]: [zuma]
[ro.build.version.release]: [15]
[ro.product.cpu.abi]: [arm64-v8a]
[ro.product.model]: [Pixel 8a]
[ro.serialno]: [{serial}]
[ro.soc.model]: [Tensor G3]
"""

# As LiteRT's tflite/core/subgraph.cc words it, and minimal_logging_android.cc prints it.
REPLACING = (
    "VERBOSE: Replacing {} out of {} node(s) with delegate ({}) node, yielding {} partitions "
    "for subgraph {} (main)."
)

# The layouts of AOSP's ThermalManagerService and BatteryService.
THERMAL = """\
IsStatusOverride: false
ThermalEventListeners:
\tcallbacks: 1
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=71.0, mType=1, mName=G3D, mStatus=0}}
HAL Ready: true
Current temperatures from HAL:
\tTemperature{{mValue=38.5, mType=1, mName=G3D, mStatus=0}}
\tTemperature{{mValue=31.25, mType=3, mName=VIRTUAL-SKIN, mStatus={status}}}
\tTemperature{{mValue=4213.0, mType=6, mName=vbat, mStatus=0}}
\tTemperature{{mValue=-512.0, mType=7, mName=ibat, mStatus=0}}
\tTemperature{{mValue=83.0, mType=8, mName=soc, mStatus=0}}
Current cooling devices from HAL:
\tCoolingDevice{{mValue=0, mType=3, mName=thermal-gpufreq-0}}
"""
BATTERY = """\
Current Battery Service state:
  AC powered: false
  USB powered: true
  status: 2
  level: 83
  scale: 100
  temperature: 294
"""

# Each call takes the next thermal dump in line, and the last one stays.
DUMPSYS = """\
cd "$(dirname "$0")"
[ "$1" = battery ] && exec cat battery
set -- thermal.*
cat "$1"
[ $# = 1 ] || rm "$1"
"""


def script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def old_litert(version: str) -> Path:
    folder = TOOLS.parent / "litert" / version / "ai_edge_litert"
    require(folder.is_dir(), f"no LiteRT {version}: run `make test`")
    return folder


def stand_in_ndk(folder: Path) -> Path:
    """An NDK's layout around this machine's compiler."""
    compiler = folder / "toolchains/llvm/prebuilt/linux-x86_64/bin/aarch64-linux-android24-clang"
    script(compiler, f'exec gcc {" ".join(STRICT)} "$@"')
    return folder


def driver_environment() -> dict[str, str]:
    """What gives the C runner a GPU: the fetched lavapipe if there is one."""
    driver = vulkan.drivers()[-1]
    loaders = [*driver.preloads, *filter(None, [os.environ.get("LD_PRELOAD")])]
    return driver.environment | {"LD_PRELOAD": ":".join(loaders)}


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


class FakePhone:
    serial = "127.0.0.1:5555"

    def __init__(self, folder: Path) -> None:
        self.commands, self.storage = folder / "bin", folder / "it's $(local) tmp"
        self.storage.mkdir()
        shim = folder / "shim.so"
        compiler = ["g++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", shim]
        subprocess.run(compiler, input=SHIM, text=True, check=True)
        script(self.commands / "getprop", 'cat "$(dirname "$0")/properties"')
        script(self.commands / "dumpsys", DUMPSYS)
        (self.commands / "battery").write_text(BATTERY)
        driver = driver_environment()
        self._environment = driver | {
            "LD_PRELOAD": f"{shim}:{driver['LD_PRELOAD']}",
            "LD_LIBRARY_PATH": LIBRARY_PATH,
            "PATH": f"{self.commands}:{os.environ['PATH']}",
        }
        self.adbd: subprocess.Popen[bytes] | None = None

    def reset(self) -> None:
        """Cool, running and connected."""
        (self.commands / "properties").write_text(GETPROP.format(serial=self.storage))
        self.heat(0)
        if self.adbd is None or self.adbd.poll() is not None:
            self._boot()

    def heat(self, *statuses: int) -> None:
        for old in self.commands.glob("thermal.*"):
            old.unlink()
        for index, status in enumerate(statuses):
            (self.commands / f"thermal.{index}").write_text(THERMAL.format(status=status))

    def _boot(self) -> None:
        links = [name for _, name in socket.if_nameindex()]
        assert links == ["lo"], "adbd must never start where a network can reach it"
        self.adbd = subprocess.Popen(
            [PROGRAMS / "adbd"], env=os.environ | self._environment, stderr=subprocess.DEVNULL
        )
        wait_for_port(5555)
        if vsock := subprocess.check_output(["ss", "-H", "-l", "--vsock"]):
            self.adbd.kill()
            raise AssertionError(f"adbd listens on vsock: {vsock}")
        subprocess.run(["adb", "disconnect"], check=True)
        subprocess.run(["adb", "connect", self.serial], check=True)
