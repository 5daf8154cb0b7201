"""One walk over the source that makes it static.

Each node is evaluated as far as its inputs are known: constants fold, shapes follow, functions are
inlined, and control flow that is known is taken. What remains is a graph of plain tensors.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from edgeproof.errors import Finding, Unsupported
from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Origin, Value
from edgeproof.graph.limits import MAX_NESTING, Budget, too_deep
from edgeproof.graph.ports import Dim
from edgeproof.graph.protos import NEWEST_OPSET, numpy_type, read_dims, schema
from edgeproof.graph.trace.containers import Item, tensor
from edgeproof.graph.trace.control import Body, Site, Skipped, controls
from edgeproof.graph.trace.opsets import restate
from edgeproof.graph.trace.sequences import holds_map, map_refusal
from edgeproof.graph.trace.syntax import Block, FunctionKey, Parser, Statement, literal

# Operators of other domains that mean the same as a standard one.
_ALIASES = {("com.microsoft", name, "") for name in ("QuantizeLinear", "DequantizeLinear")}
_EARLY = {("", "LayerNormalization", "")}  # ONNX Runtime had it before the standard did.
_ON_MAPS = {("ai.onnx.ml", name, "") for name in ("ZipMap", "CastMap", "DictVectorizer")}


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body can see."""

    values: MutableMapping[str, Item | None] = field(default_factory=dict)
    """By name. A refused result is None."""
    functions: Mapping[FunctionKey, Block] = field(default_factory=dict)
    sizes: Mapping[Dim, Dim] = field(default_factory=dict)
    """What the names in the inputs' declared shapes have come to."""
    budget: Budget = field(default_factory=Budget)
    expansions: Mapping[FunctionKey, Callable[..., Sequence[Value]]] = field(default_factory=dict)
    """How to say the operators of other domains in standard ones."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes that a function was called with."""
    absent: frozenset[str] = frozenset()
    """The inputs that a function was called without."""
    caller: Origin | None = None
    depth: int = 0

    def run(self, block: Block) -> list[Item | None]:
        """Trace a block whose inputs are in `values`, and return its outputs."""
        if self.depth > MAX_NESTING:
            raise too_deep()
        self.values.update(block.constants)
        for statement in block.statements:
            self.budget.spend_node()
            origin = self.caller or Origin(statement.name, statement.op)
            results: Sequence[Item | None] = ()
            try:
                with standing_for(origin):
                    results = self._evaluate(statement, block, origin)
                if any(statement.outputs[len(results) :]):
                    raise Unsupported(f"it has only {len(results)} results")
            except Unsupported as error:
                self.findings.append(origin.finding(error.reason, error.remedy))
            except Skipped:
                pass
            for index, name in enumerate(statement.outputs):
                result = self.values[name] = results[index] if index < len(results) else None
                if isinstance(result, Value) and not self.depth:
                    result.name = result.name or name
        for name in block.outputs:
            if name not in self.values:
                self.findings.append(Finding(name, "output", "nothing in the model makes it"))
        return [self.values.get(name) for name in block.outputs]

    def call(
        self,
        function: Block,
        inputs: Sequence[Item | None],
        attrs: Mapping[str, Any],
        origin: Origin,
    ) -> list[Item | None]:
        """Inline a function."""
        given: dict[str, Item | None] = {n: x for n, x in zip(function.inputs, inputs) if x}
        return replace(
            self,
            values=given,
            arguments={**function.defaults, **attrs},
            absent=frozenset(function.inputs).difference(given),
            caller=origin,
            depth=self.depth + 1,
        ).run(function)

    def _enter(self, block: Block, arguments: Sequence[Item]) -> Sequence[Item]:
        own: dict[str, Item | None] = dict(zip(block.inputs, arguments))
        results = replace(self, values=ChainMap(own, self.values), depth=self.depth + 1).run(block)
        if None in results:
            raise Skipped
        return list(filter(None, results))

    def _evaluate(
        self, statement: Statement, block: Block, origin: Origin
    ) -> Sequence[Item | None]:
        (domain, name, _), opset = statement.key, statement.opset
        attrs = self._attributes(statement)
        if function := self.functions.get(statement.key):
            return self.call(function, self._inputs(statement), attrs, origin)
        if statement.key in _ALIASES or (statement.key in _EARLY and not schema(name, opset)):
            return self._compute(statement, NEWEST_OPSET, attrs)
        if domain or not schema(name, opset):
            if expand := self.expansions.get(statement.key):
                return expand(name, self._tensors(statement), attrs, _count(statement))
            return self._unknown(statement, block, attrs)
        if statement.fault:
            raise Unsupported(statement.fault, "Export the model again.")
        if name == "Constant" and attrs:
            return [literal(attrs)]
        if name == "Identity":
            return self._inputs(statement)
        if name not in controls:
            return self._compute(statement, opset, attrs)
        site = Site(origin, opset, len(statement.outputs), self.budget, self.notes)
        results = controls[name](site, *self._inputs(statement), **attrs)
        return results if isinstance(results, Sequence) else [results]

    def _compute(self, statement: Statement, opset: int, attrs: dict[str, Any]) -> Sequence[Value]:
        inputs = self._tensors(statement)
        results = restate(statement.op, opset, inputs, attrs, _count(statement))
        for result in results:
            if result.data is not None:
                operands = (x.data for x in inputs if x and x.data is not None)
                self.budget.spend_constant(result.data, operands)
        return results

    def _inputs(self, statement: Statement) -> list[Item | None]:
        inputs = []
        for name in statement.inputs:
            item = self.values.get(name) if name else None
            if item is None and name and name not in self.absent:
                if name in self.values:
                    raise Skipped
                raise Unsupported(
                    f'nothing in the model makes its input "{name}"', "Export the model again."
                )
            inputs.append(item)
        return inputs

    def _tensors(self, statement: Statement) -> list[Value | None]:
        return [tensor(item) if item else None for item in self._inputs(statement)]

    def _attributes(self, statement: Statement) -> dict[str, Any]:
        references = statement.references.items()
        attrs = statement.attrs | {
            k: self.arguments[n] for k, n in references if n in self.arguments
        }
        return {k: Body(v, self._enter) if isinstance(v, Block) else v for k, v in attrs.items()}

    def _unknown(
        self, statement: Statement, block: Block, attrs: dict[str, Any]
    ) -> Sequence[Value]:
        """Keep an operator that only a plugin knows, if the file says what it returns."""
        domain = statement.key[0]
        types = [block.declared.get(name, onnx.TypeProto()) for name in statement.outputs]
        if statement.key in _ON_MAPS or any(map(holds_map, types)):
            raise map_refusal()
        shapes = [read_dims(declared.tensor_type) for declared in types]
        if None in shapes or not shapes or statement.blocks:
            where = f'domain "{domain}"' if domain else f"opset {statement.opset}"
            raise Unsupported(
                f"edgeproof does not know this operator of {where}",
                "Export it as standard ONNX operators.",
            )
        like = [
            Value(
                numpy_type(declared.tensor_type.elem_type),
                tuple(n if isinstance(n, int) else self.sizes.get(n) for n in dims or ()),
            )
            for declared, dims in zip(types, shapes)
        ]
        return typed_node(
            f"{domain}::{statement.op}", self._tensors(statement), attrs, like
        ).outputs


def _count(statement: Statement) -> int:
    """Unnamed results at the end are not wanted, though a Split still counts them as parts."""
    count = len(statement.outputs)
    while count > 1 and not statement.outputs[count - 1] and statement.op != "Split":
        count -= 1
    return count


def inline(
    function: onnx.FunctionProto,
    inputs: Sequence[Value | None],
    attrs: Mapping[str, Any],
    origin: Origin,
) -> list[Value]:
    """The results of a function that defines an ONNX operator."""
    scope = Scope()
    results = scope.call(Parser(NEWEST_OPSET).function(function), inputs, attrs, origin)
    if None in results:
        raise Unsupported(scope.findings[0].reason, scope.findings[0].remedy)
    return list(map(tensor, results))
