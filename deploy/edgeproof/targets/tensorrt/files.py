"""The file that TensorRT is given, with what its builder must be told."""

from collections.abc import Collection, Sequence
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.graph.decompose.forms import is_float
from edgeproof.graph.export import Names, save_onnx
from edgeproof.graph.ir import Graph, Node
from edgeproof.graph.ports import Port
from edgeproof.graph.printer import shown
from edgeproof.profile.ports import Input
from edgeproof.targets.tensorrt.settings import TensorRtSettings
from edgeproof_runners.nvidia.model import Hints, Profiles, ShapeRange


def write_model(
    graph: Graph,
    settings: TensorRtSettings,
    folder: Path,
    fp32_nodes: Collection[Node] = (),
    gpu_nodes: Sequence[str] = (),
    profiles: Profiles | None = None,
) -> Path:
    """`fp32_nodes` are those that a builder's FP16 flag must not touch."""
    path = folder / "model.onnx"
    names = Names.of(graph).nodes
    ranges = {
        port.name: bounds
        for port in graph.input_ports
        if (bounds := _shape_range(port, settings.inputs.get(port.name, Input())))
    }
    save_onnx(shown("written", graph), path, settings.tensorrt.opset)
    Hints(
        shapes=ranges,
        # A layer that makes integers cannot be told to compute in floating point.
        fp32_nodes=[
            name for node, name in names.items() if node in fp32_nodes and is_float(node.outputs[0])
        ],
        sources={
            name: (node.origin.name, node.origin.op)
            for node, name in names.items()
            if (node.origin.name, node.origin.op) != (name, node.op)
        },
        gpu_nodes=gpu_nodes,
        profiles=profiles or {},
    ).append_to(path)
    return path


def _shape_range(port: Port, options: Input) -> ShapeRange | None:
    low, high = options.min_shape, options.max_shape
    if not (low and high) or all(isinstance(size, int) for size in port.shape):
        return None
    shapes = [low, options.shape or high, high]
    if any(not least <= usual <= most for least, usual, most in zip(*shapes)):
        raise InputError(
            f'input "{port.name}" needs min_shape <= shape <= max_shape on every axis, but has '
            + ", ".join(str(list(shape)) for shape in shapes)
        )
    if port.channels_last:
        shapes = [(shape[0], *shape[2:], shape[1]) for shape in shapes]
    return shapes
