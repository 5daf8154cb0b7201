"""Convert ONNX models for edge accelerators, and prove the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeproof.version import __version__ as __version__

if TYPE_CHECKING:
    from edgeproof.api import DeviceError, InputError, Report, read_report, run

__all__ = ["DeviceError", "InputError", "Report", "read_report", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `edgeproof --help` does not wait for NumPy.
    if name in __all__:
        return getattr(import_module("edgeproof.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
