"""trtexec's flags, log and files, from TensorRT 8.5 to 11."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof_runners.base import Arrays, DeviceError, Timings
from edgeproof_runners.nvidia import copies, needs
from edgeproof_runners.nvidia.binding import Binding
from edgeproof_runners.nvidia.model import Model
from edgeproof_runners.nvidia.recipe import CALIBRATION, Recipe, Release
from edgeproof_runners.nvidia.store import ENGINE, TIMINGS

LAYERS, OUTPUTS = "layers.json", "outputs.json"
TIMES, PROFILE = "times.json", "profile.json"
PROGRAMS = ("/usr/src/tensorrt/bin/trtexec", "trtexec")
"""Where JetPack keeps it, and then PATH: packages from 10.15 put it in /usr/bin."""
STARTED, NOT_CAPTURED = "Starting inference", "launched without using CUDA graph"

_LONGEST_ARGUMENT = 128 << 10  # Linux's MAX_ARG_STRLEN.
_WARM_UP_MS = 1000  # Time for the clocks to rise, before the job's own warm-up runs.
_PARSE_ERROR = re.compile(
    r"While parsing node number (\d+).*?\n\[\d+\] (?:Assertion failed: )?([^\n]*)", re.DOTALL
)
_GUESSED_SHAPE = re.compile(r"Dynamic dimensions required for input: (.*), but no shapes")
_TEXT_OUTPUT = re.compile(
    r'"name" : "(.*?)"\s*, "dimensions" : "([^"]*)"\s*, "values" : \[(.*?)\]', re.DOTALL
)

_FINAL_SHAPE = re.compile(r"\s*Final shape is ([^\n]*) reported by the output allocator\.")


class SizeUnknown(DeviceError):
    """Before 10.4, trtexec writes no values for an output whose size depends on the data."""

    def __init__(self, outputs: Sequence[str]) -> None:
        super().__init__(
            f'the size of "{outputs[0]}" depends on the data, so this trtexec cannot write it. '
            "Give the ONNX file in place of the engine, or run edgeproof on the board."
        )
        self.outputs = outputs


def release(log: str) -> Release | None:
    """From the banner: v8502 is 8.5.2, and v100300 is 10.3.0."""
    if not (banner := re.search(r"\[TensorRT v(\d+)\]", log)):
        return None
    number = int(banner[1])
    major, rest = divmod(number, 10000 if number >= 100000 else 1000)
    return (major, *divmod(rest, 100))


def gpu_name(log: str) -> str:
    return found[1].strip() if (found := re.search(r"Selected Device: (.*)", log)) else ""


def short_names(recipe: Recipe) -> dict[str, str]:
    """Other names for the layers that a flag lists, where their own do not fit in it."""
    listed = dict.fromkeys([*recipe.fp32_nodes, *recipe.gpu_nodes])
    text = "".join(listed)
    size = len(text.encode()) + len("'':fp32,") * len(listed)
    fits = size < _LONGEST_ARGUMENT - 100 and "," not in text and "'" not in text
    return {} if fits else copies.short_names(listed)


def build_flags(
    recipe: Recipe, folder: str = "model/", short: Mapping[str, str] | None = None
) -> list[str]:
    options, short = recipe.options, short_names(recipe) if short is None else short
    flags = [f"--onnx={folder}{recipe.model.files[0].name}", f"--saveEngine={ENGINE}", "--noTF32"]
    flags += ["--verbose", "--profilingVerbosity=detailed", f"--timingCacheFile={TIMINGS}"]
    flags += ["--buildOnly" if recipe.release < (8, 6) else "--skipInference"]
    flags += [f"--{flag.lower()}" for flag in recipe.flags]
    if recipe.strongly_typed:
        flags += ["--stronglyTyped"]
    if recipe.calibration:
        flags += [f"--calib={CALIBRATION}"]
    if recipe.fp32_nodes:
        layers = _pairs({short.get(name, name): "fp32" for name in recipe.fp32_nodes})
        if len(layers.encode()) > _LONGEST_ARGUMENT - 100:
            raise DeviceError(
                f"trtexec cannot be told to keep {len(recipe.fp32_nodes)} layers in float32. "
                "Use fp32, or run edgeproof on the board itself."
            )
        flags += [f"--layerPrecisions={layers}", f"--layerOutputTypes={layers}"]
        flags += ["--precisionConstraints=obey"]
    if options.workspace_mib:
        flags += [f"--memPoolSize=workspace:{options.workspace_mib}"]
    if options.dla_core is not None:
        flags += [
            f"--useDLACore={options.dla_core}",
            *["--allowGPUFallback"] * options.gpu_fallback,
        ]
    if recipe.gpu_nodes and recipe.release >= (8, 6):
        layers = _pairs({short.get(name, name): "GPU" for name in recipe.gpu_nodes})
        flags += [f"--layerDeviceTypes={layers}"]
    # Left to itself, 8.x makes an int8 input float32.
    retyped = recipe.release < (10,) and any(b.dtype == np.int8 for b in recipe.inputs)
    if options.input_format or retyped:
        flags += [f"--inputIOFormats={_formats(recipe.inputs, recipe.release)}"]
    if options.output_format:
        flags += [f"--outputIOFormats={_formats(recipe.outputs, recipe.release)}"]
    several = has_profiles(recipe)
    for number, ranges in enumerate(recipe.profiles if several else filter(None, [recipe.shapes])):
        flags += [f"--profile={number}"] * several
        for index, bound in enumerate(("min", "opt", "max")):
            flags += [f"--{bound}Shapes={_shapes({k: x[index] for k, x in ranges.items()})}"]
    return flags


def has_profiles(recipe: Recipe) -> bool:
    """Before 10, trtexec builds one optimization profile, which must then span every size."""
    return len(recipe.profiles) > 1 and recipe.release >= (10,)


def plugin_flags(libraries: Sequence[Path], version: Release) -> list[str]:
    flag = "--plugins" if version < (8, 6) else "--staticPlugins"
    return [f"{flag}=./{library.name}" for library in libraries]


def run_flags(
    sample: Arrays,
    inputs: Sequence[Binding],
    dla_core: int | None,
    version: Release,
    folder: str = "",
) -> list[str]:
    """To run the engine on the files that `input_file` names."""
    flags = [f"--loadEngine={ENGINE}"]
    if inputs:
        files = {binding.name: folder + input_file(index) for index, binding in enumerate(inputs)}
        flags += [f"--loadInputs={_pairs(files)}"]
    if shapes := {b.name: sample[b.name].shape for b in inputs if None in b.dims}:
        flags += [f"--shapes={_shapes(shapes)}"]
    if dla_core is not None:
        flags += [f"--useDLACore={dla_core}"]
    if version >= (11,):  # As earlier versions run by default, and as an application does.
        flags += ["--includeDataTransfers", "--noSpinWait"]
    return flags


def once_flags(version: Release) -> list[str]:
    """Unless it is asked for again here, the list of layers has names only."""
    layers = [f"--exportLayerInfo={LAYERS}", "--profilingVerbosity=detailed"]
    return ["--duration=0", "--warmUp=0", "--iterations=1", *layers, *graph_flags(False, version)]


def graph_flags(cuda_graph: bool, version: Release) -> list[str]:
    return (
        ["--noCudaGraph"] * (not cuda_graph)
        if version >= (11,)
        else ["--useCudaGraph"] * cuda_graph
    )


def timing_flags(runs: int, version: Release) -> list[str]:
    flags = ["--duration=0", f"--warmUp={_WARM_UP_MS}", f"--iterations={runs}"]
    flags += [f"--exportTimes={TIMES}"]
    return [*flags, f"--exportProfile={PROFILE}", *["--separateProfileRun"] * (version < (11,))]


def input_file(index: int) -> str:
    return f"input{index}.bin"


def raw_patterns(outputs: Sequence[Binding], version: Release) -> list[str] | None:
    """Where --dumpRawBindingsToFile puts each output, or None if the text export must serve.

    The dump is new in 8.6, sizes its files before the run, and can give two outputs one name.
    """
    stems = [re.sub(rb"[^\w.,-]", b"_", binding.name.encode()).decode() for binding in outputs]
    distinct = len(set(stems)) == len(stems) and all(len(stem) < 200 for stem in stems)
    if not outputs or version < (8, 6) or not distinct or any(None in b.dims for b in outputs):
        return None
    return [f"{stem}.output.*.raw" for stem in stems]


def read_text_outputs(text: str, outputs: Sequence[Binding]) -> Arrays:
    """The export only looks like JSON: names are not escaped, and nan and inf are bare."""
    known = {binding.name: binding for binding in outputs}
    arrays, unsized = {}, []
    try:
        for name, dimensions, values in _TEXT_OUTPUT.findall(text):
            if final := _FINAL_SHAPE.match(values):
                dimensions, values = final[1], values[final.end() :]
            elif "-1" in dimensions:
                unsized.append(name)
                continue
            binding = known.get(name, Binding(name, np.dtype(np.float64), ()))
            shape = [int(size) for size in re.findall(r"\d+", dimensions)]
            kind = np.float64 if binding.dtype.kind == "f" else np.int64
            numbers = np.array(values.replace(",", " ").split(), kind).astype(binding.dtype)
            arrays[name] = binding.real(numbers.reshape(shape))
    except ValueError as error:
        raise DeviceError(f"trtexec's outputs cannot be read: {error}") from None
    if unsized:
        raise SizeUnknown(unsized)
    if known.keys() - arrays.keys() or not text.rstrip().endswith("}\n]"):
        raise DeviceError("trtexec's outputs are cut short")
    return arrays


def read_timings(times: str, profile: str, log: str, runs: int) -> Timings:
    """The last `runs` runs, with each layer's mean time."""
    try:
        records: list[dict[str, Any]] = json.loads(times)[-runs:]
        total, compute = (tuple(run[key] for run in records) for key in ("latencyMs", "computeMs"))
    except (ValueError, KeyError) as error:
        raise DeviceError(f"trtexec's timings cannot be read: {error}") from None
    if len(total) < runs:
        raise DeviceError(f"trtexec timed {len(total)} runs of the {runs} that were asked for")
    layers = re.findall(r'"name" : "(.*)", "timeMs" : \S+, "averageMs" : ([^, ]+)', profile)
    loaded = re.search(r"Engine deserialized in (\S+) sec", log)
    load_ms = float(loaded[1]) * 1e3 if loaded else None
    return Timings(total, compute, load_ms, layers_ms={name: float(ms) for name, ms in layers})


