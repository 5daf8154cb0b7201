"""One rewrite for every decoder: keep some rows of the sequence, and remember the keys and values.

The graph is that of a whole context: `tokens` [1, S] in, `logits` [1, S, vocabulary] out. A step
computes T of its rows, at `input_pos`. Whatever the architecture, only three things change:

    x + table[S]        ->  x + table[input_pos]                rotary tables, biases, windows
    q @ k, weights @ v  ->  the same with a cache, into which k and v are written
    Softmax(scores)     ->  Softmax(scores + mask)

Every other node must treat each row alone, which is checked. Since T < S, the axis that holds the
rows is the one whose size has changed. What needs other inputs but no token is computed once, by
`encode`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.errors import Finding, Refusal, Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import make, standing_for
from edgeproof.graph.decompose import decompose
from edgeproof.graph.families import ELEMENTWISE, RESHAPES
from edgeproof.graph.generation import rowwise
from edgeproof.graph.generation.cache import Caches
from edgeproof.graph.generation.tables import Tables, without_repeats
from edgeproof.graph.ir import Graph, Node, Value, ancestors, constant
from edgeproof.graph.ports import Port
from edgeproof.graph.simplify import tidy
from edgeproof_runners import tokens as names

_ACROSS = (
    "it combines positions of the sequence, which only attention may do over a cache",
    "Convert the model without `generate`, at a fixed length.",
)


class Decoder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = tidy(decompose(graph, rowwise.is_known))
        self.tokens = graph.inputs[names.TOKENS]
        self.context = self.tokens.shape[1]
        self.varying = _made_from([self.tokens], graph.nodes)
        self.encoded: dict[Value, Value] = {}
        """For each result of `encode` that a step reads, the step's input."""
        self.unrepeated: dict[tuple[Value, int], Value | None] = {}

    def step(self, length: int, *, logits: bool) -> Graph:
        step = _Step(self, length)
        outputs = step.run()
        if logits:
            outputs[names.LOGITS] = step.new[self.graph.outputs[names.LOGITS]]
        inputs = step.fed | step.caches.inputs
        read = Graph({}, outputs).uses
        inputs |= {x.name: x for x in self.encoded.values() if x in read}
        return tidy(Graph(inputs, outputs, _ports(inputs), _ports(outputs), self.graph.notes))

    def encode(self) -> Graph | None:
        """For the steps that have been made."""
        outputs = {x.name: y for y, x in self.encoded.items()}
        inputs = {name: x for name, x in self.graph.inputs.items() if x is not self.tokens}
        ports = tuple(port for port in self.graph.input_ports if port.name in inputs)
        return Graph(inputs, outputs, ports, _ports(outputs)) if outputs else None


def _made_from(inputs: Iterable[Value], nodes: Iterable[Node]) -> set[Value]:
    found = set(inputs)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.outputs)
    return found


def _reads_an_input(x: Value) -> bool:
    """Quantized weights are made by nodes too, but from constants alone."""
    read = [x, *(operand for node in ancestors([x]) for operand in node.operands)]
    return any(value.data is None and value.node is None for value in read)


def _ports(values: dict[str, Value]) -> tuple[Port, ...]:
    return tuple(Port(k, x.dtype.name, x.dims, x.dtype.name, x.dims) for k, x in values.items())


@dataclass(frozen=True)
class Rows:
    """Where a tensor has the sequence. A reshape may have merged it with its neighbours."""

    axis: int
    """From the end, as in broadcasting."""
    inner: int
    """How many entries of that axis each position has side by side."""


