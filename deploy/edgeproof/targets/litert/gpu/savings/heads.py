"""Attention's heads, cut from the channels before BATCH_MATMUL and joined again after it.

Exporters spell both in many ways, so the moves are read by following where each element goes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.fusion import ACTIVATION
from edgeproof.targets.litert.gpu.lanes import LANES
from edgeproof.targets.litert.gpu.savings.moves import MOST_PARTS, split
from edgeproof.targets.litert.gpu.savings.weights import is_layer, matrix_and_bias
from edgeproof.targets.litert.lowerings.windows import VALID
from edgeproof.targets.litert.program import INT, Operator, Tensor

_SWAP_MIDDLE, _SWAP_LAST = (0, 2, 1, 3), (0, 1, 3, 2)
_FEWEST_ROWS = 16
"""For fewer, FULLY_CONNECTED has a kernel of its own that a convolution would not match."""


@dataclass(frozen=True)
class _Heads:
    """Some of a product's columns, as [1, batch * heads, steps, width] or its transpose."""

    product: Operator
    path: Sequence[Operator]
    columns: Array
    """[heads, width]"""
    steps: int
    is_transposed: bool

    @property
    def factor(self) -> float:
        return float(np.prod([s.inputs[1].known().item() for s in self.path if s.code == "MUL"]))


def join_projections(b: Site, first: Operator) -> None:
    """
    Before:  x -> 3 x (FULLY_CONNECTED -> RESHAPE -> TRANSPOSE) -> BATCH_MATMUL
    After:   x -> FULLY_CONNECTED -> RESHAPE -> TRANSPOSE -> SPLIT -> BATCH_MATMUL
    """
    if not (family := _projected(b, first)):
        return
    x, steps, width = first.inputs[0], family[0].steps, family[0].columns.shape[1]
    for other in b.readers[x]:
        more = _projected(b, other) if other and other is not first else []
        if len(family) + len(more) <= MOST_PARTS:
            family += more * all((h.steps, h.columns.shape[1]) == (steps, width) for h in more)
    batch, counts = x.size // x.shape[-1] // steps, [len(heads.columns) for heads in family]
    shapes = {(h.steps, h.columns.shape[1], len(h.columns) if batch > 1 else 0) for h in family}
    if not 1 < len(family) <= MOST_PARTS or len(shapes) > 1:
        return
    weights, bias = (
        np.concatenate(
            [matrix_and_bias(h.product)[i][h.columns.ravel()] * h.factor for h in family]
        )
        for i in (0, 1)
    )
    parameters, shape = (Tensor.of(weights), Tensor.of(bias)), (*x.shape[:-1], len(bias))
    y = b.emit("FULLY_CONNECTED", x, *parameters, shape=shape, keepNumDims=True)
    y = b.emit_transpose(b.emit_reshape(y, (batch, steps, sum(counts), width)), _SWAP_MIDDLE)
    if batch > 1:
        y = b.emit_reshape(y, (batch, len(family), counts[0] * steps, width))
        y = b.emit_reshape(
            b.emit_transpose(y, (1, 0, 2, 3)), (1, batch * sum(counts), steps, width)
        )
    parts = split(b, y, 1, [batch * count for count in counts])
    for heads, part in zip(family, parts):
        last, part = (
            heads.path[-1],
            b.emit_transpose(part, _SWAP_LAST) if heads.is_transposed else part,
        )
        for reader in filter(None, b.readers[last.output]):
            reader.inputs = [part if t is last.output else t for t in reader.inputs]
        b.readers[heads.product.output].clear()


def _projected(b: Site, product: Operator) -> list[_Heads]:
    """What is cut from a product's result, if all of that is heads for BATCH_MATMUL."""
    if not is_layer(product, "FULLY_CONNECTED") or ACTIVATION in product.options:
        return []
    found, pending = [], [[product]]
    while pending:
        path = pending.pop()
        readers = b.readers[path[-1].output]
        if readers and all(reader and reader.code == "BATCH_MATMUL" for reader in readers):
            found.append(path[1:])
        elif all(reader and _keeps_columns(reader) for reader in readers):
            pending += [[*path, reader] for reader in reversed(readers) if reader]
        else:
            return []
    family = [_as_heads(product, path) for path in found]
    return [heads for heads in family if heads] if all(family) else []


