"""The tensors of the source that a target can be asked to show, and how they feed each other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from edgeproof.graph.ir import Graph, Origin, Value
from edgeproof.sources.source import Source

MOST_BYTES, MOST_TAPS = 256 << 20, 512
"""What one run on the device is asked to return."""


@dataclass(eq=False)
class Layer:
    """One tensor, and with it the nodes since the layers that it reads."""

    tensor: str
    origin: Origin
    nbytes: int
    is_output: bool
    is_choice: bool
    """Whether it makes integers or truths of real numbers, as TopK and a threshold do."""
    reads: list[Layer] = field(repr=False)
    readers: list[Layer] = field(default_factory=list, repr=False)


def layers_of(graph: Graph, source: Source) -> list[Layer]:
    """Only what survives preparation: to show the inside of a norm would cost it its safe form."""
    unseen = {name for statement in source.main.statements for name in statement.outputs}
    returned = {value: name for name, value in graph.outputs.items()}
    nearest: defaultdict[Value, list[Layer]] = defaultdict(list)
    layers = []
    for node in graph.nodes:
        reads = list(dict.fromkeys(layer for x in node.operands for layer in nearest[x]))
        for value in node.outputs:
            name = returned.get(value, value.name)
            is_output = name in graph.outputs
            nearest[value] = reads
            if name in unseen and (is_output or _can_be_shown(value)):
                unseen.remove(name)
                size = math.prod(size for size in value.dims if isinstance(size, int))
                is_choice = bool(reads) and _is_choice(value, node.operands)
                layers.append(Layer(name, node.origin, 4 * size, is_output, is_choice, reads))
                nearest[value] = layers[-1:]
                for earlier in reads:
                    earlier.readers.append(layers[-1])
    return layers


def _is_choice(value: Value, operands: Iterable[Value]) -> bool:
    return value.dtype.kind in "iub" and any(x.dtype.kind == "f" for x in operands)


def _can_be_shown(value: Value) -> bool:
    return value.dtype.kind in "fiub" and None not in value.dims and 0 not in value.dims


def spread(layers: Sequence[Layer]) -> Sequence[Layer]:
    """As many as one run can return, evenly spaced."""
    load = max(sum(layer.nbytes for layer in layers) / MOST_BYTES, len(layers) / MOST_TAPS)
    step = max(min(math.ceil(load), len(layers)), 1)
    return layers[step // 2 :: step]


def behind(layer: Layer, seen: Collection[Layer]) -> set[Layer]:
    """The layers between this one and the nearest that have been seen."""
    return _reach(layer, lambda at: (earlier for earlier in at.reads if earlier not in seen))


def around(layer: Layer, before: int, after: int) -> set[Layer]:
    """A layer with those up to some steps before it and after it."""
    return {
        layer,
        *_reach(layer, lambda at: at.reads, before),
        *_reach(layer, lambda at: at.readers, after),
    }


def _reach(
    start: Layer, neighbours: Callable[[Layer], Iterable[Layer]], steps: float = math.inf
) -> set[Layer]:
    found, front = set[Layer](), {start}
    while front and steps > 0:
        front = {other for layer in front for other in neighbours(layer)} - found
        found |= front
        steps -= 1
    return found
