"""Converts a tiny model for the DLA, and holds the written file against its source."""

from dataclasses import dataclass

import numpy as np
import onnx

from edgeproof.contract import Artifact, Request
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment, Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from edgeproof.targets.tensorrt.dla import target as dla
from tests.support.models import assert_same, run_ort

ORIN = Device(targets=("dla",))


@dataclass
class Converted:
    artifact: Artifact
    model: onnx.ModelProto

    def run(self, feeds):
        encoded = {port.name: port.encode(feeds[port.name]) for port in self.artifact.inputs}
        results = run_ort(self.model, encoded)
        return {port.name: port.decode(results[port.name]) for port in self.artifact.outputs}

    def nodes(self, *operators):
        return [node for node in self.model.graph.node if node.op_type in operators]

    @property
    def operators(self):
        return [node.op_type for node in self.model.graph.node]

    @property
    def on_gpu(self):
        return [node.operator for node in self.artifact.placement.nodes if not node.accelerated]

    @property
    def shapes(self):
        """Of every activation, as ONNX infers them from the file alone."""
        bare = onnx.ModelProto()
        bare.CopyFrom(self.model)
        bare.graph.ClearField("value_info")
        graph = onnx.shape_inference.infer_shapes(bare, strict_mode=True).graph
        return {
            info.name: [
                size.dim_value or size.dim_param for size in info.type.tensor_type.shape.dim
            ]
            for info in (*graph.input, *graph.value_info, *graph.output)
        }

    @property
    def ranks(self):
        return set(map(len, self.shapes.values()))

    def constant(self, name):
        (tensor,) = (tensor for tensor in self.model.graph.initializer if tensor.name == name)
        return onnx.numpy_helper.to_array(tensor)


def convert(model, feeds, folder, *, device=ORIN, samples=None, **deployment):
    """With no feeds, the model's symbolic sizes stay."""
    path = folder / "source.onnx"
    onnx.save(model, path)
    request = Request(Profile(model=path), Deployment(**deployment), device, samples)
    shapes = {name: np.shape(value) for name, value in feeds.items()}
    dynamic = dla.keeps_dynamic(request, has_samples=bool(feeds))
    graph = prepare(load_source(path), request.profile, shapes, dynamic=dynamic)
    artifact = dla.convert(graph, request, folder)
    return Converted(artifact, onnx.load(artifact.path))


def checked(model, feeds, folder, **options):
    converted = convert(model, feeds, folder, **options)
    assert_same(converted.run(feeds), run_ort(model, feeds))
    return converted
