"""The tensors that a factor on one layer's channels reaches, up to the layers that can undo it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeproof.graph.arguments import is_steered_by_constants, slice_ranges
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.precision.int8.layers import Layer

_VARIADIC = {"Add", "Sub", "Max", "Min"}
_PER_CHANNEL = {"Relu", "LeakyRelu", "PRelu", *_VARIADIC}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize"}


@dataclass(eq=False)
class Stream:
    """Tensors whose channels, which are axis 1, draw on one list of factors."""

    channels: dict[Value, Array] = field(default_factory=dict)
    """For each tensor, the place of each of its channels in that list."""
    readers: list[Layer] = field(default_factory=list)
    gated: list[Value] = field(default_factory=list)
    """Those that are multiplied by a gate between 0 and 1, as in SiLU or squeeze-and-excite."""
    exits: list[tuple[Node, Value]] = field(default_factory=list)
    """The other nodes that read one, which need it without its factors."""

    @property
    def size(self) -> int:
        return max(int(places.max()) for places in self.channels.values()) + 1


def streams_of(graph: Graph) -> list[Stream]:
    stream_of: dict[Value, Stream] = {}
    for node in graph.nodes:
        carried = _carried(node)
        if (layer := Layer.of(node)) and layer.axis == 1:
            if node.operands[0] in stream_of:
                stream_of[node.operands[0]].readers.append(layer)
            stream_of[node.outputs[0]] = Stream({node.outputs[0]: np.arange(len(layer.weights))})
        elif carried and all(x in stream_of for x in carried):
            stream = _merged([*dict.fromkeys(stream_of[x] for x in carried)])
            _pass_on(node, carried, stream)
            stream_of |= dict.fromkeys(stream.channels, stream)
        else:
            for x in stream_of.keys() & node.operands:
                stream_of[x].exits.append((node, x))
    return list(dict.fromkeys(stream_of.values()))


def _merged(streams: Sequence[Stream]) -> Stream:
    first, *others = streams
    for other in others:
        start = first.size
        first.channels |= {x: places + start for x, places in other.channels.items()}
        first.readers += other.readers
        first.gated += other.gated
        first.exits += other.exits
    return first


def _pass_on(node: Node, carried: Sequence[Value], stream: Stream) -> None:
    channels = stream.channels
    if node.op == "Concat":
        channels[node.outputs[0]] = np.concatenate([channels[x] for x in carried])
    elif node.op == "Split":
        ends = np.cumsum([y.shape[1] for y in node.outputs[:-1]]).tolist()
        channels |= zip(node.outputs, np.split(channels[carried[0]], ends))
    elif node.op == "Slice":
        channels[node.outputs[0]] = channels[carried[0]][slice_ranges(node).get(1, slice(None))]
    else:
        for x in carried[1:]:
            _equate(stream, carried[0], x)
        channels[node.outputs[0]] = channels[carried[0]]
        stream.gated += carried if node.op == "Mul" else ()


def _equate(stream: Stream, x: Value, y: Value) -> None:
    """The terms of a sum take the same factors."""
    while not np.array_equal(a := stream.channels[x], b := stream.channels[y]):
        places = np.arange(stream.size)
        np.minimum.at(places, np.maximum(a, b), np.minimum(a, b))
        places = np.unique(places, return_inverse=True)[1]
        stream.channels.update({v: places[own] for v, own in stream.channels.items()})


def _carried(node: Node) -> Sequence[Value]:
    """The inputs whose channels' positive factors become the results'. Empty if none can."""
    if not node.operands or any(y.rank < 2 or 0 in y.dims for y in node.outputs):
        return ()
    (x, *_), y = node.operands, node.outputs[0]
    is_along_channels = node.attrs.get("axis", 0) % y.rank == 1
    if node.op == "Concat":
        return node.operands if is_along_channels else ()
    if node.op in ("Slice", "Split"):
        is_plain = x.is_static and is_steered_by_constants(node)
        return [x] if is_plain and (node.op == "Slice" or is_along_channels) else ()
    if node.op == "Mul":
        data = [v for v in node.operands if not v.made_by("Sigmoid", "HardSigmoid")]
        return data if len(data) == 1 and data[0].dims == y.dims else ()
    data = list(node.operands) if node.op in _VARIADIC else [x]
    if len(node.outputs) > 1 or any(v.dims[:2] != y.dims[:2] for v in data):
        return ()
    if any(v.data is None for v in node.operands[len(data) :]):
        return ()
    if node.op in RESHAPES or node.op == "ReduceMean":
        is_pooled = set(y.dims[2:]) <= {1} and y.is_static and y.shape[1] not in x.dims[2:]
        return data if is_pooled else ()
    is_plain = not node.attrs.get("extrapolation_value") and all(v.rank == y.rank for v in data)
    return data if is_plain and node.op in _PER_CHANNEL | _POOLS else ()