def _keeps_columns(step: Operator) -> bool:
    if step.code not in ("RESHAPE", "TRANSPOSE", "SLICE", "MUL") or ACTIVATION in step.options:
        return False
    if not step.output.is_static or any(t.data is None for t in step.inputs[1:]):
        return False
    if step.code != "MUL":
        return True
    # A factor far from 1 would push the weights out of half precision's range.
    factor = step.inputs[1].known()
    return factor.size == 1 and 2**-4 <= factor.item() <= 1


def _as_heads(product: Operator, path: Sequence[Operator]) -> _Heads | None:
    if not path or len(path[-1].output.shape) != 4:
        return None
    channels = product.output.shape[-1]
    rows, moved = product.output.size // channels, _followed(product.output, path)
    for places in (moved, moved.swapaxes(2, 3)):
        _, count, steps, width = places.shape
        if rows % steps or count % (batch := rows // steps) or width % LANES:
            continue
        columns = places[0, : count // batch, 0]
        starts = np.arange(rows, dtype=INT).reshape(batch, 1, steps, 1) * channels
        wanted = (starts + columns[:, None]).reshape(1, count, steps, width)
        if columns.max() < channels and np.array_equal(places, wanted):
            return _Heads(product, path, columns, steps, places is not moved)
    return None


def _followed(x: Tensor, path: Sequence[Operator]) -> Array:
    """For each element at the end of some moves, its position in x."""
    places: Array = np.arange(x.size, dtype=INT).reshape(x.shape)
    for step in path:
        if step.code == "TRANSPOSE":
            places = places.transpose(step.inputs[1].known())
        elif step.code == "SLICE":
            starts = step.inputs[1].known()
            places = places[tuple(map(slice, starts, starts + step.output.shape))]
        places = places.reshape(step.output.shape)
    return places


def read_in_place(b: Site, product: Operator) -> None:
    """
    Before:  [1, heads, steps, width] -> TRANSPOSE -> RESHAPE -> FULLY_CONNECTED
    After:   [1, heads, steps, width] -> CONV_2D, with a kernel as high as the heads
    """
    if not is_layer(product, "FULLY_CONNECTED"):
        return
    x, path = product.inputs[0], list[Operator]()
    while b.is_private(x) and (step := x.made_by("RESHAPE", "TRANSPOSE")):
        x, path = step.inputs[0], [step, *path]
    if not path or not x.made_by("BATCH_MATMUL") or not x.is_static or len(x.shape) != 4:
        return
    y, (_, count, steps, width) = product.output, x.shape
    heads, rest = divmod(product.inputs[0].shape[-1], width)
    if rest or not heads or count % heads or width % LANES or x.shape[0] != 1:
        return
    batch = count // heads
    shape = (1, batch, steps, y.shape[-1])
    is_free = y.shape == shape or all(r and r.code == "RESHAPE" for r in b.readers[y])
    wanted = np.arange(x.size).reshape(batch, heads, steps, width).transpose(_SWAP_MIDDLE).ravel()
    if not is_free or batch * steps < _FEWEST_ROWS or (_followed(x, path).ravel() != wanted).any():
        return
    matrix, bias = matrix_and_bias(product)
    parameters = Tensor.of(matrix.reshape(-1, heads, 1, width)), Tensor.of(bias)
    options = {key: value for key, value in product.options.items() if key == ACTIVATION}
    options |= {"padding": VALID, "strideH": heads, "strideW": 1}
    b.emit_reshape(b.emit("CONV_2D", x, *parameters, shape=shape, **options), y.shape)
    b.operators[-1].take_over(product)
