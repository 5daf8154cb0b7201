"""Builds an engine through the Python API of TensorRT 8.6 to 11, or of TensorRT for RTX."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia.binding import Binding
from edgeproof_runners.nvidia.recipe import Recipe, Release
from edgeproof_runners.nvidia.store import ENGINE, LOG, TIMINGS

_DATA_TYPES = {"float32": "FLOAT", "float16": "HALF", "int8": "INT8"}


class Library:
    """The `tensorrt` or `tensorrt_rtx` module, with a logger that keeps what it is told."""

    def __init__(self, module: Any, plugins: Sequence[Path] = ()) -> None:
        self.trt = module
        self.is_rtx = module.__name__ == "tensorrt_rtx"
        self.name = f"TensorRT{' for RTX' * self.is_rtx} {module.__version__}"
        # TensorRT for RTX has version numbers of its own, and the API of 11.
        version = tuple(map(int, module.__version__.split(".")[:3]))
        self.release: Release = (11, *version) if self.is_rtx else version
        self.lines: list[str] = []
        self.logger = _logger(module, self.lines)
        module.init_libnvinfer_plugins(self.logger, "")
        for path in plugins:  # Each registers its plugins as it loads.
            try:
                ctypes.CDLL(str(path.resolve()), ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise DeviceError(f"the plugin library does not load: {error}") from None

    def failure(self, action: str) -> DeviceError:
        errors = [line[4:] for line in self.lines if line.startswith("[E] ")]
        return DeviceError("\n  ".join([f"{self.name} could not {action}", *errors[-5:]]))

    def require_dla(self, core: int, cores: int) -> None:
        # Given a core that is not there, TensorRT uses the GPU and says nothing.
        if core >= cores:
            raise DeviceError(f"DLA core {core} was asked for, but {self.name} finds {cores} cores")


def build(library: Library, recipe: Recipe, folder: Path) -> None:
    """Write the engine and the builder's log, reading and renewing the folder's timing cache."""
    trt = library.trt
    library.lines.clear()
    try:
        builder = trt.Builder(library.logger)
    except TypeError:  # What the bindings raise for a null pointer.
        raise library.failure("start") from None
    if recipe.options.dla_core is not None:
        library.require_dla(recipe.options.dla_core, builder.num_DLA_cores)
    network = builder.create_network(_network_flags(trt, recipe))
    parser = trt.OnnxParser(network, library.logger)  # It owns the weights until the build ends.
    _parse(parser, recipe)
    _set_formats(trt, network, recipe)
    config = _config(trt, builder, recipe)
    _keep_in_fp32(trt, network, config, recipe)
    if on_gpu := set(recipe.gpu_nodes):
        for layer in map(network.get_layer, range(network.num_layers)):
            if layer.name in on_gpu:
                config.set_device_type(layer, trt.DeviceType.GPU)
    if recipe.calibration:
        config.int8_calibrator = _calibrator(trt, recipe.calibration)
    timing_cache = None if library.is_rtx else _timing_cache(config, folder / TIMINGS)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise library.failure("build the engine")
    (folder / ENGINE).write_bytes(plan)
    (folder / LOG).write_text("\n".join([*library.lines, ""]), encoding="utf-8")
    if timing_cache is not None:
        (folder / TIMINGS).write_bytes(config.get_timing_cache().serialize())


def _logger(trt: Any, lines: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            lines.append(f"[{'EEWIV'[int(severity)]}] {message}")

    return Logger()


def _network_flags(trt: Any, recipe: Recipe) -> int:
    if recipe.release < (10,):
        return 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
    if recipe.strongly_typed:
        return 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    return 0


def _parse(parser: Any, recipe: Recipe) -> None:
    if parser.parse_from_file(str(recipe.model.files[0])):
        return
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    named = recipe.release >= (10,)
    found = [((named and error.node_name()) or error.node(), error.desc()) for error in errors]
    raise recipe.model.rejection(found or [(-1, "the parser gave no reason")])


def _set_formats(trt: Any, network: Any, recipe: Recipe) -> None:
    def apply(tensor: Any, binding: Binding) -> None:
        if binding.dtype.kind != "f" and not binding.scale:
            return
        if not recipe.options.typed:
            tensor.dtype = getattr(trt.DataType, _DATA_TYPES[binding.dtype.name])
        if binding.scale:
            tensor.dynamic_range = (-127 * binding.scale, 127 * binding.scale)
        layout = "LINEAR" if binding.layout == "chw" else binding.layout.upper()
        tensor.allowed_formats = 1 << int(getattr(trt.TensorFormat, layout))

    for index, binding in enumerate(recipe.inputs):
        tensor = network.get_input(index)
        if tensor.is_shape_tensor:
            raise recipe.model.shape_input(binding.name)
        if recipe.options.input_format:
            apply(tensor, binding)
    if recipe.options.output_format:
        for index, binding in enumerate(recipe.outputs):
            apply(network.get_output(index), binding)


def _config(trt: Any, builder: Any, recipe: Recipe) -> Any:
    options, config = recipe.options, builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.clear_flag(trt.BuilderFlag.TF32)
    for flag in recipe.flags:
        config.set_flag(getattr(trt.BuilderFlag, flag))
    if options.workspace_mib:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mib << 20)
    if options.dla_core is not None:
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = options.dla_core
        flags = trt.BuilderFlag
        config.set_flag(flags.GPU_FALLBACK if options.gpu_fallback else flags.DIRECT_IO)
    for ranges in recipe.profiles:
        profile = builder.create_optimization_profile()
        for name, shapes in ranges.items():
            profile.set_shape(name, *map(tuple, shapes))
        config.add_optimization_profile(profile)
        if recipe.calibration:
            config.set_calibration_profile(profile)
    return config


def _keep_in_fp32(trt: Any, network: Any, config: Any, recipe: Recipe) -> None:
    if not (names := set(recipe.fp32_nodes)):
        return
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.name in names:
            layer.precision = trt.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.DataType.FLOAT)


def _calibrator(trt: Any, cache: str) -> Any:
    class FromCache(trt.IInt8EntropyCalibrator2):  # type: ignore[misc]
        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, names: list[str]) -> None:
            return None

        def read_calibration_cache(self) -> bytes:
            return cache.encode()

        def write_calibration_cache(self, cache: object) -> None:
            pass

    return FromCache()


def _timing_cache(config: Any, path: Path) -> Any:
    """Attach the saved cache, or a new one if that does not suit. The caller keeps it alive."""
    for data in (path.read_bytes() if path.exists() else b"", b""):
        cache = config.create_timing_cache(data)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None
