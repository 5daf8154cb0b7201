#!/usr/bin/env python3
"""Exits with 0 only if the model beside this file gives the outputs in golden.npz.

It needs NumPy and the model's runtime: ai-edge-litert for a .tflite file, onnxruntime for an .onnx
file, and trtexec for model.engine, once that is built.
"""

# mypy: ignore-errors

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
EXPECTED: dict = {}


def in_litert(inputs):
    if find_spec("ai_edge_litert"):
        from ai_edge_litert.interpreter import Interpreter
    else:
        from tflite_runtime.interpreter import Interpreter
    interpreter = Interpreter(str(HERE / EXPECTED["model"]))
    return interpreter.get_signature_runner(EXPECTED["signature"])(**inputs)


def in_onnx_runtime(inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    path = str(HERE / EXPECTED["model"])
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs)))


def in_trtexec(program, engine):
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "outputs.json")
        command = [program, *engine["flags"], f"--exportOutput={export}"]
        done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"trtexec failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        # It only looks like JSON: names are not escaped, and nan and inf are bare.
        pattern = r'"name" : "(.*?)"\s*, "dimensions" : "[^"]*"\s*, "values" : \[(.*?)\]'
        found = re.findall(pattern, export.read_text(encoding="utf-8"), re.S)
    return {
        name: np.array(values.replace(",", " ").split(), float) * engine["scales"].get(name, 1)
        for name, values in found
    }


def error_of(want, got):
    """The relative L2 of numbers, and the share of integers that differ."""
    if got is None or got.size != want.size:
        return np.inf
    is_real = want.dtype.kind == "f"
    want, got = want.astype(float).ravel(), got.astype(float).ravel()
    same = (want == got) | (np.isnan(want) & np.isnan(got))
    if not is_real or same.all():
        return np.count_nonzero(~same) / max(want.size, 1)
    size = np.linalg.norm(want[np.isfinite(want)])
    return np.linalg.norm(want[~same] - got[~same]) / max(size, 1e-30)


def holds(runtime, outputs, golden, limits):
    verdicts = []
    for name, key in EXPECTED["outputs"].items():
        error, limit = error_of(golden[key], outputs.get(name)), limits.get(name, EXPECTED["limit"])
        verdicts.append(error <= limit)
        word = "ok" if verdicts[-1] else "WRONG"
        print(f"{word}: {name!r} in {runtime} is off by {error:.3g}, of {limit:g} allowed")
    return all(verdicts)


def is_unchanged(name, digest):
    path = HERE / name
    same = path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest
    if not same:
        print(f"WRONG: {name} is not the file that was handed off")
    return same


def main():
    # An engine is built again for each device, so its outputs alone tell whether it is right.
    files = [
        is_unchanged(*item) for item in EXPECTED["hashes"].items() if item[0] != "model.engine"
    ]
    golden, engine, runs = np.load(HERE / "golden.npz"), EXPECTED["engine"], []
    inputs = {name: golden[name] for name in EXPECTED["inputs"]}
    trtexec = shutil.which("trtexec") or shutil.which("/usr/src/tensorrt/bin/trtexec")
    if engine and trtexec and (HERE / "model.engine").exists():
        runs.append(holds("TensorRT", in_trtexec(trtexec, engine), golden, engine["limits"]))
    if not engine:
        runs.append(holds("LiteRT on the CPU", in_litert(inputs), golden, {}))
    elif find_spec("onnxruntime"):
        runs.append(holds("ONNX Runtime on the CPU", in_onnx_runtime(inputs), golden, {}))
    if not runs:
        sys.exit("Nothing was run. Build the engine with build.sh, or install onnxruntime.")
    return 0 if all(files) and all(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
