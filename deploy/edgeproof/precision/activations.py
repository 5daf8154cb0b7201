"""Run a graph on the host and see every tensor in it, a stretch of nodes at a time."""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from edgeproof.errors import InputError
from edgeproof.graph.build import typed_node
from edgeproof.graph.export import to_onnx
from edgeproof.graph.families import RANDOM
from edgeproof.graph.ir import Array, Graph, Node, Value, ancestors
from edgeproof.graph.ports import Shape
from edgeproof.graph.session import newest_opset, open_session
from edgeproof_runners.base import Arrays

_STRETCH_BYTES = 64 << 20  # Bounds both the tensors that are held and one model's weights.
_FED_BYTES = 1 << 16
_OPSET = 23
_NO_KERNEL_PAST_21 = RANDOM | {"GlobalLpPool", "MaxRoiPool", "RoiAlign"}  # In ONNX Runtime.


def activations(graph: Graph, samples: Iterable[Arrays]) -> Iterator[tuple[Value, Array]]:
    """Each input and each node's results, in order, for one sample after another."""
    probe = Probe(graph, [*graph.inputs.values(), *(y for n in graph.nodes for y in n.outputs)])
    for sample in samples:
        yield from probe.run(sample)


class Probe:
    """Computes some of a graph's values, and runs only the nodes that they need.

    With `start`, the nodes before that one do not run, and `run` is given their results.
    """

    def __init__(self, graph: Graph, wanted: Iterable[Value], start: Node | None = None) -> None:
        self._inputs, self._wanted = graph.inputs, set(wanted)
        needed = set(self._wanted)
        self._stretches: list[_Stretch] = []
        for nodes in reversed(list(_split(ancestors(self._wanted, start.serial if start else 0)))):
            self._stretches.insert(0, _Stretch(nodes, needed))
            needed.update(self._stretches[0].reads)

    def run(
        self, sample: Arrays, earlier: Mapping[Value, Array] | None = None
    ) -> Iterator[tuple[Value, Array]]:
        live = {v: fitted(sample[name], v.dims, v.dtype) for name, v in self._inputs.items()}
        live |= earlier or {}
        yield from (item for item in live.items() if item[0] in self._wanted)
        readers = Counter(value for stretch in self._stretches for value in stretch.reads)
        for stretch in self._stretches:
            made = stretch.run(live)
            yield from (item for item in made.items() if item[0] in self._wanted)
            readers.subtract(stretch.reads)
            live = {value: array for value, array in (live | made).items() if readers[value]}
            del made  # Or two stretches' results would be held at once.


class Recording:
    """Some values for the first samples, noted during one analysis so as to spare another a run."""

    def __init__(self, values: Iterable[Value] = (), count: int = 0) -> None:
        self._count = count
        self.arrays: dict[Value, list[Array]] = {value: [] for value in values}

    def note(self, value: Value, array: Array) -> None:
        if value in self.arrays and len(self.arrays[value]) < self._count:
            self.arrays[value].append(array)

    def replay(
        self, graph: Graph, values: Collection[Value], samples: Iterable[Arrays]
    ) -> Iterator[tuple[Arrays, dict[Value, Array]]]:
        """Each sample with its values. The graph runs for those that were not noted."""
        probe = cache(lambda: Probe(graph, values))
        for index, sample in enumerate(samples):
            if all(index < len(self.arrays.get(value, ())) for value in values):
                yield sample, {value: self.arrays[value][index] for value in values}
            else:
                yield sample, dict(probe().run(sample))


def _split(nodes: Iterable[Node]) -> Iterator[list[Node]]:
    stretch: list[Node] = []
    size = 0
    for node in nodes:
        stretch.append(node)
        held = [*node.outputs, *(value for value in node.operands if value.data is not None)]
        size += sum(math.prod(v.shape) * v.dtype.itemsize for v in held if v.is_static)
        if size > _STRETCH_BYTES:
            yield stretch
            stretch, size = [], 0
    if stretch:
        yield stretch


class _Stretch:
    def __init__(self, nodes: Sequence[Node], needed: Container[Value]) -> None:
        made = [value for node in nodes for value in node.outputs]
        self.makes = [value for value in made if value in needed]
        read = dict.fromkeys(v for node in nodes for v in node.operands if v.data is None)
        self.reads = list(read.keys() - set(made))
        # Fed as inputs, weights are read where they lie. A model would copy them three times.
        self._weights = dict.fromkeys(v for node in nodes for v in node.operands if _is_weight(v))
        self._fed = [*self.reads, *self._weights]
        copies = {value: Value(value.dtype, value.dims) for value in self._fed}
        for node in nodes:
            inputs = [value and copies.get(value, value) for value in node.inputs]
            copy = typed_node(node.op, inputs, node.attrs, node.outputs)
            copy.origin = node.origin
            copies.update(zip(node.outputs, copy.outputs))
        graph = Graph(
            {f"x{i}": copies[value] for i, value in enumerate(self._fed)},
            {f"y{i}": copies[value] for i, value in enumerate(self.makes)},
        )
        is_behind = any(node.op in _NO_KERNEL_PAST_21 for node in graph.every_node())
        model = to_onnx(graph, 21 if is_behind else min(_OPSET, newest_opset()))
        try:
            self._session = open_session(model)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise _cannot_run(error) from error

    def run(self, live: dict[Value, Array]) -> dict[Value, Array]:
        # A transposed or unaligned one is copied anew each time. Kept, they would double the model.
        arrays = live | {v: np.require(v.known(), requirements=["C", "A"]) for v in self._weights}
        feeds = {f"x{i}": arrays[value] for i, value in enumerate(self._fed)}
        try:
            return dict(zip(self.makes, self._session.run(None, feeds)))
        except Exception as error:
            raise _cannot_run(error) from error


def _is_weight(x: Value) -> bool:
    return x.data is not None and x.dtype == np.float32 and x.data.nbytes >= _FED_BYTES


def _cannot_run(error: Exception) -> InputError:
    return InputError(f"ONNX Runtime cannot run the model to measure its ranges: {error}")


def fitted(array: Array, dims: Shape, dtype: DTypeLike) -> Array:
    """A sample's array for an input that a target has only reshaped or narrowed."""
    sizes = [size if isinstance(size, int) else -1 for size in dims]
    array = array.astype(dtype, copy=False)
    return array if sizes.count(-1) > 1 else array.reshape(sizes)
