"""Edited copies of a model, for what trtexec cannot do with the model itself."""

import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof_runners.base import Arrays
from edgeproof_runners.nvidia.model import Model
from edgeproof_runners.nvidia.recipe import CALIBRATION

_VALUES, _SHAPE = "{}~values", "{}~shape"


def short_names(nodes: Collection[str]) -> dict[str, str]:
    return {name: f"~{index}~" for index, name in enumerate(nodes)}


def renamed(model: Model, names: Mapping[str, str], path: Path) -> Path:
    proto = _read(model)
    for node in proto.graph.node:
        node.name = names.get(node.name, node.name)
    path.write_bytes(proto.SerializeToString())
    return path


def with_real_names(text: str, names: Mapping[str, str], *, is_json: bool = False) -> str:
    """What TensorRT said of the renamed copy, as it would have said it of the model."""
    real = {short: json.dumps(name)[1:-1] if is_json else name for name, short in names.items()}
    return re.sub(r"~\d+~", lambda found: real.get(found[0], found[0]), text)


def padded(model: Model, outputs: Collection[str], size: int, folder: Path) -> Path:
    """Each of these outputs becomes two of fixed size: `size` of its values, and its shape.

    A Gather's result has the shape of its indices, which TensorRT knows before the run.
    """
    from onnx import TensorProto, helper, numpy_helper

    proto = _read(model)
    graph = proto.graph

    def constant(name: str, array: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(operator: str, result: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(operator, inputs, [result], result, **attributes))
        return result

    positions, flat = constant("~positions", np.arange(size)), constant("~flat", np.array([-1]))
    for port, tensor in zip(list(graph.output), model.outputs):
        if (y := tensor.name) not in outputs:
            continue
        zero = constant(f"{y}~zero", np.zeros(1, tensor.dtype))
        row = node("Concat", f"{y}~row", node("Reshape", f"{y}~flat", y, flat), zero, axis=0)
        indices = node("Min", f"{y}~indices", positions, node("Size", f"{y}~size", y))
        values = node("Gather", _VALUES.format(y), row, indices)
        shape = node("Shape", _SHAPE.format(y), y)
        port.CopyFrom(
            helper.make_tensor_value_info(values, port.type.tensor_type.elem_type, [size])
        )
        graph.output.append(
            helper.make_tensor_value_info(shape, TensorProto.INT64, [len(tensor.dims)])
        )
    for file in (*model.files[1:], *model.files[0].parent.glob(CALIBRATION)):
        (folder / file.name).symlink_to(file.absolute())
    path = folder / model.files[0].name
    path.write_bytes(proto.SerializeToString())
    return path


def largest(results: Arrays, outputs: Collection[str]) -> int:
    """The `size` that the padded copy needs for these results of its own."""
    return max(math.prod(results[_SHAPE.format(y)].tolist()) for y in outputs)


def unpadded(results: Arrays, outputs: Collection[str]) -> Arrays:
    found = dict(results)
    for y in outputs:
        shape, values = found.pop(_SHAPE.format(y)).tolist(), found.pop(_VALUES.format(y))
        found[y] = values[: math.prod(shape)].reshape(shape)
    return found


def _read(model: Model) -> Any:
    import onnx

    return onnx.load_model_from_string(model.files[0].read_bytes())
