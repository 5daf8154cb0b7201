"""A LiteRT model as a list of operators, between the lowerings and the file."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgeproof.graph.ir import Array, Origin, Value
from edgeproof.graph.printer import line

FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)
DYNAMIC = -1
"""A size that depends on the data."""

PRODUCTS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
)
ELEMENTWISE_UNARY = frozenset(
    {"ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "LOGICAL_NOT", "NEG", "ROUND", "RSQRT", "SIGN"}
    | {"SIN", "SQRT", "SQUARE", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "TANH"}
    | {"RELU", "RELU6", "RELU_N1_TO_1"}
)
COMPARISONS = frozenset({"EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"})
ELEMENTWISE_BINARY = COMPARISONS | (
    {"ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "ATAN2"}
    | {"SQUARED_DIFFERENCE", "LOGICAL_AND", "LOGICAL_OR"}
)


@dataclass(frozen=True, eq=False)
class Quantization:
    scale: Array
    zero_point: Array
    axis: int = 0
    block: int = 0
    """If set, `scale` is [rows, blocks], for so many entries of a row each."""


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    data: Array | None = None
    """A constant's values. They are laid out and cast to `dtype` only as the file is written."""
    maker: Operator | None = None
    quantization: Quantization | None = None
    source: Value | None = None
    """The prepared graph's value whose elements this holds, in some order."""

    @classmethod
    def of(cls, data: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(data, dtype)
        return cls(array.dtype, array.shape, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape

    def known(self) -> Array:
        assert self.data is not None
        return self.data

    def made_by(self, *codes: str) -> Operator | None:
        return self.maker if self.maker and self.maker.code in codes else None

    def __repr__(self) -> str:
        return f"{'' if self.data is None else 'constant '}{self.dtype}{list(self.shape)}"


@dataclass(eq=False, slots=True)
class Operator:
    code: str
    """The name of a builtin operator."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    origin: Origin
    options: dict[str, Any] = field(default_factory=dict)
    """Fields of the schema's options table. A Program stands for its subgraph index."""
    float_only: bool = False
    """Whether the accelerator would miscompute it with int8 weights."""

    def __post_init__(self) -> None:
        for tensor in self.outputs:
            tensor.maker = self

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def bodies(self) -> list[Program]:
        return [*dict.fromkeys(x for x in self.options.values() if isinstance(x, Program))]

    def take_over(self, reader: Operator) -> None:
        """Make the result of an operator that has been fused into this one."""
        self.outputs = [reader.output]
        reader.output.maker = self


@dataclass(eq=False)
class Program:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operators: list[Operator]

    def readers(self) -> defaultdict[Tensor, list[Operator | None]]:
        """Who reads each tensor. None stands for the caller, who reads the outputs."""
        found: defaultdict[Tensor, list[Operator | None]] = defaultdict(list)
        for operator in self.operators:
            for tensor in operator.inputs:
                found[tensor].append(operator)
        for tensor in self.outputs.values():
            found[tensor].append(None)
        return found

    def prune(self) -> None:
        """Drop the operators that no output needs, and those that another has taken over."""
        needed, kept = set(self.outputs.values()), []
        for operator in reversed(self.operators):
            if any(tensor in needed and tensor.maker is operator for tensor in operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]

    def with_subgraphs(self) -> Iterator[Program]:
        yield self
        for operator in self.operators:
            for body in operator.bodies:
                yield from body.with_subgraphs()

    @property
    def front(self) -> Program | None:
        """The one subgraph for the accelerator, where `tail` has split one off."""
        calls = (o.bodies for o in self.operators if o.code == "IF")
        return next((bodies[0] for bodies in calls if len(bodies) == 1), None)


def tensor_names(program: Program) -> dict[Tensor, str]:
    """Ports keep their names. Other tensors are named after the source node that they serve."""
    names = {tensor: name for name, tensor in [*program.outputs.items(), *program.inputs.items()]}
    counts: Counter[str] = Counter()
    for operator in program.operators:
        for tensor in (*operator.inputs, *operator.outputs):
            if tensor not in names:
                counts[operator.origin.name] += 1
                names[tensor] = f"{operator.origin.name};{counts[operator.origin.name]}"
    return names


def listing(program: Program) -> Iterator[str]:
    for index, part in enumerate(program.with_subgraphs()):
        text = {tensor: f"{name!r} {tensor}" for tensor, name in tensor_names(part).items()}
        yield f"subgraph {index}"
        for op in part.operators:
            options = {k: v for k, v in op.options.items() if not isinstance(v, Program)}
            results, reads = (map(text.__getitem__, side) for side in (op.outputs, op.inputs))
            yield line(results, op.code, reads, options, op.origin)
