"""A stand-in for the version of TensorRT that STAND_IN_TENSORRT names. See held.py."""

import os
import pickle
from enum import IntEnum

import held
import numpy as np
import pretend
from pycuda import driver

_MAJOR, _MINOR = map(int, os.environ["STAND_IN_TENSORRT"].split("."))
__version__ = f"{_MAJOR}.{_MINOR}.0"
_API = held.load(f"tensorrt-{_MAJOR}.{_MINOR}")
_Held = held.base_class(_API)
_DTYPES = {"FLOAT": "float32", "HALF": "float16"}
_dla_cores = 2
_builds = []


def __getattr__(name):
    """The enumerations, with the real ones' members."""
    if name not in _API or "__int__" not in _API[name]:
        raise AttributeError(name)
    globals()[name] = IntEnum(name, [member for member in _API[name] if member.isupper()])
    return globals()[name]


def _enum(name):
    return globals().get(name) or __getattr__(name)


def _interface(name):
    if name in _API:
        globals()[name] = type(name, (), {})


for _name in ("ILogger", "IProfiler", "IOutputAllocator", "IInt8EntropyCalibrator2"):
    _interface(_name)


def _function(function):
    return held.checked(function, _API[function.__name__])


@_function
def init_libnvinfer_plugins(logger, namespace):
    return True


@_function
def nptype(dtype):
    return np.dtype(_DTYPES.get(dtype.name, dtype.name.lower())).type


class ITensor(_Held):
    is_shape_tensor = False

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "dtype":
            self._tensor.dtype = np.dtype(nptype(value)).name
        elif name == "dynamic_range":
            self._tensor.scale = value[1] / 127
        elif name == "allowed_formats":
            layout = _enum("TensorFormat")(value.bit_length() - 1).name.lower()
            self._tensor.layout = "chw" if layout == "linear" else layout


class ILayer(_Held):
    num_outputs = 1

    def set_output_type(self, index, dtype):
        self._output_type = dtype


def _made(cls, **state):
    instance = object.__new__(cls)
    instance.__dict__.update(state)
    return instance


class INetworkDefinition(_Held):
    @property
    def num_layers(self):
        return len(self._layers)

    def get_layer(self, index):
        return self._layers[index]

    def get_input(self, index):
        return _made(ITensor, _tensor=self._engine.inputs[index])

    def get_output(self, index):
        return _made(ITensor, _tensor=self._engine.outputs[index])


class ParserError(_Held):
    def node(self):
        return self._index

    def node_name(self):
        return self._name

    def desc(self):
        return "Plugin not found"


class OnnxParser(_Held):
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, path):
        engine = self._network._engine = pretend.Engine.parse(path, _MAJOR)
        self._network._layers = [_made(ILayer, name=name) for name, _ in engine.nodes]
        self._errors = [_made(ParserError, _index=i, _name=n) for i, n, _ in engine.unknown()]
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile(_Held):
    def set_shape(self, name, *shapes):
        self._ranges[name] = shapes


class ITimingCache(_Held):
    def serialize(self):
        return self._data + b"+"


class IBuilderConfig(_Held):
    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, size):
        self._workspace = size

    def set_device_type(self, layer, device):
        layer._device = device.name

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._ranges)

    def set_calibration_profile(self, profile):
        return True

    def create_timing_cache(self, data):
        return _made(ITimingCache, _data=data)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True

    def get_timing_cache(self):
        return self._timings


