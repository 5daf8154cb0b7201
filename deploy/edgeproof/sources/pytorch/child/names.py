"""Giving an exported graph the names of the user's own model."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from edgeproof.errors import InputError
from edgeproof.sources.pytorch.child.program import Program

_SYMBOL = re.compile(r"\bs\d+\b")


def name_ports(graph: ir.Graph, program: Program, outputs: Sequence[str]) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (len(program.inputs), len(outputs)):
        raise InputError(
            f"it takes {len(program.inputs)} tensors and returns {len(outputs)}, but its export "
            f"takes {len(graph.inputs)} and returns {len(graph.outputs)}\n"
            "  Let it take and return only tensors, alone or in tuples, lists and dicts."
        )
    ports = {*program.inputs, *outputs}
    for weight in [weight for name, weight in graph.initializers.items() if name in ports]:
        weight.name = f"{weight.name}:weight"
    for value, name in zip(graph.inputs, program.inputs):
        value.name = name
    for index, name in enumerate(outputs):
        value = graph.outputs[index]
        if value.producer() is None or value in graph.outputs[:index]:
            graph.append(copy := ir.node("Identity", [value]))
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.outputs[index] = value = copy.outputs[0]
        value.name = name
    _name_dimensions(graph, program)


def _name_dimensions(graph: ir.Graph, program: Program) -> None:
    """The exporter's s77 becomes the name that was asked for, or else x_0 for axis 0 of x."""
    names: dict[str, str] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            if _SYMBOL.fullmatch(str(size)):
                asked = program.axes.get(value.name, {}).get(axis)
                names.setdefault(str(size), asked or f"{value.name}_{axis}")

    def renamed(size: object) -> object:
        if isinstance(size, int):
            return size
        return _SYMBOL.sub(lambda symbol: names.get(symbol[0], symbol[0]), str(size))

    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(list(map(renamed, value.shape)))
    for value in _inner_values(graph):
        value.shape = None


def _inner_values(graph: ir.Graph) -> Iterator[ir.Value]:
    return (value for node in graph for value in node.outputs if not value.is_graph_output())


def name_nodes(model: ir.Model) -> None:
    """Each node and its result become MODULE/OPERATOR, such as layer1.0.conv1/Conv."""
    graph = model.graph
    modules: dict[ir.Node, str] = {}
    for node in reversed(graph):
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        # The last scope is the operator's own. A node with none helps the one that reads it.
        readers = (modules[reader] for reader in node.successors() if reader in modules)
        modules[node] = scopes[-2] if len(scopes) > 1 else next(readers, "")
    ports = [value.name for value in (*graph.inputs, *graph.outputs)]
    counts = Counter([*ports, *graph.initializers])
    for node in graph:
        name = f"{modules[node]}/{node.op_type}".removeprefix("/")
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
        for index, value in enumerate(node.outputs):
            if value.name and not value.is_graph_output():
                value.name = f"{node.name}:{index}" if index else node.name
