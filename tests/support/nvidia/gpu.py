"""A machine with a "GPU": stand-ins for the driver, TensorRT and pycuda. See site/held.py."""

import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from tests.support.components import require

SITE = Path(__file__).with_name("site")
TOOLS = Path(__file__).parents[3] / ".tools" / "nvidia"
VERSIONS = ("8.6", "10.3", "11.4")
_DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12060; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, "Orin", length); return 0; }
"""


def tool(name):
    require((TOOLS / name).exists(), f"no {name}: run `make test-tools`")
    return TOOLS / name


@contextmanager
def imported(monkeypatch, version):
    """The stand-ins for `tensorrt` and `pycuda.driver`, new for one test."""
    tool(f"tensorrt-{version}.json"), tool("pycuda.json")
    monkeypatch.syspath_prepend(SITE)
    monkeypatch.setenv("STAND_IN_TENSORRT", version)
    try:
        yield import_module("tensorrt"), import_module("pycuda.driver")
    finally:
        for name in ("tensorrt", "pycuda", "pycuda.driver"):
            sys.modules.pop(name, None)


def driver_in(folder):
    """The environment in which a new process finds the driver."""
    compile_ = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compile_, input=_DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def environment(folder, version, **more):
    """The environment in which a new process finds all three."""
    tool(f"tensorrt-{version}.json"), tool("pycuda.json")
    return driver_in(folder) | {"PYTHONPATH": str(SITE), "STAND_IN_TENSORRT": version, **more}