class Builder(_Held):
    def __init__(self, logger):
        self._logger = logger

    @property
    def num_DLA_cores(self):
        return _dla_cores

    def create_network(self, flags):
        kinds = _enum("NetworkDefinitionCreationFlag")
        return _made(INetworkDefinition, _flags={k.name for k in kinds if flags >> k & 1})

    def create_builder_config(self):
        return _made(IBuilderConfig, _flags={"TF32"}, _profiles=[])

    def create_optimization_profile(self):
        return _made(IOptimizationProfile, _ranges={})

    def build_serialized_network(self, network, config):
        assert _MAJOR > 8 or "EXPLICIT_BATCH" in network._flags
        _builds.append((network, config))
        engine = network._engine
        engine.dla, engine.profiles = "DLA_core" in config.__dict__, config._profiles
        engine.use_profile(0)
        assert all(-1 not in t.dims or t.name in engine.ranges for t in engine.inputs)
        if calibrator := config.__dict__.get("int8_calibrator"):
            number = _MAJOR * (1000 if _MAJOR < 10 else 10000) + _MINOR * 100
            config._scales = pretend.scales(calibrator.read_calibration_cache().decode(), number)
        for severity, message in engine.log():
            if severity == "W" and "GPU_FALLBACK" not in config._flags:
                self._logger.log(1, f"{message} GPU fallback is not enabled.")
                return None
            self._logger.log("EEWIV".index(severity), message)
        return pickle.dumps(engine)


class EngineInspector(_Held):
    def get_engine_information(self, form):
        return self._engine.layer_info()


class IExecutionContext(_Held):
    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return self._engine.accepts(name, shape)

    def set_optimization_profile_async(self, index, handle):
        self._engine.use_profile(index)
        return True

    def get_tensor_shape(self, name):
        """A dynamic size is taken to be the first input's, unless NonZero made the tensor."""
        dims = next(tensor.dims for tensor in self._engine.outputs if tensor.name == name)
        if "NonZero" in dict(self._engine.nodes).values():
            return dims
        first = self._shapes[self._engine.inputs[0].name]
        return tuple(first[axis] if size < 0 else size for axis, size in enumerate(dims))

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def execute_async_v3(self, handle):
        stream = driver.Stream._by_handle[handle]
        stream._queue.append(lambda: self._compute(stream))
        if self._allocators:  # It waits for a size that depends on the data.
            stream.synchronize()
        return True

    def _compute(self, stream):
        memory, engine = driver._memory, self._engine
        feeds = {
            t.name: t.read(memory[self._addresses[t.name]], self._shapes[t.name])
            for t in engine.inputs
        }
        for tensor, result in zip(engine.outputs, engine.compute(feeds)):
            data = pretend.laid_out(result, tensor.layout).view(np.uint8)
            address = self._addresses.get(tensor.name)
            if allocator := self._allocators.get(tensor.name):
                address = allocator.reallocate_output(tensor.name, address, data.nbytes, 256)
                allocator.notify_shape(tensor.name, result.shape)
            memory[address][: data.nbytes] = data
        stream._clock_ms += 0.25
        if profiler := self.__dict__.get("profiler"):
            for layer in engine.layers():
                profiler.report_layer_time(layer["Name"], 0.125)


class ICudaEngine(_Held):
    device_memory_size = device_memory_size_v2 = 4096

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return _enum("TensorIOMode")[
            "INPUT" if self._tensors[name] in self._engine.inputs else "OUTPUT"
        ]

    def get_tensor_dtype(self, name):
        dtype = self._tensors[name].dtype
        return _enum("DataType")[{v: k for k, v in _DTYPES.items()}.get(dtype, dtype.upper())]

    def get_tensor_format(self, name):
        layout = self._tensors[name].layout
        return _enum("TensorFormat")["LINEAR" if layout == "chw" else layout.upper()]

    def create_engine_inspector(self):
        return _made(EngineInspector, _engine=self._engine)

    def create_execution_context(self):
        state = {"_shapes": {}, "_addresses": {}, "_allocators": {}}
        return _made(IExecutionContext, _engine=self._engine, **state)


class Runtime(_Held):
    def __init__(self, logger):
        self._logger = logger

    @property
    def num_DLA_cores(self):
        return _dla_cores

    def deserialize_cuda_engine(self, plan):
        assert driver._contexts
        try:
            engine = pickle.loads(plan)
        except pickle.UnpicklingError:
            self._logger.log(1, "Serialization assertion plan->header.magicTag failed.")
            return None
        tensors = {tensor.name: tensor for tensor in engine.inputs + engine.outputs}
        return _made(ICudaEngine, _engine=engine, _tensors=tensors)
