"""A copy of a .tflite file in which the CPU rounds what the GPU stores in half precision."""

import copy
import math
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.precision.half.simulation import STALLS_PAST, TINY, stall_rate, steps_of, sum_noise
from edgeproof.targets.litert.program import PRODUCTS
from edgeproof.targets.litert.simulation.editing import FLOAT16, FLOAT32, Editor, File

_EXACT = frozenset(
    {"RESHAPE", "TRANSPOSE", "CONCATENATION", "TILE", "REVERSE_V2", "SLICE", "STRIDED_SLICE"}
    | {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "PAD", "PADV2", "MIRROR_PAD", "GATHER", "SELECT_V2"}
    | {"ABS", "NEG", "RELU", "RELU6", "MAXIMUM", "MINIMUM", "MAX_POOL_2D", "REDUCE_MAX"}
    | {"SPLIT_V"}
)
"""From values in half precision, these make no others."""
_FEWEST_STEPS = 4


def write_simulation(model: Path, path: Path, fallback: Container[str], sums_in_half: bool) -> bool:
    """`fallback` names results that the CPU computes. Returns whether anything is rounded."""
    file = File(model)
    passes = [_Rounding(file, subgraph, sums_in_half) for subgraph in file.entries()]
    for rounding in passes:
        rounding.run(fallback)
    if is_changed := any(rounding.halves for rounding in passes):
        file.save(path)
    return is_changed


class _Rounding(Editor):
    def __init__(self, file: File, subgraph: Any, sums_in_half: bool) -> None:
        super().__init__(file, subgraph)
        self._sums_in_half = sums_in_half
        self.halves: dict[int, int] = {}
        """For a tensor, the one that holds its values in half precision."""

    def run(self, fallback: Container[str]) -> None:
        inner = {x for operator in self.originals for x in self._inside_a_norm(operator)}
        for operator in self.originals:
            first = operator.outputs[0]
            name = (self.tensors[first].name or b"").decode(errors="replace")
            if name in fallback or self.weights(first) is not None:
                self.operators.append(operator)
            else:
                self._round(operator, inner)

    def _round(self, original: Any, inner: Container[int]) -> None:
        code, operator = self.code(original), copy.copy(original)
        is_exact = code in _EXACT and all(map(self._is_plain, operator.inputs))
        operator.inputs = [x if x in inner else self._half(x) for x in operator.inputs]
        stored = [y for y in operator.outputs if self._is_float(y) and y not in inner]
        self.halves |= {y: y for y in stored}
        raw = {} if is_exact else {y: self.like(y) for y in stored}
        operator.outputs = [raw.get(y, y) for y in operator.outputs]
        self.operators.append(operator)
        for y, result in raw.items():
            sums = self._sums_in_half and code in PRODUCTS
            self._rounded(self._summed(operator, original) if sums else result, into=y)

    def _is_float(self, x: int) -> bool:
        return x >= 0 and self.tensors[x].type == FLOAT32

    def _is_plain(self, x: int) -> bool:
        quantization = self.tensors[x].quantization if x >= 0 else None
        return quantization is None or quantization.scale is None

    def _half(self, x: int) -> int:
        if not self._is_float(x):
            return x
        if x not in self.halves:
            if (values := self.weights(x)) is None:
                self.halves[x] = self._rounded(x)
            else:
                is_half = values.dtype == np.float16
                self.halves[x] = x if is_half else self.changed_constant(x, _to_half)
        return self.halves[x]

    def _rounded(self, x: int, into: int | None = None) -> int:
        return self.emit("CAST", self.emit("CAST", x, into=self.like(x, FLOAT16)), into=into)

    def _summed(self, product: Any, original: Any) -> int:
        """A product's result, had its terms been added up in half precision."""
        y = product.outputs[0]
        steps = steps_of(self._terms(original), math.prod(self.shape(y)[:-1]))
        if steps < _FEWEST_STEPS:
            return y
        error = self.emit("SUB", self._rounded(y), y)
        noisy = self.emit("ADD", y, self.emit("MUL", error, self.number(sum_noise(steps))))
        operands = original.inputs[:2]
        if steps <= STALLS_PAST or not all(map(self._is_float, operands)):
            return noisy
        bias = [x for x in product.inputs[2:] if x >= 0]
        total = self.emit("SUB", y, bias[0]) if bias else y
        share = self.emit("DIV", total, self._magnitude(product, operands, bias))
        stall = self.emit("SQUARE", self.emit("MUL", share, self.number(stall_rate(steps))))
        return self.emit("DIV", noisy, self.emit("ADD", stall, self.number(1)))

    def _magnitude(self, product: Any, operands: list[int], bias: list[int]) -> int:
        """The sum of the magnitudes of a product's terms."""
        twin = copy.copy(product)
        twin.builtinOptions = copy.copy(product.builtinOptions)
        if twin.builtinOptions:
            twin.builtinOptions.fusedActivationFunction = 0
        twin.inputs = [
            self.emit("ABS", x) if self.weights(x) is None else self.changed_constant(x, np.abs)
            for x in operands
        ]
        twin.inputs += [
            self.changed_constant(x, np.zeros_like)
            if self.weights(x) is not None
            else self.emit("MUL", x, self.number(0))
            for x in bias
        ]
        twin.outputs = [self.like(product.outputs[0])]
        self.operators.append(twin)
        return self.emit("ADD", twin.outputs[0], self.number(TINY))

    def _terms(self, product: Any) -> float:
        """How many terms, other than zeros, make one result."""
        code, options = self.code(product), product.builtinOptions
        x, w = map(self.shape, product.inputs[:2])
        terms: float = math.prod(w[1:3] if code == "DEPTHWISE_CONV_2D" else w[1:])
        if code == "BATCH_MATMUL":
            terms = x[-2 if options and options.adjX else -1]
        elif code == "TRANSPOSE_CONV":
            terms = terms / (options.strideH * options.strideW)
        values = self.weights(product.inputs[1])
        return terms if values is None else terms * np.count_nonzero(values) / values.size

    def _inside_a_norm(self, root: Any) -> list[int]:
        """The delegate fuses d * RSQRT(MEAN(d * d) + epsilon), where d = x - MEAN(x)."""
        add: Any = self.code(root) == "RSQRT" and self.made_by(root.inputs[0], "ADD")
        variance = add and self.made_by(add.inputs[0], "MEAN")
        square = variance and self.made_by(variance.inputs[0], "MUL", "SQUARE")
        centred: Any = (
            square and len(set(square.inputs)) == 1 and self.made_by(square.inputs[0], "SUB")
        )
        mean = centred and self.made_by(centred.inputs[1], "MEAN")
        if not mean or mean.inputs[0] != centred.inputs[0]:
            return []
        steps = (mean, centred, square, variance, add, root)
        return [add.inputs[1], *(step.outputs[0] for step in steps)]


def _to_half(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float16)
