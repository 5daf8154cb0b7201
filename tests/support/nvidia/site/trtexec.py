"""A stand-in for trtexec: `trtexec.py BOARD.json FLAG...`.

Its flags, messages and files follow samples/common of NVIDIA/TensorRT at 8.5.2, 8.6.1, 10.3.0,
10.13.3 and 11.1. Like the real one, it does not check that what it writes arrives.
"""

import json
import os
import pickle
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

BOARD_FILE = Path(sys.argv[1])
BOARD = json.loads(BOARD_FILE.read_text())
NUMBER, FAULT = BOARD["version"], BOARD.get("fault")

COMMON = """help onnx saveEngine loadEngine useDLACore allowGPUFallback memPoolSize timingCacheFile
    profilingVerbosity verbose warmUp duration iterations noTF32 minShapes optShapes maxShapes
    shapes inputIOFormats outputIOFormats loadInputs exportOutput exportTimes exportProfile
    exportLayerInfo separateProfileRun"""
WEAK = "useCudaGraph fp16 int8 calib precisionConstraints layerPrecisions layerOutputTypes"
FLAGS = {
    8502: f"{COMMON} {WEAK} buildOnly",
    8602: f"{COMMON} {WEAK} buildOnly skipInference dumpRawBindingsToFile",
    100300: f"{COMMON} {WEAK} skipInference dumpRawBindingsToFile stronglyTyped",
    101303: f"{COMMON} {WEAK} skipInference dumpRawBindingsToFile stronglyTyped",
    110401: f"{COMMON} skipInference dumpRawBindingsToFile stronglyTyped includeDataTransfers "
    "noCudaGraph noSpinWait",
}[NUMBER].split()
FLAGS += ["layerDeviceTypes", "staticPlugins"] if NUMBER >= 8600 else ["plugins"]
FLAGS += ["profile", "useProfile"] * (NUMBER >= 100000)


def say(severity, message):
    print(f"[08/20/2026-18:34:38] [{severity}] {message}", flush=True)


def banner(word):
    print(f"&&&& {word} TensorRT.trtexec [TensorRT v{NUMBER}] # trtexec {' '.join(sys.argv[2:])}")


def fail(message):
    say("E", message)
    banner("FAILED")
    sys.exit(1)


def write(name, data):
    with suppress(OSError):
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())


def pairs(text):
    return dict(re.fullmatch(r"'([^']*)':(.*)", item).groups() for item in text.split(",") if item)


def shapes(text):
    return {name: tuple(map(int, dims.split("x"))) for name, dims in pairs(text).items()}


def as_flags(text):
    return dict(line.removeprefix("--").partition("=")[::2] for line in text.split("\n") if line)


def plugins(flags):
    library = flags.get("staticPlugins") or flags.get("plugins")
    if library and not Path(library).is_file():
        fail(f"Could not load plugin library: {library}")
    return library


