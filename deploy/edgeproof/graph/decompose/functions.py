"""Operators that are best said by the function bodies in ONNX's own definitions."""

from typing import Any

import onnx

from edgeproof.errors import Unsupported
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value
from edgeproof.graph.protos import node_proto, read_attribute, schema, type_proto
from edgeproof.graph.trace.scope import inline

_NAMES = (
    *("BlackmanWindow", "HammingWindow", "HannWindow"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
    *("CausalConvWithState", "GeGLU", "GroupedMatMul", "LinearAttention", "SwiGLU"),
    *("Pack", "Unpack"),
)


@decomposes(*_NAMES)
def function_body(site: Site, *inputs: Value | None, **attrs: Any) -> list[Value]:
    definition = schema(site.node.op)
    assert definition
    defaults = {
        name: read_attribute(attribute.default_value)
        for name, attribute in definition.attributes.items()
        if attribute.default_value.name
    }
    body = _body(site, definition)
    del body.output[site.count :]
    return inline(body, inputs, defaults | attrs, site.node.origin)


def _body(site: Site, definition: Any) -> onnx.FunctionProto:
    if definition.has_function:
        return definition.function_body
    node = site.node
    reads = [f"x{i}" if value else "" for i, value in enumerate(node.inputs)]
    call = node_proto(node.op, reads, [f"y{i}" for i in range(site.count)], node.attrs)
    types = [type_proto(value) if value else onnx.TypeProto() for value in node.inputs]
    body = definition.get_context_dependent_function_with_opset_version(
        max(definition.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [declared.SerializeToString() for declared in types],
    )
    if not body:
        raise Unsupported(f"ONNX does not spell out this form of {node.op}")
    return onnx.FunctionProto.FromString(body)
