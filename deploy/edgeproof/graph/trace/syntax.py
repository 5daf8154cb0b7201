"""The source's graphs and functions as plain data: read, checked and put in order once."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import numpy_helper

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.graph.protos import NEWEST_OPSET, read_attribute, schema

OLDEST_OPSET = 7
FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""


@dataclass(frozen=True, slots=True)
class Statement:
    """A node of the source, which names its inputs and outputs."""

    key: FunctionKey
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    references: dict[str, str]
    """Attributes that take their values from the enclosing function's."""
    opset: int
    fault: str
    """How it breaks the definition of the standard operator of its name."""

    @property
    def op(self) -> str:
        return self.key[1]

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.attrs.values() if isinstance(value, Block)]

    @property
    def reads(self) -> list[str]:
        return [*self.inputs, *(name for block in self.blocks for name in block.captures)]


@dataclass(frozen=True, eq=False)
class Block:
    """A graph, or the body of a function."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    statements: Sequence[Statement]
    constants: dict[str, Value]
    declared: Mapping[str, onnx.TypeProto]
    captures: frozenset[str]
    """The names that it reads from the graphs around it."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Of a function's attributes."""


@dataclass(frozen=True)
class Parser:
    opset: int
    read: Callable[[Any], Array] = numpy_helper.to_array

    def graph(self, graph: onnx.GraphProto) -> Block:
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        constants = {name: constant(self.read(t)) for name, t in {**tensors, **sparse}.items()}
        # IR 3 lists weights as inputs too.
        inputs = [port.name for port in graph.input if port.name not in constants]
        infos = [*graph.value_info, *graph.output, *graph.input]
        return self._block(
            inputs, [port.name for port in graph.output], graph.node, constants, infos
        )

    def function(self, function: onnx.FunctionProto) -> Block:
        inner = Parser(standard_opset(function) or self.opset, self.read)
        defaults = {a.name: inner._attribute(a) for a in function.attribute_proto}
        ports = function.input, function.output
        return inner._block(*ports, function.node, {}, function.value_info, defaults)

    def _block(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        nodes: Iterable[onnx.NodeProto],
        constants: dict[str, Value],
        infos: Iterable[onnx.ValueInfoProto],
        defaults: Mapping[str, Any] | None = None,
    ) -> Block:
        _require_text(*inputs, *outputs, *constants)
        statements = []
        for statement in map(self._statement, nodes):
            # Made once, a loop body's constant is shared by all its unrolled copies.
            if statement.key == ("", "Constant", "") and statement.attrs and not statement.fault:
                constants[statement.outputs[0]] = literal(statement.attrs)
            else:
                statements.append(statement)
        made = [*inputs, *constants, *(n for s in statements for n in s.outputs if n)]
        _require_unique(made)
        for name, value in constants.items():
            value.name = name
        read = {*outputs, *(name for statement in statements for name in statement.reads)}
        return Block(
            tuple(inputs),
            tuple(outputs),
            _in_order(statements),
            constants,
            {info.name: info.type for info in infos},
            frozenset(read.difference(made, [""])),
            defaults or {},
        )

    def _statement(self, node: onnx.NodeProto) -> Statement:
        key = key_of(node.domain, node.op_type, node.overload)
        _require_text(*key, node.name, *node.input, *node.output, *(a.name for a in node.attribute))
        return Statement(
            key,
            node.name or next(filter(None, node.output), ""),
            tuple(node.input),
            tuple(node.output),
            {a.name: self._attribute(a) for a in node.attribute if not a.ref_attr_name},
            {a.name: a.ref_attr_name for a in node.attribute if a.ref_attr_name},
            self.opset,
            "" if key[0] else _fault(node, self.opset),
        )

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = read_attribute(attribute)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value)
        return (
            self.read(value)
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto)
            else value
        )


def key_of(domain: str, name: str, overload: str) -> FunctionKey:
    return "" if domain == "ai.onnx" else domain, name, overload


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    opset = next((e.version for e in owner.opset_import if e.domain in ("", "ai.onnx")), None)
    if opset is not None and not 1 <= opset <= NEWEST_OPSET:
        raise InputError(
            f"it uses opset {opset}, and edgeproof reads {OLDEST_OPSET} to {NEWEST_OPSET}. "
            "Export it with one of those."
        )
    return opset


def literal(attrs: Mapping[str, Any]) -> Value:
    """The result of a Constant."""
    key, value = next(iter(attrs.items()))
    kinds = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    return constant(value, kinds.get(key.removesuffix("s")))


@dataclass(frozen=True)
class _Signature:
    inputs: range
    outputs: range
    required_inputs: dict[int, str]
    kinds: dict[str, int]
    required_attrs: frozenset[str]
    is_obsolete: bool


@cache
def _signature(op: str, opset: int) -> _Signature | None:
    found, baseline = schema(op, opset), schema(op, max(opset, OLDEST_OPSET))
    if found is None or baseline is None:
        return None
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return _Signature(
        range(found.min_input, found.max_input + 1),
        range(found.min_output, found.max_output + 1),
        {index: port.name for index, port in enumerate(found.inputs) if port.option != optional},
        {name: int(cast(Any, attribute.type)) for name, attribute in found.attributes.items()},
        frozenset(name for name, attribute in found.attributes.items() if attribute.required),
        found.since_version != baseline.since_version,
    )


def _fault(node: onnx.NodeProto, opset: int) -> str:
    signature = _signature(node.op_type, opset)
    if signature is None:
        return ""
    if signature.is_obsolete:
        return f"its form in opset {opset} is obsolete; edgeproof reads {OLDEST_OPSET} and later"
    if len(node.input) not in signature.inputs or len(node.output) not in signature.outputs:
        return f"it cannot have {len(node.input)} inputs and {len(node.output)} outputs"
    for index, name in enumerate(node.input):
        if not name and index in signature.required_inputs:
            return f'its input "{signature.required_inputs[index]}" is missing'
    for attribute in node.attribute:
        if signature.kinds.get(attribute.name) != attribute.type and not attribute.ref_attr_name:
            kind = onnx.AttributeProto.AttributeType.Name(attribute.type)
            return f'opset {opset} gives it no attribute "{attribute.name}" of type {kind}'
    if missing := signature.required_attrs.difference(a.name for a in node.attribute):
        return f'its attribute "{min(missing)}" is missing'
    if node.op_type == "Constant" and len(node.attribute) != 1:
        return "a Constant needs exactly one value"
    return ""


def _require_text(*names: str | bytes) -> None:
    for name in names:
        if isinstance(name, bytes):  # The protocol buffer library's way to say so.
            raise InputError(f"the name {name!r} is not UTF-8. Copy or export the model again.")


def _require_unique(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InputError(f'two tensors are both named "{name}". Export the model again.')
        seen.add(name)


def _in_order(statements: Sequence[Statement]) -> Sequence[Statement]:
    """ONNX demands sorted nodes, but graph editors break that and ONNX Runtime forgives it."""
    makers = {name: i for i, s in enumerate(statements) for name in s.outputs if name}
    needs = {i: {makers[n] for n in s.reads if n in makers} for i, s in enumerate(statements)}
    if all(earlier < i for i, needed in needs.items() for earlier in needed):
        return statements
    try:
        return [statements[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        names = [statements[i].name for i in error.args[1]]
        path = " -> ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
        raise InputError(f"the graph has a cycle: {path}. Export the model again.") from None
