"""Each converter's default file for a model, and what making it costs."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from processes import EDGEPROOF, Cost, cost_of

_LITERT_TORCH = """
import sys, litert_torch, torch
program = torch.export.load(sys.argv[1])
litert_torch.convert(program.module(), *program.example_inputs).export(sys.argv[2])
"""


@dataclass
class Result:
    cost: Cost
    path: Path
    figures: dict = field(default_factory=dict)


def fed(ports, sample):
    """The sample for a file's inputs: by name where it kept them, and else in order."""
    by_name = all(name in sample for name in ports)
    arrays = sample if by_name else dict(zip(sorted(ports), sample.values()))
    feeds = {}
    for name, port in ports.items():
        x, shape = arrays[name], tuple(port["shape"])
        x = np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape != shape else x
        feeds[name] = np.ascontiguousarray(x, port["dtype"]).reshape(shape)
    return feeds


def on_cpu(path, sample):
    """A function that runs the file on one thread, and the inputs that it is given."""
    signature = Interpreter(str(path), num_threads=1).get_signature_runner()
    feeds = fed(signature.get_input_details(), sample)
    return lambda: signature(**feeds), feeds


def _first_that_runs(cost, paths, sample):
    """A converter may exit with 0 for a file that LiteRT cannot run."""
    for path in paths:
        try:
            on_cpu(path, sample)[0]()
        except (RuntimeError, ValueError):
            continue
        return Result(cost, path)
    return None


def with_onnx2tf(program, model, sample, folder, channels_last):
    """It writes a float16 file and a float32 one, which the GPU runs in half precision too."""
    copy = shutil.copy(model, folder)  # It overwrites its input.
    shapes = [f"{name}:{','.join(map(str, x.shape))}" for name, x in sample.items() if x.ndim]
    kept = [name for name, x in sample.items() if not (channels_last and x.ndim == 4)]
    path = f"PATH={Path(program).absolute().parent}:{os.environ['PATH']}"  # It calls onnxsim.
    command = ["env", path, program, "-i", copy, "-o", folder, "-n", "-ois", *shapes]
    cost = cost_of([*command, *(["-kat", *kept] if kept else [])])
    paths = [folder / f"{model.stem}_{kind}.tflite" for kind in ("float16", "float32")]
    return _first_that_runs(cost, paths, sample)


def with_litert_torch(python, model, sample, folder):
    """It takes no ONNX, so it needs the same model as NAME.pt2."""
    program, path = model.with_suffix(".pt2"), folder / "litert_torch.tflite"
    if not program.exists():
        return None
    return _first_that_runs(cost_of([python, "-c", _LITERT_TORCH, program, path]), [path], sample)


def with_edgeproof(model, folder, like):
    """Convert once as it is, and again if the other file has pictures with channels last."""
    command = [EDGEPROOF, "android", "--convert-only", "--out", folder]
    command += ["--inputs", model.with_suffix(".npz")]
    cost = cost_of([*command, model])
    if not cost.succeeded:
        return None
    ours, theirs = (Interpreter(str(path)) for path in (folder / "model.tflite", like))
    moved = {
        "inputs": _moved_channels(ours.get_input_details(), theirs.get_input_details()),
        "outputs": _moved_channels(ours.get_output_details(), theirs.get_output_details()),
    }
    if any(moved.values()):
        profile = folder.with_suffix(".yaml")
        profile.write_text(json.dumps({"model": str(model), **moved}))
        cost = cost_of([*command, profile])
    return Result(cost, folder / "model.tflite")


def _moved_channels(ours, theirs):
    return {
        own["name"]: {"channels_last": True}
        for own, other in zip(ours, theirs)
        if len(own["shape"]) == 4 and list(own["shape"][[0, 2, 3, 1]]) == list(other["shape"])
    }
