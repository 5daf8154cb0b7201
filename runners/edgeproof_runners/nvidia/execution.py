"""Runs an engine on pycuda: pinned buffers, one stream, and CUDA events for time."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from edgeproof_runners.base import Arrays, DeviceError
from edgeproof_runners.nvidia import cuda_graph
from edgeproof_runners.nvidia.binding import Array, Binding
from edgeproof_runners.nvidia.builder import Library


@contextmanager
def cuda_context(cuda: Any) -> Iterator[Any]:
    """Make the first GPU's primary context current, which is the one TensorRT uses."""
    try:
        cuda.init()
        device = cuda.Device(0)
        context = device.retain_primary_context()
        context.push()
        try:
            yield device
        finally:
            context.pop()
    except cuda.Error as error:
        raise DeviceError(f"CUDA failed: {error}") from None


class _Buffer:
    """Pinned memory and its twin on the GPU, which grow as needed."""

    def __init__(self, cuda: Any, binding: Binding) -> None:
        self.binding, self.shape = binding, tuple[int, ...]()
        self.host: Array = np.empty(0, binding.dtype)
        self.device: Any = None
        self._cuda = cuda

    def reserve(self, size: int) -> int:
        """The address of room for so many elements. An empty tensor needs an address too."""
        if max(size, 1) > self.host.size:
            self.free()
            self.host = self._cuda.pagelocked_empty(max(size, 1), self.binding.dtype)
            self.device = self._cuda.mem_alloc(self.host.nbytes)
        return int(self.device)

    @property
    def used(self) -> Array:
        return self.host[: self.binding.size(self.shape)]

    def free(self) -> None:
        device, self.device, self.host = self.device, None, np.empty(0, self.binding.dtype)
        if device is not None:
            with suppress(self._cuda.Error):  # After a fault, the first error is the one to tell.
                device.free()


class Execution(ExitStack):
    """A loaded engine. Leaving it frees the GPU's memory."""

    def __init__(self, library: Library, cuda: Any, plan: bytes, dla_core: int | None) -> None:
        super().__init__()
        self._library, self._cuda = library, cuda
        self._runtime = library.trt.Runtime(library.logger)
        if dla_core is not None:
            library.require_dla(dla_core, self._runtime.num_DLA_cores)
            self._runtime.DLA_core = dla_core
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise library.failure("load the engine")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise library.failure("make room for the engine")
        self._stream, self._start, self._end = cuda.Stream(), cuda.Event(), cuda.Event()
        self._inputs: list[_Buffer] = []
        self._outputs: list[_Buffer] = []
        self._callbacks: dict[str, Any] = {}  # TensorRT holds no reference to them.
        self._graph: Callable[[], bool] | None = None

    def bind(self, planned: Sequence[Binding]) -> None:
        """Take the engine's inputs and outputs: as planned, or else as the engine has them."""
        trt, engine = self._library.trt, self._engine
        known = {binding.name: binding for binding in planned}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            binding = known.get(name, Binding(name, dtype, ()))
            linear = engine.get_tensor_format(name) == trt.TensorFormat.LINEAR
            if binding.dtype != dtype or (binding.layout == "chw" and not linear):
                raise DeviceError(
                    f'the engine has "{name}" as {dtype} {engine.get_tensor_format(name)}, '
                    f"not as {binding.dtype} in the layout {binding.layout}"
                )
            buffer = _Buffer(self._cuda, binding)
            self.callback(buffer.free)
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self._inputs if is_input else self._outputs).append(buffer)

    def use_profile(self, index: int) -> None:
        if index and not self._context.set_optimization_profile_async(index, self._stream.handle):
            raise self._library.failure(f"choose optimization profile {index}")

    def scratch_bytes(self) -> int:
        """The GPU memory that the activations and the inputs and outputs take."""
        newer = self._library.release >= (10, 1)
        size = self._engine.device_memory_size_v2 if newer else self._engine.device_memory_size
        return size + sum(buffer.host.nbytes for buffer in (*self._inputs, *self._outputs))

    def layer_info(self) -> str:
        inspector = self._engine.create_engine_inspector()
        return inspector.get_engine_information(self._library.trt.LayerInformationFormat.JSON)

    def run(self, sample: Arrays) -> Arrays:
        self.stage(sample)
        self.step()
        return {b.binding.name: b.binding.unpack(b.used, b.shape) for b in self._outputs}

    def stage(self, sample: Arrays) -> None:
        """Put a sample into pinned memory, and size every buffer for it."""
        for buffer in self._inputs:
            name = buffer.binding.name
            if name not in sample:
                raise DeviceError(f'the engine has an input "{name}", which the samples lack')
            buffer.shape = sample[name].shape
            if not self._context.set_input_shape(name, buffer.shape):
                raise self._library.failure(f'take the shape {list(buffer.shape)} for "{name}"')
            self._place(buffer)
            buffer.used[:] = buffer.binding.pack(sample[name])
        for buffer in self._outputs:
            name = buffer.binding.name
            buffer.shape = tuple(self._context.get_tensor_shape(name))
            if -1 not in buffer.shape:
                self._place(buffer)
            elif name not in self._callbacks:
                self._callbacks[name] = _allocator(self._library.trt, buffer)
                self._context.set_output_allocator(name, self._callbacks[name])

    def step(self) -> tuple[float, float]:
        """Upload, compute and read back. Gives the whole time and the compute time, in ms."""
        began = time.perf_counter()
        self.launch()
        self.wait()
        return (time.perf_counter() - began) * 1e3, self._start.time_till(self._end)

    def launch(self) -> None:
        cuda, stream = self._cuda, self._stream
        for buffer in self._inputs:
            if buffer.used.size:
                cuda.memcpy_htod_async(buffer.device, buffer.used, stream)
        self._start.record(stream)
        if not (self._graph or self._enqueue)():
            raise self._library.failure("run the engine")
        self._end.record(stream)
        for buffer in self._outputs:
            if buffer.used.size:
                cuda.memcpy_dtoh_async(buffer.used, buffer.device, stream)

    def wait(self) -> None:
        self._stream.synchronize()

    @contextmanager
    def as_graph(self) -> Iterator[bool]:
        """Have the staged sample's steps launch a CUDA graph. Gives whether they do."""
        self.step()  # The first run at a shape does work that cannot be captured.
        try:
            with cuda_graph.captured(self._enqueue, self._stream.handle) as self._graph:
                yield self._graph is not None
        finally:
            self._graph = None

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._stream.handle)

    def layer_times(self, runs: int) -> dict[str, float]:
        """Each layer's mean time. The profiler stays on and slows every later run."""
        times: dict[str, float] = defaultdict(float)

        class Profiler(self._library.trt.IProfiler):  # type: ignore[misc, name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times[layer_name] += ms / runs

        self._context.profiler = self._callbacks[""] = Profiler()
        for _ in range(runs):
            self.step()
        return dict(times)

    def _place(self, buffer: _Buffer) -> None:
        address = buffer.reserve(buffer.binding.size(buffer.shape))
        self._context.set_tensor_address(buffer.binding.name, address)


def _allocator(trt: Any, buffer: _Buffer) -> Any:
    """For an output whose size depends on the data: TensorRT asks for its memory while it runs."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def reallocate_output(self, name: str, memory: int, size: int, *alignment: int) -> int:
            return buffer.reserve(-(-size // buffer.binding.dtype.itemsize))

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            buffer.shape = tuple(shape)

    return Allocator()
