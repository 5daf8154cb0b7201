"""int8 for LiteRT: weights with a scale for each channel, and calibrated activations.

Before:  x -> CONV_2D -> ADD -> CONV_2D -> SOFTMAX
After:   x -> QUANTIZE -> CONV_2D -> ADD -> CONV_2D -> DEQUANTIZE -> SOFTMAX

The model's inputs and outputs stay float. With `activations: int16` the same operators are chosen,
and keep their int8 weights.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph.ir import Array, Origin
from edgeproof.graph.weights import Written
from edgeproof.precision.int8.plan import Int8Plan
from edgeproof.precision.ranges import Range
from edgeproof.precision.weights.channels import to_int8, weight_scales
from edgeproof.precision.weights.narrowing import FEWEST_WEIGHTS
from edgeproof.targets.litert.int8_steps import (
    COPIES,
    LAYERS,
    has_weights,
    plan_operators,
    range_of,
)
from edgeproof.targets.litert.program import FLOAT, INT, Operator, Program, Quantization, Tensor
from edgeproof.targets.litert.settings import LiteRtSettings

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)

_LARGEST_BIAS = 2**30  # The other half of an int32 is left for the sum.
# The only output ranges that these kernels take.
_FIXED = {"LOGISTIC": Range(0, 255 / 256), "TANH": Range(-1, 127 / 128)}
_NO_INT16_KERNEL = {"DEPTH_TO_SPACE", "HARD_SWISH", "RELU_N1_TO_1", "SPACE_TO_DEPTH"}
_FLAT_PAST = {"LOGISTIC": 12, "TANH": 6}
"""These get an input scale of their own. Else an NPU merges them into the product before them,
and at some picture sizes a SiLU then gives values from the far end of its range."""
_HEADROOM = 4  # Two of int16's bits are for values that calibration did not see.


Rounded = Written[dict[Hashable, Tensor]]
"""For each weight, what it has been rounded to. One serves all of a file's signatures."""


def quantize(
    program: Program,
    settings: LiteRtSettings,
    known: Mapping[str, Range],
    folder: Path,
    rounded: Rounded,
) -> list[Finding]:
    """Edit a finished float program. `folder` holds a file while it is calibrated."""
    keep_high = settings.keep_high
    is_full = settings.precision == "int8"
    plan = (
        plan_operators(program, settings, known, folder) if is_full else Int8Plan(frozenset(), {})
    )
    rewriter = _Rewriter(plan.ranges, np.dtype(settings.activations), rounded)
    for op in program.operators:
        if op in plan.ops:
            rewriter.in_int8(op)
        elif op.origin.name in keep_high:
            rewriter.operators.append(op)
        elif _is_lookup(op):
            rewriter.look_up_in_int8(op)
        elif (settings.weight_type or (op in plan.head and not settings.npu)) and has_weights(op):
            rewriter.store_in_int8(op)
        else:
            rewriter.operators.append(op)
    program.operators = rewriter.operators
    program.prune()
    return list(plan.notes)


