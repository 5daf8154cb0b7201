"""A model from a few lines of ONNX's text syntax."""

import re
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from edgeproof.graph.ir import Array


def text_model(
    body: str,
    feeds: Mapping[str, Array],
    constants: Mapping[str, Array],
    outputs: Sequence[str] | None = None,
    opset: int = 21,
) -> onnx.ModelProto:
    """Its outputs have no types. They are y, y1, y2 and so on, unless they are named."""
    graph = onnx.parser.parse_graph(f"tiny () => () {{ {body} }}")
    for name, value in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    made = [name for node in graph.node for name in node.output]
    for name in outputs or [name for name in made if re.fullmatch(r"y\d*", name)]:
        graph.output.add(name=name)
    opsets = [helper.make_opsetid("", opset)]
    ir_version = max(helper.find_min_ir_version_for(opsets), 4)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
