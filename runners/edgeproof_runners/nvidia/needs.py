"""What each way of running on a local GPU needs, and the command that gets it."""

import ctypes
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia.onnx_runtime import INSTALL_GPU

Runtime = Literal["tensorrt", "tensorrt-rtx", "onnxruntime-cuda", "onnxruntime-tensorrt"]

_LINES = (12, 13)  # Of CUDA. 13 takes a driver of 580 or later.
_JETPACK = (
    "sudo apt install python3-libnvinfer, and make the virtual environment with "
    "--system-site-packages"
)


@dataclass(frozen=True)
class Need:
    name: str
    present: bool
    detail: str
    """Its version, or what is wrong."""
    remedy: str


def needs(runtime: Runtime) -> list[Need]:
    if runtime.startswith("onnxruntime"):
        return [gpu(), onnxruntime_gpu()]
    pycuda = package("pycuda", "pip install pycuda (it compiles against the CUDA toolkit)")
    return [gpu(), library(runtime), pycuda]


def require(runtime: Runtime) -> str:
    """The GPU's name, or DeviceError with everything that is missing."""
    found = needs(runtime)
    if missing := [f"{n.name}: {n.detail}. To get it: {n.remedy}" for n in found if not n.present]:
        elsewhere = "To check the model without a GPU, pass --on host."
        heading = f"this machine cannot run a model with {runtime}"
        raise DeviceError("\n  ".join([heading, *missing, elsewhere]))
    return found[0].detail


def library(runtime: Runtime) -> Need:
    on_jetson = runtime == "tensorrt" and Path("/etc/nv_tegra_release").exists()
    if on_jetson:
        return package(runtime, _JETPACK)
    driver, provider = _driver_line(), _provider_line()
    line = min(driver or _LINES[-1], provider or _LINES[-1])
    # ONNX Runtime's TensorRT provider links version 10, and one process has one line of CUDA.
    wanted = f"{runtime}-cu{line}" + "<11" * bool(provider and runtime == "tensorrt")
    suits = {"the driver": driver, "ONNX Runtime's provider": provider}
    reason = " and ".join(name for name, known in suits.items() if known)
    remedy = f'pip install "{wanted}"' + f" (it suits {reason})" * bool(reason)
    found = package(runtime, remedy)
    for number in _LINES:
        if found.present and (version := _version(f"{runtime}-cu{number}")):
            return _for_cuda(replace(found, detail=version), number)
    return found


def dla_compiler_remedy(error: str) -> list[str]:
    """JetPack's TensorRT needs the library even for the GPU, and some images leave it out."""
    remedy = (
        "The board lacks the DLA compiler. On it, run: sudo apt install nvidia-l4t-dla-compiler"
    )
    return (
        [remedy] if re.search(r"libnvdla_compiler\.so: (cannot open|file too short)", error) else []
    )


def gpu() -> Need:
    """The first GPU that the driver offers."""
    remedy = "install NVIDIA's driver (on Ubuntu: sudo ubuntu-drivers install)"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Need("NVIDIA GPU", False, "there is no driver (libcuda.so.1)", remedy)
    name = ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        remedy = "run nvidia-smi for the cause, and check CUDA_VISIBLE_DEVICES"
        return Need("NVIDIA GPU", False, f"the driver offers none (CUDA error {status})", remedy)
    return Need("NVIDIA GPU", True, name.value.decode(), remedy)


def package(name: str, remedy: str) -> Need:
    present = find_spec(name.replace("-", "_")) is not None
    return Need(name, present, (_version(name) or "found") if present else "not installed", remedy)


def onnxruntime() -> Need:
    """Either of its two packages will do, but not both."""
    if _version("onnxruntime") and _version("onnxruntime-gpu"):
        clash = "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other"
        return Need("onnxruntime", False, clash, INSTALL_GPU)
    version = _version("onnxruntime") or _version("onnxruntime-gpu")
    # Removing one of the two removes the files of the other, and leaves its record.
    spec = find_spec("onnxruntime")
    if spec and spec.origin:
        return Need("onnxruntime", True, version or "found", "")
    remedy = (
        INSTALL_GPU if _version("onnxruntime-gpu") else "pip install --force-reinstall onnxruntime"
    )
    return Need("onnxruntime", False, "its files are missing", remedy)


def onnxruntime_gpu() -> Need:
    if not (version := _version("onnxruntime-gpu")):
        return Need("onnxruntime-gpu", False, "not installed", INSTALL_GPU)
    found = onnxruntime()
    if not found.present:
        return Need("onnxruntime-gpu", False, found.detail, INSTALL_GPU)
    remedy = "update NVIDIA's driver, or install an onnxruntime-gpu built for its line of CUDA"
    return _for_cuda(Need("onnxruntime-gpu", True, version, remedy), _provider_line())


def _for_cuda(need: Need, line: int | None) -> Need:
    if not line:
        return need
    detail, driver = f"{need.detail} for CUDA {line}", _driver_line()
    if driver and driver < line:
        return replace(need, present=False, detail=f"{detail}, but the driver has CUDA {driver}")
    return replace(need, detail=detail)


def _driver_line() -> int | None:
    """The newest line of CUDA that the driver runs."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def _provider_line() -> int | None:
    """The line of CUDA that onnxruntime-gpu was built for."""
    with suppress(metadata.PackageNotFoundError, OSError):
        installed = metadata.distribution("onnxruntime-gpu")
        record = installed.locate_file("onnxruntime/capi/build_and_package_info.py").read_text()
        if found := re.search(r"cuda_version = .(\d+)", record):
            return int(found[1])
    return None


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
