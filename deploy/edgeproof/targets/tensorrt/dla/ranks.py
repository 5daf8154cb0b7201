"""Rank conversion: a new graph in which every activation of a fixed shape has rank 4."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from itertools import accumulate
from operator import mul

from edgeproof.graph.arguments import windows
from edgeproof.graph.ir import Graph, Node, Origin, Value, ancestors
from edgeproof.graph.ports import Port
from edgeproof.layout.lowering import is_static
from edgeproof.layout.order import Sizes, plain, sizes
from edgeproof.layout.views import View
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla import lowerings  # noqa: F401 (importing it registers them)
from edgeproof.targets.tensorrt.dla.builder import Builder, is_solid
from edgeproof.targets.tensorrt.dla.grids import Grids
from edgeproof.targets.tensorrt.dla.prices import Prices
from edgeproof.targets.tensorrt.dla.rules import FLAT, buffer_banks, fits


def to_rank_4(
    graph: Graph,
    dla: Dla,
    prices: Prices,
    on_gpu: Container[Origin] = (),
    *,
    keep_io_shapes: bool = False,
    batch: int = 0,
) -> Graph:
    """Weights are referenced, and never copied. `batch` is what N holds, where that is known."""
    upright = any(_overflows_as_a_row(node, dla) for node in graph.nodes)
    b = Builder(Grids(dla, batch or batch_size(graph, dla), upright), prices, on_gpu)
    inputs = {}
    for name, value in graph.inputs.items():
        b.origin = Origin(name, "input")
        dims = value.dims if keep_io_shapes or not is_solid(value) else b.natural(value.shape)
        inputs[name] = Value(value.dtype, dims, name=name)
        view = b.placeholder(inputs[name])
        b.views[value] = View.of(view.stored, value.shape) if is_solid(value) else view
    b.run(graph)
    outputs: dict[str, Value] = {}
    for name, value in graph.outputs.items():
        b.origin = value.node.origin if value.node else Origin(name, "output")
        if keep_io_shapes or not is_solid(value):
            outputs[name] = b.restored(value)
        else:
            outputs[name] = b.realize_plain(b.view(value), _output_shape(b, value))
    if not keep_io_shapes:
        inputs = _as_first_read(graph, inputs, outputs)
    ports = _ports(graph.input_ports, inputs), _ports(graph.output_ports, outputs)
    return Graph(inputs, outputs, *ports, graph.notes)


def _overflows_as_a_row(node: Node, dla: Dla) -> bool:
    """Whether a layer reads a sequence, and one too long for the convolution buffer."""
    if node.op not in ("Conv", "MatMul") or not is_static(node):
        return False
    x, w = node.operands[:2]
    if w.data is None or x.rank not in (2, 3):
        return False
    if node.op == "Conv":
        return buffer_banks(x.shape[1], x.shape[2], FLAT, *windows(node)) > dla.buffer_banks
    return buffer_banks(x.shape[-1], x.shape[-2], FLAT, FLAT) > dla.buffer_banks


def batch_size(graph: Graph, dla: Dla) -> int:
    """N is 1, which leaves every axis free to move, unless pictures or convolutions say more."""
    solid = [value for value in graph.inputs.values() if is_solid(value) and value.rank > 1]
    convolved = {node.operands[0].dims[0] for node in graph.nodes if node.op.startswith("Conv")}
    leading = (v.shape[0] for v in solid if v.rank == 4 or v.shape[0] in convolved)
    return next((size for size in leading if size <= dla.batch), 1)


def _output_shape(b: Builder, value: Value) -> Sizes:
    """The source's shape, or as near to it as needs no reshape that the DLA lacks."""
    view, spread = b.view(value), sizes(b.spread([plain(value.shape)]))
    if view.is_constant:
        return b.natural(value.shape)
    stored = view.stored.shape
    options = [value.shape, *([stored] if view.order == plain(value.shape) else []), spread]
    near = (s for s in options if fits(s, b.dla) and s[0] == stored[0] and _merges(value.shape, s))
    return next(near, value.shape if value.rank == 4 and not fits(spread, b.dla) else spread)


def _merges(source: Sizes, shape: Sizes) -> bool:
    """Whether a shape only pads and merges the source's axes."""
    return {*accumulate(shape, mul)} <= {1, *accumulate(source, mul)}


def _as_first_read(
    graph: Graph, inputs: dict[str, Value], outputs: dict[str, Value]
) -> dict[str, Value]:
    """An input that is only reshaped takes the new shape itself, unless it had rank 4."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in ancestors(outputs.values()):
        for value in node.operands:
            readers[value].append(node)
    adopted = dict(inputs)
    for name, value in inputs.items():
        source = graph.inputs[name]
        is_only_reshaped = [node.op for node in readers[value]] == ["Reshape"]
        if is_only_reshaped and source.rank != 4 and value not in outputs.values():
            result = readers[value][0].outputs[0]
            is_free = result.rank == 4 and is_solid(result) and result not in outputs.values()
            if is_free and is_solid(source) and _merges(source.shape, result.shape):
                result.node, result.name, adopted[name] = None, name, result
    return adopted


def _ports(ports: tuple[Port, ...], values: dict[str, Value]) -> tuple[Port, ...]:
    return tuple(replace(port, shape=values[port.name].dims) for port in ports)
