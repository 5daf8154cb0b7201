"""LiteRT's C API, which alone says how many nodes the GPU took, and leaves tensors on it."""

import ctypes
import functools
import json
import os
from collections.abc import Container, Mapping
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass, replace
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
_TIMED_OUT = 7
_HOST_MEMORY, _DYNAMIC_OUTPUT_BYTES = 1, 256 << 20
"""An output needs its buffer before the data has decided its size."""
# WebGPU's readback soon gives up on a slow GPU. Each of these has the run itself wait a minute.
_WAIT_IN_RUN = "wait_type = 1\nbenchmark_mode = true\n"


class LiteRtError(RuntimeError):
    """A call failed. LiteRT gives its reason on stderr."""


class _EnvironmentOption(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int64), ("type", ctypes.c_int64), ("value", c_char_p))


class _Layout(ctypes.Structure):
    _fields_ = (
        ("rank", ctypes.c_uint, 7),
        ("dimensions", ctypes.c_int32 * 8),
        ("strides", ctypes.c_uint32 * 8),
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dimensions[: self.rank])


class _TensorType(ctypes.Structure):
    _fields_ = (("element", c_int), ("layout", _Layout))


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start_us", ctypes.c_uint64),
        ("elapsed_us", ctypes.c_uint64),
        ("memory", c_size_t * 6),
        ("metadata", ctypes.c_uint64 * 2),
        ("source", c_int),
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


def _add_options(options: c_void_p, group: bytes, toml: str) -> None:
    libc = ctypes.CDLL(None)
    libc.strdup.restype = c_void_p
    payload = c_void_p(libc.strdup(toml.encode()))
    _call("AddOpaqueOptions", options, _get("CreateOpaqueOptions", group, payload, libc.free))


@dataclass(frozen=True)
class Buffer:
    handle: c_void_p
    dtype: str
    shape: tuple[int, ...]

    @property
    def is_static(self) -> bool:
        return min(self.shape, default=1) > 0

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


@dataclass(frozen=True)
class _Signature:
    index: c_size_t
    handle: c_void_p
    names: Mapping[str, list[str]]
    """For "Input" and "Output", in the order in which a run takes their buffers."""


def _signatures(model: c_void_p) -> dict[str, _Signature]:
    def indices(counter: str, handle: c_void_p) -> list[c_size_t]:
        return list(map(c_size_t, range(_get(counter, handle, kind=c_size_t).value)))

    def text(name: str, *arguments: Any) -> str:
        return _get(name, *arguments, kind=c_char_p).value.decode()

    found = {}
    for index in indices("GetNumModelSignatures", model):
        handle = _get("GetModelSignature", model, index)
        names = {
            side: [
                text(f"GetSignature{side}Name", handle, port)
                for port in indices(f"GetNumSignature{side}s", handle)
            ]
            for side in ("Input", "Output")
        }
        found[text("GetSignatureKey", handle)] = _Signature(index, handle, names)
    return found


