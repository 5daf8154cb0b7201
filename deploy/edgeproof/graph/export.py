"""Writing a graph as ONNX, in the opset that its reader takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.errors import Finding, Refusal, Unsupported
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.families import ATTRIBUTES_TURNED_INPUTS, REDUCTIONS
from edgeproof.graph.ir import Array, Graph, Node, Value, constant
from edgeproof.graph.protos import element_type, node_proto, read_attribute, schema, type_proto
from edgeproof.graph.weights import Written, write_array, write_model

_MAX_INLINE_BYTES = (2 << 30) - (64 << 20)  # A protocol buffer ends at 2 GiB.
_MIN_WEIGHT_BYTES = 1 << 14
_PAGE = 4096


@dataclass
class Names:
    """Unique names for a graph's values and nodes. The source's are kept where they can be."""

    values: dict[Value, str] = field(default_factory=dict)
    nodes: dict[Node, str] = field(default_factory=dict)
    _taken: dict[tuple[str, str], int] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph) -> Names:
        """The names that `to_onnx` gives to the main graph."""
        names = cls()
        for name, value in [*graph.inputs.items(), *graph.outputs.items()]:
            names._taken["value", name] = 0
            names.values.setdefault(value, name)
        for node in graph.nodes:
            names.add(node)
        return names

    def add(self, node: Node) -> None:
        self.nodes[node] = self.fresh(node.origin.name or node.op, "node")
        for value in [*node.operands, *node.outputs]:
            if value not in self.values:
                self.values[value] = self.fresh(value.name or f"{self.nodes[node]}_out")

    def fresh(self, stem: str, kind: str = "value") -> str:
        name = stem
        while (kind, name) in self._taken:
            self._taken[kind, stem] += 1
            name = f"{stem}_{self._taken[kind, stem]}"
        self._taken[kind, name] = 0
        return name


def to_onnx(graph: Graph, opset: int) -> onnx.ModelProto:
    """Raises Refusal for nodes that `opset` (13 at least) cannot express."""
    model, weights = _Writer(opset, Names.of(graph)).model(graph)
    for name, data in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(data, name))
    return model


def save_onnx(graph: Graph, path: Path, opset: int) -> None:
    """Write the model, and its weights to PATH.data if one file cannot hold them."""
    model, weights = _Writer(opset, Names.of(graph)).model(graph)
    if sum(data.nbytes for data in weights.values()) > _MAX_INLINE_BYTES:
        with path.with_name(f"{path.name}.data").open("wb") as file:
            model.graph.initializer.extend(external_tensor(*item, file) for item in weights.items())
        weights = {}
    with path.open("wb") as file:
        write_model(file, model, [(_header(*item), item[1]) for item in weights.items()])


def _header(name: str, data: Array) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=element_type(data.dtype), dims=data.shape)


def external_tensor(name: str, data: Array, file: BinaryIO) -> onnx.TensorProto:
    """Append the data to a file beside the model."""
    file.write(bytes(-file.tell() % _PAGE))
    tensor = _header(name, data)
    tensor.data_location = tensor.EXTERNAL
    place = {"location": Path(file.name).name, "offset": file.tell(), "length": data.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    write_array(file, data)
    return tensor


@dataclass
class _Writer:
    opset: int
    names: Names
    constants: dict[Value, None] = field(default_factory=dict)
    written: Written[Value] = field(default_factory=Written)
    domains: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)

    def model(self, graph: Graph) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The model without its large constants, and those by name."""
        standard = helper.make_opsetid("", self.opset)
        model = onnx.ModelProto(producer_name="edgeproof", opset_import=[standard])
        model.ir_version = helper.find_min_ir_version_for([standard])
        self._fill(model.graph, graph, list(graph.inputs.values()), list(graph.outputs))
        if self.findings:
            raise Refusal(self.findings)
        weights, nodes = {}, model.graph.node
        tables = {node.input[0] for node in nodes if node.op_type == "Gather"}
        tables -= {name for node in nodes if node.op_type != "Gather" for name in node.input}
        for value in self.constants:
            name, data = self.names.values[value], value.known()
            # A product keeps the weights, which int8 rounds. A runtime folds the Transpose.
            tied = self.written.first(data.T, data.T.shape, value) if name in tables else value
            if tied is not value and self.names.values[tied] not in tables:
                label = self.names.fresh(name, "node")
                turn = node_proto("Transpose", [self._name(tied)], [name], {}, label)
                model.graph.node.insert(0, turn)
            elif data.nbytes >= _MIN_WEIGHT_BYTES and data.dtype.kind in "biuf":
                weights[name] = data
            else:
                model.graph.initializer.append(numpy_helper.from_array(data, name))
        model.opset_import.extend(helper.make_opsetid(d, 1) for d in sorted(self.domains - {""}))
        return model, weights

    def _fill(
        self, proto: onnx.GraphProto, graph: Graph, inputs: Sequence[Value], outputs: Sequence[str]
    ) -> None:
        proto.name = self.names.fresh("graph", "graph")
        proto.input.extend(self._info(self._name(value), value) for value in inputs)
        returned = set(outputs)
        for node in graph.nodes:
            try:
                proto.node.append(self._node(node))
            except Unsupported as error:
                self.findings.append(node.origin.finding(error.reason, error.remedy))
            inner = [(self._name(value), value) for value in node.outputs]
            proto.value_info.extend(self._info(*item) for item in inner if item[0] not in returned)
        for name, value in zip(outputs, graph.outputs.values()):
            if self._name(value) != name:
                copy = self.names.fresh(name, "node")
                proto.node.append(node_proto("Identity", [self._name(value)], [name], {}, copy))
            proto.output.append(self._info(name, value))

    def _info(self, name: str, value: Value) -> onnx.ValueInfoProto:
        return helper.make_value_info(name, type_proto(value))

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.data is not None:
            value = self.written.first(value.data, value.dims, value)
            self.constants[value] = None
        if value not in self.names.values:
            self.names.values[value] = self.names.fresh(value.name or "value")
        return self.names.values[value]

    def _node(self, node: Node) -> onnx.NodeProto:
        if node not in self.names.nodes:
            self.names.add(node)
        inputs, attrs = (
            _in_opset(node, self.opset) if schema(node.op) else (node.inputs, node.attrs)
        )
        attrs = dict(attrs)
        # A body's last inputs are what it captures, and the node's last inputs supply them.
        captured = attrs.pop("captured", 0)
        own = len(inputs) - captured
        attrs |= {key: self._body(body, inputs[own:]) for key, body in node.bodies.items()}
        self.domains.add(node.op.rpartition("::")[0])
        reads, writes = [*map(self._name, inputs[:own])], [*map(self._name, node.outputs)]
        return node_proto(node.op, reads, writes, attrs, self.names.nodes[node])

    def _body(self, body: Graph, captured: Sequence[Value | None]) -> onnx.GraphProto:
        parameters = list(body.inputs.values())
        own = len(parameters) - len(captured)
        self.names.values.update(zip(parameters[own:], map(self._name, captured)))
        proto = onnx.GraphProto()
        self._fill(
            proto, body, parameters[:own], [self.names.fresh("result") for _ in body.outputs]
        )
        return proto


