"""A few layers of the source as a job of their own: a model, its inputs and a profile."""

import json
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.diagnose.layers import Layer
from edgeproof.errors import InputError
from edgeproof.pipeline.stages import Stages
from edgeproof.precision.kept import matching
from edgeproof.profile.reader import read_profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.onnx.wiring import Wiring
from edgeproof_runners.base import Arrays

PROFILE = "profile.yaml"
HEADER = "# Written by edgeproof explain, which replaces this folder when it runs again.\n"
MOST_CALIBRATION_SAMPLES = 32
_KEPT_SETTINGS = {
    "precision",
    "calibration_method",
    "weights",
    "int8_weights",
    "approximate",
    "padded_nms",
}
_KEPT_SETTINGS |= {"accumulate", "guards"}


@dataclass(frozen=True)
class Subgraph:
    model: onnx.ModelProto
    inputs: Arrays
    """The source's values there, for the sample that failed."""
    constants: Arrays

    @property
    def node_names(self) -> list[str]:
        return [node.name or node.output[0] for node in self.model.graph.node]


def cut_out(
    stages: Stages, sample: Arrays, window: Collection[Layer], layers: Collection[Layer]
) -> Subgraph:
    """What follows from shapes and weights alone becomes a constant."""
    proto, wiring = stages.source.proto, Wiring(stages.source.proto.graph)
    outputs = [
        layer.tensor
        for layer in layers
        if layer in window and (layer.is_output or not any(x in window for x in layer.readers))
    ]
    varying = _varying(wiring, stages.source.inputs.keys() - stages.profile.pins)
    outside = {layer.tensor for layer in layers if layer not in window}
    steps = wiring.steps(outputs, lambda name: name in outside or name not in varying)
    made = {name for step in steps for name in wiring.nodes[step].output}
    read = list(dict.fromkeys(n for step in steps for n in wiring.reads[step] if n not in made))
    values = stages.reference.replay(sample, {}, [*read, *outputs])
    if not values.keys() >= {*read, *outputs}:
        raise InputError("a subgraph cannot begin or end at a sequence")
    inputs = {name: values[name] for name in read if name in varying}
    constants = {name: values[name] for name in read if name not in varying}
    graph = helper.make_graph(
        [wiring.nodes[step] for step in steps],
        "subgraph",
        [_declared(name, values[name]) for name in inputs],
        [_declared(name, values[name]) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=proto.opset_import,
        functions=proto.functions,
        ir_version=max(proto.ir_version, 4),  # Before that, weights had to be inputs too.
    )
    return Subgraph(model, inputs, constants)


def _varying(wiring: Wiring, inputs: Collection[str]) -> set[str]:
    varying = set(inputs)
    for step in wiring.steps(wiring.makers, lambda _: False):
        node = wiring.nodes[step]
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(wiring.reads[step]):
            varying.update(node.output)
    return varying


def _declared(name: str, array: Any) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def calibration_of(subgraph: Subgraph, stages: Stages) -> Iterator[Arrays]:
    """What its inputs are for an even spread of the job's calibration samples."""
    samples = stages.calibration
    if samples and stages.request.deployment.precision == "int8":
        for index in range(0, len(samples), -(-len(samples) // MOST_CALIBRATION_SAMPLES)):
            yield stages.reference.replay(samples.read(index), {}, list(subgraph.inputs))


def as_job(subgraph: Subgraph, stages: Stages, gates: Mapping[str, float], folder: Path) -> Stages:
    """Write the files, and read them back: what is tried is what a bug report gets."""
    folder.mkdir()
    onnx.save(subgraph.model, folder / "subgraph.onnx")
    _save(folder / "inputs.npz", subgraph.inputs)
    lines = ["model: subgraph.onnx", "samples: inputs.npz"]
    for number, sample in enumerate(calibration_of(subgraph, stages)):
        if not number:
            (folder / "calibration").mkdir()
            lines.append("calibration: calibration")
        _save(folder / "calibration" / f"{number}.npz", sample)
    deployment = stages.request.deployment
    settings = deployment.model_dump(mode="json", include=_KEPT_SETTINGS, exclude_defaults=True)
    if kept := [name for name in deployment.keep_high if matching(name, subgraph.node_names)]:
        settings["keep_high"] = kept
    # A constant or an infinity can be right inside a model, and is then no failure.
    settings["gates"] = {**gates, "finite": False, "varies": False}
    lines += ["targets:", f"  {stages.plan.target}:"]
    lines += [f"    {key}: {json.dumps(value)}" for key, value in settings.items()]
    (folder / PROFILE).write_text(HEADER + "\n".join(lines) + "\n", "utf-8")

    profile = read_profile(folder / PROFILE)
    request = replace(
        stages.request, profile=profile, deployment=profile.targets[stages.plan.target]
    )
    plan = replace(stages.plan, path=folder / PROFILE, request=request)
    return Stages(plan, load_source(profile.model))


def _save(path: Path, arrays: Arrays) -> None:
    """As numpy.savez, which cannot take an array named "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