class _Rewriter:
    """Each int8 result is dequantized into the tensor that it had. Pruning drops the unread."""

    def __init__(
        self, ranges: Mapping[Tensor, Range], dtype: np.dtype[Any], weights: Rounded
    ) -> None:
        self._ranges, self._dtype = ranges, dtype
        self.operators: list[Operator] = []
        self._rounded: dict[Tensor, Tensor] = {}
        self._weights = weights
        self._small: dict[Tensor, dict[Hashable, Tensor]] = {}

    def in_int8(self, op: Operator) -> None:
        if op.code not in _FIXED:
            grid = _grid(self._ranges[op.output], self._dtype, _HEADROOM)
        else:
            grid = _int8_grid(_FIXED[op.code]) if self._dtype == INT8 else _int16_grid(2**-15)
        inputs = [self._operand(tensor, op, grid) for tensor in op.inputs]
        if self._dtype == INT16 and op.code in _FLAT_PAST:
            inputs = [self._clipped(inputs[0], _FLAT_PAST[op.code], op.origin)]
        if layer := LAYERS.get(op.code):
            inputs[1], bias = self._parameters(op, inputs[layer.data])
            inputs[layer.bias :] = bias
        result = self._rounded[op.output] = replace(op.output, dtype=self._dtype, quantization=grid)
        if self._dtype == INT16 and op.code in _NO_INT16_KERNEL:
            self._through_float(op, inputs[0], result)
        else:
            self.operators.append(replace(op, inputs=inputs, outputs=[result]))
        self._emit("DEQUANTIZE", [result], op.output, op.origin)

    def store_in_int8(self, op: Operator) -> None:
        weights = op.inputs[1]
        if weights.size >= FEWEST_WEIGHTS:
            op.inputs[1] = self._per_channel(weights, LAYERS[op.code].channel_axis)
        self.operators.append(op)

    def look_up_in_int8(self, op: Operator) -> None:
        """GATHER cannot read an int8 table. EMBEDDING_LOOKUP can, with a scale for each row."""
        table, indices = op.inputs
        rows = self._per_channel(_as_rows(table, op.options["axis"]), 0)
        found = Tensor(FLOAT, (indices.size, rows.shape[1]))
        self._emit("EMBEDDING_LOOKUP", [indices, rows], found, op.origin)
        self._emit("RESHAPE", [found, Tensor.of(op.output.shape, INT)], op.output, op.origin)

    def _clipped(self, x: Tensor, bound: float, origin: Origin) -> Tensor:
        grid = _int16_grid(bound / 2**15)
        self._emit("QUANTIZE", [x], narrow := replace(x, quantization=grid, maker=None), origin)
        return narrow

    def _through_float(self, op: Operator, x: Tensor, result: Tensor) -> None:
        """For the CPU's sake. An NPU's compiler is given the operator in int16."""
        before, after = Tensor(FLOAT, x.shape), Tensor(FLOAT, result.shape)
        self._emit("DEQUANTIZE", [x], before, op.origin)
        self.operators.append(replace(op, inputs=[before, *op.inputs[1:]], outputs=[after]))
        self._emit("QUANTIZE", [after], result, op.origin)

    def _operand(self, tensor: Tensor, op: Operator, result: Quantization) -> Tensor:
        if tensor.dtype != FLOAT or (tensor.data is not None and op.code in LAYERS):
            return tensor
        if tensor.data is not None:
            grid = result if op.code in COPIES else _grid(range_of(tensor.data), self._dtype, 1)
            limits = np.iinfo(self._dtype)
            codes = (np.rint(tensor.data / grid.scale) + grid.zero_point).clip(
                limits.min, limits.max
            )
            return Tensor(self._dtype, tensor.shape, codes.astype(self._dtype), quantization=grid)
        rounded = self._rounded.get(tensor)
        grid = _grid(self._ranges[tensor], self._dtype, _HEADROOM)
        if rounded is None or (op.code in COPIES and rounded.quantization is not grid):
            self._rounded[tensor] = replace(tensor, dtype=self._dtype, quantization=grid)
            self._emit("QUANTIZE", [rounded or tensor], self._rounded[tensor], op.origin)
        return self._rounded[tensor]

    def _parameters(self, op: Operator, data: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A bias counts in steps of the input's scale times its filter's, and must fit int32."""
        assert data.quantization
        layer, step = LAYERS[op.code], data.quantization.scale
        if len(op.inputs) <= layer.bias:
            return self._per_channel(op.inputs[1], layer.channel_axis), []
        bias = np.asarray(op.inputs[layer.bias].data, np.float64)
        least = np.abs(bias) / step / _LARGEST_BIAS
        weights = self._per_channel(op.inputs[1], layer.channel_axis, least)
        assert weights.quantization
        grid = replace(weights.quantization, scale=weights.quantization.scale * step, axis=0)
        codes = np.rint(bias.ravel() / grid.scale).astype(INT)
        wide = INT if self._dtype == INT8 else np.dtype(np.int64)  # As LiteRT's kernels want it.
        return weights, [Tensor(wide, codes.shape, codes, quantization=grid)]

    def _per_channel(self, weights: Tensor, axis: int, least: Array | float = 0) -> Tensor:
        made = self._weights.first(
            weights.known(), weights.shape, self._small.setdefault(weights, {})
        )
        key = (axis, np.asarray(least).tobytes())
        if key not in made:
            values = np.asarray(weights.data, FLOAT).reshape(weights.shape)
            own = weight_scales(values, axis)
            scales = np.maximum(own.ravel(), np.ravel(least), dtype=FLOAT)
            grid = Quantization(scales, np.zeros(scales.size, INT), axis)
            codes = to_int8(values, scales.reshape(own.shape))
            made[key] = Tensor(INT8, weights.shape, codes, quantization=grid)
        return made[key]

    def _emit(self, code: str, inputs: list[Tensor], result: Tensor, origin: Origin) -> None:
        self.operators.append(Operator(code, inputs, [result], origin))


@cache
def _grid(seen: Range, dtype: np.dtype[Any], headroom: int) -> Quantization:
    if dtype == INT8:
        return _int8_grid(seen)
    return _int16_grid((seen.magnitude or 1) * headroom / (2**15 - 1))


def _int16_grid(step: float) -> Quantization:
    """LiteRT's int16 is symmetric."""
    return Quantization(np.array([step], FLOAT), np.zeros(1, INT))


@cache
def _int8_grid(seen: Range) -> Quantization:
    """256 even steps over a range, one of them exactly zero."""
    scale = np.float32((seen.high - seen.low) / 255 or 1)
    return Quantization(np.array([scale]), np.array([-128 - round(seen.low / float(scale))]))


def _is_lookup(op: Operator) -> bool:
    if op.code != "GATHER" or op.float_only:
        return False
    table, indices = op.inputs
    return (
        table.data is not None
        and table.dtype == FLOAT
        and table.size >= FEWEST_WEIGHTS
        and set(table.shape[: op.options["axis"]]) <= {1}
        and len(indices.shape) == 1
        and indices.size > 0
    )


def _as_rows(table: Tensor, axis: int) -> Tensor:
    return Tensor.of(np.asarray(table.data).reshape(table.shape[axis], -1))