def check(status: int, log: str, model: Model | None = None) -> None:
    """Raise unless the run passed. Given the model, a parser's error names the source's node."""
    if model and (guessed := _GUESSED_SHAPE.search(log)):
        raise model.shape_input(guessed[1])
    if not status and "&&&& PASSED" in log:
        return
    if model and (errors := _PARSE_ERROR.findall(log)):
        raise model.rejection((int(index), reason) for index, reason in errors)
    said = re.findall(r"\[[EF]\] (?:\[TRT\] )?(.*)", log) or log.splitlines()[-3:]
    heading = f"trtexec failed with exit status {status}"
    raise DeviceError("\n  ".join([heading, *said[:6], *needs.dla_compiler_remedy(log)]))


def _pairs(values: Mapping[str, str]) -> str:
    if odd := [name for name in values if "," in name or "'" in name]:
        raise DeviceError(
            f"trtexec cannot be given the name {odd[0]!r}, which has a comma or a quotation mark. "
            "Rename it in the model, or run edgeproof on the board itself."
        )
    return ",".join(f"'{name}':{value}" for name, value in values.items())


def _shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return _pairs({name: "x".join(map(str, shape)) for name, shape in shapes.items()})


def _formats(bindings: Sequence[Binding], version: Release) -> str:
    if version < (10,) and (odd := [b for b in bindings if b.dtype.name in ("bool", "uint8")]):
        raise DeviceError(
            f'trtexec 8 has no format for "{odd[0].name}", which is {odd[0].dtype}, and takes '
            "formats for all inputs or outputs or for none. Make it int32 in the model, drop the "
            "engine's formats and allow GPU fallback, or run edgeproof on the board itself."
        )
    if version >= (11,):
        return ",".join(binding.layout for binding in bindings)
    return ",".join(binding.format for binding in bindings)