def build(flags):
    import pretend

    engine = pretend.Engine.parse(flags["onnx"], NUMBER // 1000)
    for index, name, operator in () if plugins(flags) else engine.unknown()[:1]:
        where = "[TRT] ModelImporter.cpp:948:"
        say("E", f'{where} While parsing node number {index} [{operator} -> "y"]:')
        say("E", f'{where} --- Begin node ---\nname: "{name}"\nop_type: "{operator}"\n')
        say("E", f"{where} ERROR: In function check:\n[6] Assertion failed: Plugin not found")
        fail("Failed to parse onnx file")
    if int(flags.get("useDLACore", -1)) >= BOARD["dla_cores"]:
        fail(f"Cannot create DLA engine, {flags['useDLACore']} not available")
    engine.dla = "useDLACore" in flags
    engine.refuse(**BOARD.get("dla", {}))
    for own in map(as_flags, re.split(r"--profile=\d+", "\n".join(sys.argv[2:]))):
        bounds = [shapes(own.get(f"{bound}Shapes", "")) for bound in ("min", "opt", "max")]
        engine.ranges = {name: [bound[name] for bound in bounds] for name in bounds[0]}
        engine.profiles += [engine.ranges] * bool(engine.ranges)
    scales = pretend.scales(Path(flags["calib"]).read_text(), NUMBER) if "calib" in flags else {}
    if NUMBER < 100000 and "inputIOFormats" not in flags:  # sampleEngines.cpp
        for tensor in engine.inputs:
            tensor.dtype = tensor.dtype.replace("int8", "float32", tensor.dtype == "int8")
    named = pairs(flags.get("layerPrecisions", "")) | pairs(flags.get("layerDeviceTypes", ""))
    if unknown := named.keys() - dict(engine.nodes).keys():
        fail(f"The real one would pass over {unknown} in silence")
    for key, tensors in (("inputIOFormats", engine.inputs), ("outputIOFormats", engine.outputs)):
        for tensor, text in zip(tensors, flags[key].split(",") if key in flags else ()):
            if (":" in text) == (NUMBER >= 110000):
                fail(f"Invalid IOFormat {text}")
            kind, _, tensor.layout = text.rpartition(":")
            if NUMBER < 100000 and kind not in ("fp32", "fp16", "int8", "int32"):
                fail(f"Invalid DataType {kind}")
            tensor.dtype = pretend.TYPES.get(kind, kind) or tensor.dtype
            tensor.scale = scales.get(tensor.name, 0) if kind == "int8" else 0
    for severity, message in engine.log():
        if severity == "W" and "allowGPUFallback" not in flags:
            fail(f"[TRT] {message} GPU fallback is not enabled.")
        if severity != "V" or "verbose" in flags:
            say(severity, f"[TRT] {message}")
    write(flags["saveEngine"], pickle.dumps(engine))
    if "timingCacheFile" in flags:
        cache = Path(flags["timingCacheFile"])
        write(cache, (cache.read_text() if cache.exists() else "") + "+")


def read_inputs(engine, flags):
    files, given = pairs(flags["loadInputs"]), shapes(flags.get("shapes", ""))
    feeds = {}
    for tensor in engine.inputs:
        shape, data = given.get(tensor.name, tensor.dims), Path(files[tensor.name]).read_bytes()
        if not engine.accepts(tensor.name, shape):
            fail("[TRT] Set dimension does not satisfy any optimization profiles.")
        if len(data) != tensor.nbytes(shape):
            fail(f"Unexpected file size for input file: {files[tensor.name]}.")
        feeds[tensor.name] = tensor.read(data, shape)
    return feeds


def export_outputs(engine, results, flags):
    import pretend

    entries = []
    for tensor, result in zip(engine.outputs, results):
        values = ", ".join(
            format(v, "g" if isinstance(v, float) else "d") for v in result.ravel().tolist()
        )
        dims = "x".join(map(str, result.shape))
        if -1 in tensor.dims and not engine.ranges:  # Binding::dump, for an output allocator.
            final = f"Final shape is {dims} reported by the output allocator.\n{values}"
            dims, values = "x".join(map(str, tensor.dims)), final * (NUMBER >= 100400)
        entries.append(
            f'{{ "name" : "{tensor.name}"\n  , "dimensions" : "{dims}"\n'
            f'  , "values" : [ {values} ]\n  }}\n'
        )
        if "dumpRawBindingsToFile" in flags:
            stem = re.sub(rb"[^A-Za-z0-9._,-]", b"_", tensor.name.encode()).decode()
            kind = tensor.dtype.replace("float", "fp")
            data = pretend.laid_out(result, tensor.layout).tobytes()
            name = f"{stem}.output.{dims.replace('x', '.')}.{kind}.raw"
            write(name, data[: -8 if FAULT == "short output" else None])
    if "exportOutput" in flags:
        text = "[\n  " + ", ".join(reversed(entries)) + "]\n"
        write(flags["exportOutput"], text[: -20 if FAULT == "short output" else None])


def infer(flags):
    try:
        engine = pickle.loads(Path(flags["loadEngine"]).read_bytes())
    except (EOFError, pickle.UnpicklingError):
        fail("Engine deserialization failed")
    plugins(flags)
    engine.use_profile(int(flags.get("useProfile", 0)))
    say("I", "Engine deserialized in 0.0275839 sec.")
    if FAULT == "hang":
        BOARD_FILE.with_suffix(".pid").write_text(f"{os.getpid()}\n")
        time.sleep(120)
    if FAULT == "crash":
        os.abort()
    if int(flags.get("useDLACore", -1)) >= BOARD["dla_cores"]:
        fail(f"Cannot use DLA core {flags['useDLACore']}")
    say("I", "Starting inference")
    time.sleep(min(int(flags["duration"]), 120))
    if "useCudaGraph" in flags and engine.dla:
        say("W", "The inference will be launched without using CUDA graph launch.")
    results = engine.compute(read_inputs(engine, flags))
    if FAULT != "no output" and (NUMBER < 110000 or "includeDataTransfers" in flags):
        export_outputs(engine, results, flags)
    if "exportLayerInfo" in flags:
        write(flags["exportLayerInfo"], engine.layer_info("profilingVerbosity" in flags))
    if "exportTimes" in flags and (NUMBER >= 110000 or "separateProfileRun" in flags):
        time.sleep(0.05)
        rows = max((shape[0] for shape in shapes(flags.get("shapes", "")).values()), default=1)
        run = {"h2dMs": 0.25, "computeMs": 1.0 * rows, "d2hMs": 0.125, "latencyMs": rows + 0.375}
        write(flags["exportTimes"], json.dumps([run] * int(flags["iterations"])))
    if "exportProfile" in flags:
        times = '"timeMs" : 5, "averageMs" : 0.5, "medianMs" : 0.5, "percentage" : 50'
        rows = "".join(
            f', {{ "name" : "{layer["Name"]}", {times} }}\n' for layer in engine.layers()
        )
        write(flags["exportProfile"], f'[\n  {{ "count" : 10 }}\n{rows}]\n')


def main():
    banner("RUNNING")
    flags = dict(argument.removeprefix("--").partition("=")[::2] for argument in sys.argv[2:])
    for unknown in flags.keys() - FLAGS:
        fail(f"Unknown option: --{unknown}")
    if "help" in flags:
        return
    with BOARD_FILE.with_suffix(".calls").open("a") as calls:
        print(json.dumps(flags), file=calls)
    say("I", f"Selected Device: {BOARD['gpu']}")
    build(flags) if "onnx" in flags else infer(flags)
    banner("PASSED")


main()