class _Step:
    def __init__(self, decoder: Decoder, length: int) -> None:
        self._decoder, self._length, self._context = decoder, length, decoder.context
        self.fed = {
            name: Value(np.dtype(dtype), shape, name=name)
            for name, dtype, shape in (
                (names.TOKENS, decoder.tokens.dtype, (1, length)),
                (names.POSITIONS, np.int32, (length,)),
                (names.MASK, np.float32, (1, 1, length, self._context)),
            )
        }
        self._tables = Tables(self.fed[names.POSITIONS], self._context)
        self.caches = Caches(self.fed[names.POSITIONS], self._context)
        self.new = {decoder.tokens: self.fed[names.TOKENS]}
        self._rows = {decoder.tokens: Rows(-1, 1)}
        self._scores: set[Value] = set()
        """Products with cached keys, up to the mask."""
        self._weights: set[Value] = set()
        """What comes of them after it, up to the product with the values."""

    def run(self) -> dict[str, Value]:
        """Returns the caches as they are afterwards."""
        graph, findings = self._decoder.graph, []
        for node in graph.nodes:
            varying = [x for x in node.operands if x in self._decoder.varying]
            if varying and all(x in self.new for x in varying):
                try:
                    with standing_for(node.origin):
                        self._rewrite(node, varying[0])
                except Unsupported as error:
                    findings.append(node.origin.finding(error.reason, error.remedy))
        if findings or (findings := self._faults_of_the_whole()):
            raise Refusal(findings)
        return dict(self.caches.outputs)

    def _faults_of_the_whole(self) -> list[Finding]:
        if not self.caches.outputs:
            reason = "no attention leads to it, so there is nothing to cache"
            return [Finding(names.LOGITS, "output", reason, "Leave out `generate`.")]
        if not self._tables.tell_positions:
            reason = "nothing in the model tells positions apart, so it serves only one"
            remedy = "Export it with the lengths of the tokens and of the past left open."
            return [Finding(names.LOGITS, "output", reason, remedy)]
        return []

    def _rewrite(self, node: Node, leader: Value) -> None:
        inner = self._rows[leader].inner
        results: Sequence[Value]
        if self._is_attention(node):
            results = [self._attend(node)]
        elif node.op == "Where" and (kept := self._unhidden(node)):
            results = [self.new[kept]]
            self._pass_on(node)
        elif node.op in RESHAPES:
            result, inner = self._reshape(leader, node.outputs[0])
            results = [result]
            self._pass_on(node)
        else:
            results = make(node.op, self._inputs(node, leader), node.attrs, len(node.outputs))
            self._pass_on(node)
        for old, new in zip(node.outputs, results):
            changed = [axis for axis in range(-old.rank, 0) if old.dims[axis] != new.dims[axis]]
            if len(changed) != 1:
                raise Unsupported(*_ACROSS)
            self.new[old], self._rows[old] = new, Rows(changed[0], inner)
            new.name = new.name or old.name

    def _unhidden(self, where: Node) -> Value | None:
        """The scores, if all that a Where does is to hide later keys, as the mask will."""
        test, yes, no = where.operands
        scores = yes if yes in self._scores else no
        if scores not in self._scores or test.data is None or scores.dims != where.outputs[0].dims:
            return None
        is_square = test.shape[-2:] == (self._context,) * 2 and self._rows[scores].axis == -2
        return scores if is_square and not np.tril(test.data != (scores is yes)).any() else None

    def _pass_on(self, node: Node) -> None:
        reads_scores = not self._scores.isdisjoint(node.operands)
        if reads_scores and node.op in ELEMENTWISE | RESHAPES:
            self._scores.update(node.outputs)
        elif reads_scores and node.op not in _MASKED:
            raise Unsupported(*_ACROSS)
        elif reads_scores or not self._weights.isdisjoint(node.operands):
            self._weights.update(node.outputs)

    def _inputs(self, node: Node, leader: Value) -> list[Value | None]:
        rows = self._rows[leader]
        for index, x in enumerate(node.inputs):
            if x in self._rows and self._rows[x].axis in rowwise.combined_axes(node, index):
                raise Unsupported(*_ACROSS)
        if node.op == "Expand":
            return [self.new[leader], constant(self._shortened(node.outputs[0], rows.axis))]
        is_scores = not self._scores.isdisjoint(node.operands)
        # As in ALiBi, where a bias for each key is all that tells positions apart.
        self._tables.tell_positions |= is_scores and any(
            x.data is not None and x.shape[-2:] == (1, self._context) and x.data.any()
            for x in node.operands
        )
        inputs: list[Value | None] = []
        for x in node.inputs:
            if x is None or x in self.new:
                masks = x in self._scores and node.op in _MASKED
                inputs.append(x and (self._masked(x) if masks else self.new[x]))
            elif node.op in rowwise.ALIGNED and x.rank >= -rows.axis and x.shape[rows.axis] > 1:
                inputs.append(self._rows_of(x, rows, is_scores))
            else:
                inputs.append(self._fixed(x))
        return inputs

    def _rows_of(self, x: Value, rows: Rows, is_scores: bool) -> Value:
        """The step's part of an operand that no token decides."""
        is_square = is_scores and rows.axis == -2 and x.shape[-2:] == (self._context,) * 2
        if is_square and x.data is not None:
            return self._tables.for_scores(x.data)
        if (same := without_repeats(x, rows.axis, self._decoder.unrepeated)) is not None:
            return ops.expand(self._fixed(same), self._shortened(x, rows.axis))
        return self._tables.rows(self._fixed(x), rows.axis, rows.inner)

    def _fixed(self, x: Value) -> Value:
        """A value that no token decides: a constant, or a result of `encode`."""
        decoder = self._decoder
        if x not in decoder.encoded:
            if not _reads_an_input(x):
                return x
            decoder.encoded[x] = Value(x.dtype, x.dims, name=f"encoded_{len(decoder.encoded)}")
        return decoder.encoded[x]

    def _shortened(self, old: Value, axis: int) -> list[int]:
        shape = list(old.shape)
        shape[axis] = shape[axis] // self._context * self._length
        return shape

    def _reshape(self, x: Value, y: Value) -> tuple[Value, int]:
        rows = self._rows[x]
        stride = rows.inner * math.prod(x.shape[x.rank + rows.axis + 1 :])
        for axis in range(y.rank):
            behind = math.prod(y.shape[axis + 1 :])
            if stride % behind == 0 and y.shape[axis] * behind % (stride * self._context) == 0:
                return ops.reshape(self.new[x], self._shortened(y, axis)), stride // behind
        raise Unsupported(*_ACROSS)

    def _masked(self, scores: Value) -> Value:
        rows, new = self._rows[scores], self.new[scores]
        if rows.axis != -2 or scores.shape[-1] != self._context:
            raise Unsupported("its scores do not have a row for each query and a column for a key")
        mask = ops.cast(self.fed[names.MASK], new.dtype)
        shape = (self._length, rows.inner, self._context)
        if rows.inner > 1:
            mask = ops.reshape(mask, (1, self._length, 1, self._context))
        apart = ops.reshape(new, (-1, *shape) if rows.inner > 1 else (1, -1, *shape[::2]))
        return ops.reshape(apart + mask, new.shape)

    def _is_attention(self, node: Node) -> bool:
        is_pair = node.op == "MatMul" and all(x in self._rows for x in node.operands)
        return is_pair and self._rows[node.operands[1]].axis >= -2

    def _attend(self, node: Node) -> Value:
        a, b = node.operands
        is_keys = self._rows[b].axis == -1
        is_sound = self._rows[a].axis == -2 and b.shape[self._rows[b].axis] == self._context
        if not is_sound or not (is_keys or a in self._weights):
            raise Unsupported(*_ACROSS)
        if is_keys:
            self._scores.add(node.outputs[0])
        product = self.caches.product(self.new[a], b, self.new, is_keys=is_keys)
        return ops.reshape(product, self._shortened(node.outputs[0], -2))


_MASKED = ("Softmax", "Concat")
"""Scores get the mask as they enter these. A Concat adds sinks, which are never hidden."""
