"""What LiteRT can run in int8, and which tensors must then share a scale."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.precision.activations import fitted
from edgeproof.precision.int8.plan import Int8Plan, Step, plan_int8
from edgeproof.precision.ranges import Range
from edgeproof.targets.litert.costs import products
from edgeproof.targets.litert.fusion import ACTIVATION, ACTIVATIONS
from edgeproof.targets.litert.program import DYNAMIC, FLOAT, Operator, Program, Tensor
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof.targets.litert.writer import write
from edgeproof_runners.base import Arrays
from edgeproof_runners.host.process import LiteRtProcess
from edgeproof_runners.host.vulkan import Driver

_TIMEOUT_S = 1800


class Layer(NamedTuple):
    """Where an operator with weights, which are its input 1, keeps the rest."""

    data: int
    bias: int
    channel_axis: int


LAYERS = {
    "CONV_2D": Layer(0, 2, 0),
    "DEPTHWISE_CONV_2D": Layer(0, 2, 3),
    "FULLY_CONNECTED": Layer(0, 2, 0),
    "TRANSPOSE_CONV": Layer(2, 3, 0),
}
COPIES = frozenset(
    {"RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "CONCATENATION", "TILE"}
    | {"PAD", "PADV2", "MIRROR_PAD", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
    | {"MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
)
"""Their int8 kernels do not rescale, so all their tensors need one scale."""
_REORDERING = ("RESHAPE", "TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
_RESCALING = frozenset(
    {"ADD", "SUB", "MUL", "MEAN", "LOGISTIC", "TANH", "HARD_SWISH"}
    | {"RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU"}
)


def has_weights(op: Operator) -> bool:
    """Whether it is a layer with constant weights that can be int8."""
    if op.code not in LAYERS or op.float_only:
        return False
    parameters = [op.inputs[1], *op.inputs[LAYERS[op.code].bias :]]
    return all(tensor.data is not None and tensor.dtype == FLOAT for tensor in parameters)


def plan_operators(
    program: Program, settings: LiteRtSettings, known: Mapping[str, Range], folder: Path
) -> Int8Plan[Operator, Tensor]:
    """`known` are a quantized source's ranges, by tensor name."""
    region, readers = _between_layers(program), program.readers()

    def step(op: Operator) -> Step[Operator, Tensor]:
        copies, floats = op.code in COPIES, _floats(op.inputs)
        constants = [range_of(x.data) for x in floats if x.data is not None and copies]
        # A maximum needs no room for the minus infinity that pads its input.
        pads = op.code == "PADV2" and all(r and r.code == "MAX_POOL_2D" for r in readers[op.output])
        return Step(
            op,
            op.origin,
            [x for x in floats if x.data is None],
            _floats(op.outputs),
            gains=op in region,
            shared=_activations(op) if copies else (),
            unmeasured=op.outputs if pads else (),
            constants=reduce(operator.or_, constants) if constants else None,
            passes_on=copies or op.code in ("SOFTMAX", "LOGISTIC"),
            carries=op.code not in LAYERS,
            products=products(op),
            floored=[(x, other) for x, other in _rectified(op) if len(readers[x]) == 1],
        )

    steps, observe = list(map(step, program.operators)), partial(_observed, program, folder)
    named = {tensor: _source_name(tensor) for s in steps for tensor in s.tensors}
    given = {tensor: known[name] for tensor, name in named.items() if name in known}
    return plan_int8(
        steps,
        observe,
        settings,
        given,
        requantizes=True,
        spares_head=settings.activations == "int8",
    )


def _source_name(x: Tensor) -> str:
    while not x.source and (move := x.made_by(*_REORDERING)):
        x = move.inputs[0]
    return x.source.name if x.source else ""


def _rectified(op: Operator) -> list[list[Tensor]]:
    is_sum = op.code == "ADD" and op.options.get(ACTIVATION) == ACTIVATIONS["RELU"]
    return [op.inputs, op.inputs[::-1]] if is_sum else []


def _floats(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.dtype == FLOAT]


def _activations(op: Operator) -> list[Tensor]:
    return [tensor for tensor in _floats([*op.inputs, *op.outputs]) if tensor.data is None]


def _between_layers(program: Program) -> set[Operator]:
    """The layers with weights, and whatever can carry int8 all the way from one to another.

    Nothing else gains from it. So norms, softmax and a detector's head, where boxes and scores
    would have to share a scale, stay in float.
    """
    reached: dict[Operator | None, None] = {}
    for op in program.operators:
        if op.output.dtype != FLOAT or any(DYNAMIC in t.shape for t in _activations(op)):
            continue
        makers = [tensor.maker for tensor in _floats(op.inputs) if tensor.data is None]
        carries = op.code in COPIES | _RESCALING and all(maker in reached for maker in makers)
        if makers and (carries or has_weights(op)):
            reached[op] = None
    readers, region = program.readers(), set[Operator]()
    for op in filter(None, reversed(reached)):
        if op.code in LAYERS or any(reader in region for reader in readers[op.output]):
            region.add(op)
    return region


def range_of(constant: Array) -> Range:
    finite = constant[np.isfinite(constant)]
    return Range(float(finite.min(initial=0)), float(finite.max(initial=0)))


def _observed(
    program: Program, folder: Path, tensors: Collection[Tensor], samples: Iterable[Arrays]
) -> Iterator[tuple[Tensor, Array]]:
    """Run the float program itself, as fusion has made tensors that the source does not have."""
    taps = {f"tap {i}": tensor for i, tensor in enumerate(tensors) if tensor.maker}
    if not taps:
        return
    litert = LiteRtProcess(Driver(), _TIMEOUT_S)
    with closing(litert), TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "float.tflite").resolve()
        write(replace(program, outputs=taps), path)
        litert.call("load_on_cpu", path)
        for sample in samples:
            fed = {n: fitted(sample[n], t.shape, t.dtype) for n, t in program.inputs.items()}
            arrays = fed | litert.call("run", fed)
            named = (program.inputs | taps).items()
            yield from ((tensor, arrays[name]) for name, tensor in named if tensor in tensors)