class CompiledModel:
    """For the GPU in a mode, with the CPU for the nodes that it turns down; or else for the CPU.

    With a `signature`, no other is compiled.
    """

    def __init__(
        self,
        path: Path,
        gpu_mode: str | None,
        signature: str | None,
        cleanup: ExitStack,
        *,
        profiled: bool = False,
    ) -> None:
        self._cleanup, self.is_for_gpu = cleanup, gpu_mode is not None
        model = self._own("Model", _get("CreateModelFromFile", _environment(), os.fsencode(path)))
        self.signatures = _signatures(model)
        self._chosen = signature or next(iter(self.signatures))
        options = self._own("Options", _get("CreateOptions"))
        _call("SetOptionsHardwareAccelerators", options, litert.GPU * self.is_for_gpu | litert.CPU)
        if gpu_mode:
            mode = litert.GPU_PRECISION[gpu_mode]
            _add_options(options, b"gpu_options", f"precision = {mode}\n{_WAIT_IN_RUN}")
        runtime = f"enable_profiling = {json.dumps(profiled)}\n"
        if signature:
            runtime += f"selected_signature_keys = [{json.dumps(signature, ensure_ascii=False)}]"
        _add_options(options, b"runtime_options_string", runtime)
        compiled = _get("CreateCompiledModel", _environment(), model, options)
        self._compiled = self._own("CompiledModel", compiled)

    @functools.cached_property
    def ports(self) -> list[dict[str, Buffer]]:
        """The inputs and the outputs that `run` uses."""
        return [self.buffers(self._chosen, side) for side in ("Input", "Output")]

    def run(self, sample: Arrays) -> Arrays:
        inputs, outputs = self.ports
        for name, buffer in inputs.items():
            buffer.write(sample[name])
        self.invoke(self._chosen, inputs, outputs)
        return {name: buffer.read() for name, buffer in self._sized(outputs).items()}

    def _sized(self, outputs: Mapping[str, Buffer]) -> Mapping[str, Buffer]:
        """With the shapes that the last run gave those whose size depends on the data."""
        if all(buffer.is_static for buffer in outputs.values()):
            return outputs
        index, layouts = self.signatures[self._chosen].index, (_Layout * len(outputs))()
        asked = "GetCompiledModelOutputTensorLayouts"
        _call(asked, self._compiled, index, c_size_t(len(outputs)), layouts, c_bool(False))
        return {k: replace(b, shape=now.shape) for (k, b), now in zip(outputs.items(), layouts)}

    def invoke(self, key: str, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> None:
        signature = self.signatures[key]
        reads = _handles([inputs[name] for name in signature.names["Input"]])
        writes = _handles([outputs[name] for name in signature.names["Output"]])
        _call("RunCompiledModel", self._compiled, signature.index, *reads, *writes)

    def profile(self, sample: Arrays) -> list[tuple[str, float]]:
        self.run(sample)
        profiler = _get("CompiledModelGetProfiler", self._compiled)
        _call("StartProfiler", profiler)
        self.run(sample)
        _call("StopProfiler", profiler)
        events = (_Event * _get("GetNumProfilerEvents", profiler, kind=c_int).value)()
        _call("GetProfilerEvents", profiler, len(events), events)
        return litert.kernel_times(
            (e.tag.decode(errors="replace"), e.kind, e.elapsed_us) for e in events
        )

    def node_count(self) -> int:
        metrics = _get("CompiledModelGetDelegationMetrics", self._compiled)
        return _get("GetDelegationMetricsTotalNodeCount", metrics, kind=c_int).value

    def delegation(self) -> Delegation:
        metrics = _get("CompiledModelGetDelegationMetrics", self._compiled)
        for index in range(
            _get("GetNumDelegationMetricsAccelerators", metrics, kind=c_size_t).value
        ):
            entry = _get("GetDelegationMetricsAccelerator", metrics, c_size_t(index))
            hardware, nodes, partitions = (
                _get(f"GetAcceleratorDelegationMetrics{field}", entry, kind=c_int).value
                for field in ("HardwareType", "DelegatedNodeCount", "PartitionCount")
            )
            if hardware == litert.GPU:
                return Delegation(self.node_count(), nodes, partitions)
        raise LiteRtError("LiteRT did not load its GPU accelerator")

    def _own(self, kind: str, handle: c_void_p) -> c_void_p:
        self._cleanup.callback(getattr(_library(), f"LiteRtDestroy{kind}"), handle)
        return handle

    def buffers(self, key: str, side: str, without: Container[str] = ()) -> dict[str, Buffer]:
        signature, buffers = self.signatures[key], {}
        for position, name in enumerate(signature.names[side]):
            if name not in without:
                index = c_size_t(position)
                tensor = _get(f"GetSignature{side}TensorByIndex", signature.handle, index)
                asked = f"GetCompiledModel{side}BufferRequirements"
                needs = _get(asked, self._compiled, signature.index, index)
                buffers[name] = self._buffer(name, tensor, needs, side == "Output")
        return buffers

    def _buffer(self, name: str, tensor: c_void_p, needs: c_void_p, is_output: bool) -> Buffer:
        kind = _get("GetRankedTensorType", tensor, kind=_TensorType)
        shape = kind.layout.shape
        if min(shape, default=1) > 0:
            made = "CreateManagedTensorBufferFromRequirements"
            handle = _get(made, _environment(), ctypes.byref(kind), needs)
        elif is_output and 0 not in shape:
            kind.layout.dimensions[: len(shape)] = [abs(size) for size in shape]
            room = c_size_t(_DYNAMIC_OUTPUT_BYTES)
            handle = _get(
                "CreateManagedTensorBuffer", _environment(), _HOST_MEMORY, ctypes.byref(kind), room
            )
        else:
            raise LiteRtError(f'"{name}" is empty or has no fixed size')
        return Buffer(self._own("TensorBuffer", handle), litert.ELEMENT_TYPES[kind.element], shape)


def _handles(buffers: list[Buffer]) -> tuple[c_size_t, Any]:
    handles = [buffer.handle for buffer in buffers]
    return c_size_t(len(handles)), (c_void_p * len(handles))(*handles)