def _in_opset(node: Node, opset: int) -> tuple[Sequence[Value | None], dict[str, Any]]:
    """A standard node's inputs and attributes as an earlier opset spells them."""
    inputs, attrs = list(node.inputs), dict(node.attrs)
    old, newest = schema(node.op, opset), schema(node.op)
    if old is None or newest is None:
        raise Unsupported(f"opset {opset}, which the device takes, has no {node.op}")
    changed, positions = ATTRIBUTES_TURNED_INPUTS.get(node.op, (0, {}))
    if opset < changed and node.op in REDUCTIONS:
        if not (axes := reduced_axes(node)) and node.operands[0].rank:
            raise Unsupported(f"opset {opset} has no reduction over no axes")
        attrs = {"keepdims": attrs.get("keepdims", 1)} | ({"axes": axes} if axes else {})
        inputs = inputs[:1]
    elif opset < changed and node.op == "DFT":
        axis = inputs[positions["axis"] :]
        attrs["axis"], inputs = axis[0].ints()[0] if axis and axis[0] else -2, inputs[:2]
    elif opset < 18 and node.op == "Split" and attrs.pop("num_outputs", None):
        sizes = [value.dims[attrs.get("axis", 0)] for value in node.outputs]
        inputs += [constant(sizes, np.int64)] if all(isinstance(n, int) for n in sizes) else []
    elif opset < 18 and node.op == "Pad" and len(inputs) > 3:
        pads = np.zeros((2, node.operands[0].rank), np.int64)
        pads[:, node.operands[-1].ints()] = node.operands[1].known().reshape(2, -1)
        inputs = [inputs[0], constant(pads.ravel()), inputs[2]]
    elif opset < 20 and node.op == "GridSample" and attrs.get("mode") in ("linear", "cubic"):
        attrs["mode"] = f"bi{attrs['mode']}"
    for key in attrs.keys() - old.attributes.keys() - {"captured"}:
        default = newest.attributes[key].default_value
        value = attrs.pop(key)
        if not (value == read_attribute(default) if default.name else set(value) == {1}):
            raise Unsupported(f"opset {opset}, which the device takes, has no {key}={value}")
    return inputs, attrs
