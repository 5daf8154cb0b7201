"""The GPU delegate through LiteRT's C API, which alone says how many nodes it took."""

import ctypes
import functools
import os
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from numpy.typing import NDArray

from edgeproof_runners import litert
from edgeproof_runners.base import Arrays, Delegation

_FOLDER = Path(ai_edge_litert.__file__).parent
_RUNTIME_LIBRARY_DIR, _STRING = 22, 8
_READ, _WRITE = 0, 1
_FIRST = c_size_t(0)
_TIMED_OUT = 7
# WebGPU's readback soon gives up on a slow GPU. This has the run itself wait a minute first.
_WAIT_IN_RUN = "wait_type = 1\n"


class LiteRtError(RuntimeError):
    """A call failed. LiteRT gives its reason on stderr."""


class _EnvironmentOption(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int64), ("type", ctypes.c_int64), ("value", c_char_p))


class _TensorType(ctypes.Structure):
    _fields_ = (
        ("element", c_int),
        ("rank", ctypes.c_uint, 7),
        ("dimensions", ctypes.c_int32 * 8),
        ("strides", ctypes.c_uint32 * 8),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(next(_FOLDER.glob("libLiteRt.*"))))


def _call(name: str, *arguments: Any) -> None:
    status = getattr(_library(), f"LiteRt{name}")(*arguments)
    if status == _TIMED_OUT:
        raise LiteRtError("one run takes this GPU longer than LiteRT waits. Try `--on host-cpu`.")
    if status:
        raise LiteRtError(f"LiteRt{name} failed with status {status}")


def _get(name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
    """Call a function that writes its result through its last argument."""
    result = kind()
    _call(name, *arguments, ctypes.byref(result))
    return result


@functools.cache
def _environment() -> c_void_p:
    option = _EnvironmentOption(_RUNTIME_LIBRARY_DIR, _STRING, os.fsencode(_FOLDER))
    return _get("CreateEnvironment", 1, ctypes.byref(option))


def has_driver() -> bool:
    """Whether a GPU was found. LiteRT looks for one when it first compiles a model."""
    found = c_bool()
    _library().LiteRtEnvironmentHasGpuEnvironment(_environment(), ctypes.byref(found))
    return found.value


def _gpu_options(toml: str) -> c_void_p:
    libc = ctypes.CDLL(None)
    libc.strdup.restype = c_void_p
    payload = c_void_p(libc.strdup(toml.encode()))
    return _get("CreateOpaqueOptions", b"gpu_options", payload, libc.free)


@dataclass(frozen=True)
class _Buffer:
    handle: c_void_p
    dtype: str
    shape: tuple[int, ...]

    def write(self, array: NDArray[Any]) -> None:
        if array.dtype != self.dtype or array.shape != self.shape:
            raise ValueError(f"got {array.dtype} {array.shape} for {self.dtype} {self.shape}")
        packed = np.ascontiguousarray(array)
        ctypes.memmove(self._lock(_WRITE), packed.ctypes.data, packed.nbytes)
        _call("UnlockTensorBuffer", self.handle)

    def read(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        ctypes.memmove(array.ctypes.data, self._lock(_READ), array.nbytes)
        _call("UnlockTensorBuffer", self.handle)
        return array

    def _lock(self, mode: int) -> c_void_p:
        address = c_void_p()
        _call("LockTensorBuffer", self.handle, ctypes.byref(address), mode)
        return address


class GpuModel:
    """A model compiled for the GPU, with the CPU for the nodes that the GPU turns down."""

    def __init__(self, path: Path, precision: str, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        model = self._own("Model", _get("CreateModelFromFile", _environment(), os.fsencode(path)))
        options = self._own("Options", _get("CreateOptions"))
        _call("SetOptionsHardwareAccelerators", options, litert.GPU | litert.CPU)
        mode = litert.GPU_PRECISION[precision]
        _call("AddOpaqueOptions", options, _gpu_options(f"precision = {mode}\n{_WAIT_IN_RUN}"))
        compiled = _get("CreateCompiledModel", _environment(), model, options)
        self._compiled = self._own("CompiledModel", compiled)
        signature = _get("GetModelSignature", model, _FIRST)
        self._inputs = self._buffers(signature, "Input")
        self._outputs = self._buffers(signature, "Output")

    def run(self, sample: Arrays) -> Arrays:
        for name, buffer in self._inputs.items():
            buffer.write(sample[name])
        sides = (*_handles(self._inputs), *_handles(self._outputs))
        _call("RunCompiledModel", self._compiled, _FIRST, *sides)
        return {name: buffer.read() for name, buffer in self._outputs.items()}

    def delegation(self) -> Delegation:
        metrics = _get("CompiledModelGetDelegationMetrics", self._compiled)
        total = _get("GetDelegationMetricsTotalNodeCount", metrics, kind=c_int).value
        for index in range(
            _get("GetNumDelegationMetricsAccelerators", metrics, kind=c_size_t).value
        ):
            entry = _get("GetDelegationMetricsAccelerator", metrics, c_size_t(index))
            hardware, nodes, partitions = (
                _get(f"GetAcceleratorDelegationMetrics{field}", entry, kind=c_int).value
                for field in ("HardwareType", "DelegatedNodeCount", "PartitionCount")
            )
            if hardware == litert.GPU:
                return Delegation(total, nodes, partitions)
        raise LiteRtError("LiteRT did not load its GPU accelerator")

    def _own(self, kind: str, handle: c_void_p) -> c_void_p:
        self._cleanup.callback(getattr(_library(), f"LiteRtDestroy{kind}"), handle)
        return handle

    def _buffers(self, signature: c_void_p, side: str) -> dict[str, _Buffer]:
        count = _get(f"GetNumSignature{side}s", signature, kind=c_size_t).value
        buffers = {}
        for index in map(c_size_t, range(count)):
            name = _get(f"GetSignature{side}Name", signature, index, kind=c_char_p).value.decode()
            tensor = _get(f"GetSignature{side}TensorByIndex", signature, index)
            needs = _get(f"GetCompiledModel{side}BufferRequirements", self._compiled, _FIRST, index)
            buffers[name] = self._buffer(name, tensor, needs)
        return buffers

    def _buffer(self, name: str, tensor: c_void_p, needs: c_void_p) -> _Buffer:
        kind = _get("GetRankedTensorType", tensor, kind=_TensorType)
        shape = tuple(kind.dimensions[: kind.rank])
        if min(shape, default=1) < 1:
            raise LiteRtError(f'"{name}" is empty or has no fixed size')
        handle = _get(
            "CreateManagedTensorBufferFromRequirements", _environment(), ctypes.byref(kind), needs
        )
        return _Buffer(self._own("TensorBuffer", handle), litert.ELEMENT_TYPES[kind.element], shape)


def _handles(buffers: dict[str, _Buffer]) -> tuple[c_size_t, Any]:
    handles = [buffer.handle for buffer in buffers.values()]
    return c_size_t(len(handles)), (c_void_p * len(handles))(*handles)
