"""What lowerings emit LiteRT operators through.

Static tensors have rank 4, which the GPU delegate gets right most often, and are float32, int32 or
bool. Other types exist only at the model's inputs and outputs.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.bounds import Bounds
from edgeproof.graph.decompose import obstacle
from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Array, Node, Value
from edgeproof.layout import order as orders
from edgeproof.layout.lowering import Lowering, is_static
from edgeproof.layout.order import Grid, Order, Sizes, joined, sizes
from edgeproof.layout.permute import Move
from edgeproof.layout.views import View
from edgeproof.targets.litert.program import BOOL, DYNAMIC, FLOAT, INT, Operator, Tensor

TensorView = View[Tensor]

lowers = Table()
"""Lowerings for nodes whose shapes are all fixed."""
lowers_dynamic = Table()
"""Lowerings in native rank, for nodes with a size that depends on the data."""


def compute_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return FLOAT
    if dtype.kind == "i" or dtype.name in ("uint8", "uint16", "int4", "uint4"):
        return INT
    if dtype == BOOL:
        return BOOL
    kind = "text" if dtype.kind in "OSU" else dtype.name
    raise Unsupported(f"LiteRT cannot compute in {kind}", "Use float32 or int32 there.")


def stored_shape(value: Value) -> Sizes:
    return tuple(size if isinstance(size, int) else DYNAMIC for size in value.dims)


class Builder(Lowering[Tensor]):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[Operator] = []
        self.bounds = Bounds()
        self._reshapes: dict[tuple[Tensor, Sizes], Tensor] = {}
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def lower(self, node: Node) -> TensorView | Sequence[TensorView]:
        for value in node.outputs:
            compute_type(value.dtype)
        static = is_static(node)
        table = lowers if static and node.op in lowers else lowers_dynamic
        if node.op not in table:
            where = "" if static or node.op not in lowers else " on sizes that depend on the data"
            raise obstacle(node) or Unsupported(
                f"edgeproof cannot write {node.op}{where} in LiteRT's operators",
                "Cut the model before this node, and do that step in the app.",
            )
        if table is lowers and any(0 in v.dims and v.data is None for v in node.operands):
            raise Unsupported("it reads an empty tensor", "Give every input one element or more.")
        lowered = table.apply(self, node)
        views = [lowered] if isinstance(lowered, View) else lowered
        for value, view in zip(node.outputs, views):
            if isinstance(view.stored, Tensor) and view.stored.source is None:
                view.stored.source = value
        return views

    def placeholder(self, value: Value) -> TensorView:
        known = value.dtype.kind in "bi" or value.dtype.name in ("uint8", "uint16")
        tensor = Tensor(compute_type(value.dtype) if known else FLOAT, stored_shape(value))
        return View.of(tensor, tensor.shape)

    def emit(
        self,
        code: str,
        *inputs: Tensor,
        shape: Sizes | None = None,
        dtype: Any = None,
        **options: Any,
    ) -> Tensor:
        """Add an operator with one result, by default of its first input's type and shape."""
        like = inputs[0]
        result = Tensor(np.dtype(dtype or like.dtype), like.shape if shape is None else shape)
        self.operators.append(Operator(code, list(inputs), [result], self.origin, options))
        return result

    def emit_many(
        self, code: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any
    ) -> Sequence[Tensor]:
        self.operators.append(Operator(code, list(inputs), list(outputs), self.origin, options))
        return outputs

    def binary(self, code: str, a: Tensor | float, b: Tensor | float, dtype: Any = None) -> Tensor:
        """A broadcasting operator. A number takes the other operand's type."""
        like = a if isinstance(a, Tensor) else b
        assert isinstance(like, Tensor)
        x, y = (t if isinstance(t, Tensor) else self.scalar(t, like) for t in (a, b))
        pairs = zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)
        shape = tuple(n if m == 1 or (m == DYNAMIC and n != 1) else m for m, n in pairs)[::-1]
        return self.emit(code, x, y, shape=shape, dtype=dtype)

    def scalar(self, number: float, like: Tensor) -> Tensor:
        return self.emit_constant(np.full((1,) * len(like.shape), number, like.dtype))

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        return tensor if tensor.dtype == dtype else self.emit("CAST", tensor, dtype=dtype)

    def ints(self, values: Any) -> Tensor:
        return self.emit_constant(np.array(values, INT))

    def emit_constant(self, array: Array) -> Tensor:
        """The same small values, or the same view of a weight, give the same tensor."""
        dtype = compute_type(array.dtype)
        if array.dtype == np.int64 and (array.astype(INT) != array).any():
            raise Unsupported(
                f"its constant {array.flat[np.abs(array.astype(float)).argmax()]} does not fit "
                "the int32 that stands for int64",
                "Keep integers within int32, or do this step in the app.",
            )
        place = array.tobytes() if array.size <= 16 else (array.ctypes.data, array.strides)
        key = (place, array.shape, array.dtype)
        return self._constants.setdefault(key, Tensor(dtype, array.shape, array))

    def emit_reshape(self, tensor: Tensor, shape: Sizes) -> Tensor:
        if tensor.shape != shape and (earlier := tensor.made_by("RESHAPE")):
            fixed = DYNAMIC not in earlier.inputs[0].shape
            tensor = earlier.inputs[0] if fixed else tensor
        if tensor.shape == shape:
            return tensor
        if (tensor, shape) not in self._reshapes:
            result = self.copy(tensor, shape)
            result.source = tensor.source
            self._reshapes[tensor, shape] = result
        return self._reshapes[tensor, shape]

    def copy(self, tensor: Tensor, shape: Sizes) -> Tensor:
        """A RESHAPE. LiteRT takes an empty constant for a run-time one, so a scalar gets none."""
        return self.emit("RESHAPE", tensor, *([self.ints(shape)] if shape else []), shape=shape)

    def emit_transpose(self, tensor: Tensor, perm: Sequence[int]) -> Tensor:
        shape = tuple(tensor.shape[axis] for axis in perm)
        return self.emit("TRANSPOSE", tensor, self.ints(perm), shape=shape)

    def permute(self, view: TensorView, tensor: Tensor, grid: Grid, move: Move) -> Tensor:
        if tensor.dtype == BOOL:  # The CPU's block moves take numbers only.
            return super().permute(view, tensor, grid, move)
        return (
            self._depth_to_space(view, tensor, grid)
            or self._space_to_depth(view, tensor, grid)
            or super().permute(view, tensor, grid, move)
        )

    def _depth_to_space(self, view: TensorView, tensor: Tensor, grid: Grid) -> Tensor | None:
        """Sorting the channels first is free where a convolution made them: see `fusion`."""
        stored = view.stored_grid
        for block, packed in _blocks_in_channels(joined(grid), sizes(grid)):
            same_pixels = stored and joined(packed[:3]) == joined(stored[:3])
            if joined(packed) == view.order or (same_pixels and sizes(packed) == tensor.shape):
                deep = self.realize(view, packed)
                return self.emit("DEPTH_TO_SPACE", deep, shape=sizes(grid), blockSize=block)
        return None

    def _space_to_depth(self, view: TensorView, tensor: Tensor, grid: Grid) -> Tensor | None:
        """This also cuts a picture into windows, with one reshape less than a transpose needs."""
        for block, packed in _blocks_in_channels(view.order, tensor.shape):
            if joined(packed) == joined(grid):
                return self.emit("SPACE_TO_DEPTH", tensor, shape=sizes(packed), blockSize=block)
        return None


def _blocks_in_channels(order: Order, shape: Sizes) -> Iterator[tuple[int, Grid]]:
    """Each block size that divides a picture, and the grid that SPACE_TO_DEPTH makes with it."""
    common = math.gcd(*shape[1:3]) if len(shape) == 4 else 1
    for r in (r for r in range(2, common + 1) if common % r == 0):
        if parts := orders.split(order, (shape[0], shape[1] // r, r, shape[2] // r, r, shape[3])):
            batch, rows, row_in_block, columns, column_in_block, channels = parts
            yield r, (batch, rows, columns, row_in_block + column_in_block + channels)
