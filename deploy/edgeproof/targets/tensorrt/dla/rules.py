"""What the DLA takes. The limits come from the device profile; here is how they apply to a node.

Where NVIDIA's documents disagree the strictest is followed, as a wrong "DLA" costs a user more
than a wrong "GPU".
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from edgeproof.graph.arguments import Window, argument, permutation, slice_ranges, windows
from edgeproof.graph.families import QDQ, RESHAPES
from edgeproof.graph.half import overflows
from edgeproof.graph.ir import Node, Value
from edgeproof.profile.dla import Dla

SHUFFLES = RESHAPES | {"Transpose"}
FLAT = Window(size=1, count=1, kernel=1, stride=1, dilation=1, before=0, after=0)

_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Abs")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Max", "Min", "Div", "Pow")
_BY_PROFILE = ("Div", "Pow", "Min", "ReduceMax", "GlobalMaxPool")
_PRODUCTS = ("Gemm", "MatMul")
_WRAPPED_AT_LOW_RANK = {*_ACTIVATIONS, *_ELEMENTWISE, "Clip"}
_NEAREST_FORMS = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}

_MOVE_OUT = "Move it to the model's start or end, or out of the model."
_NORM = "Train with BatchNormalization, which folds into the convolution."
_REMEDIES = {
    **dict.fromkeys(("Gelu", "Erf"), "Allow GELU's tanh form with `approximate: [gelu]`."),
    **dict.fromkeys(("Elu", "Selu", "Celu"), "Allow a near form with `approximate: [elu]`."),
    "Softplus": "Allow a near form with `approximate: [softplus]`.",
    "Mish": "Allow a near form with `approximate: [mish]`.",
    "LayerNormalization": "Allow a near form with `approximate: [layer_norm]`.",
    **{f"{kind}Normalization": _NORM for kind in ("Instance", "Group", "RMS")},
    "Softsign": "Train with ReLU, PReLU, SiLU or HardSwish.",
}


@dataclass(frozen=True)
class Objection:
    reason: str
    remedy: str
    wrapped: bool = False
    """The layer itself runs on the DLA, but only between reshapes on the GPU."""


AVOIDED = Objection(
    "the device's profile keeps this operator off its DLA", "Train with another operator."
)
Objections = Iterator[Objection]


def objection(node: Node, dla: Dla) -> Objection | None:
    """The first limit that a node breaks."""
    return next(_objections(node, dla), None)


def has_rules(op: str) -> bool:
    return op in _RULES


def fits(shape: Sequence[int], dla: Dla) -> bool:
    return len(shape) == 4 and 0 < min(shape) <= max(shape) <= dla.size and shape[0] <= dla.batch


def activations(node: Node) -> list[Value]:
    return [value for value in (*node.operands, *node.outputs) if value.data is None]


def buffer_banks(channels: int, width: int, down: Window, across: Window) -> int:
    """What a convolution takes of the buffer in half precision, which any layer may fall to."""
    weights = math.ceil(channels * down.kernel * across.kernel * 2 / 32768)
    row_entries = math.ceil(math.ceil(channels * 2 / 32) * width / 4)
    return weights + math.ceil(row_entries * down.extent / 256)


def window_attributes(moves: Sequence[Window]) -> dict[str, Any]:
    """With explicit padding."""
    dilations = [window.dilation for window in moves]
    return {
        "kernel_shape": [window.kernel for window in moves],
        "strides": [window.stride for window in moves],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": [window.before for window in moves] + [window.after for window in moves],
    }


def constant_layers(node: Node) -> list[Value]:
    """The operands that the parser makes layers of, which only the GPU has."""
    is_operand = node.op in (*_ELEMENTWISE, "Concat")
    return [value for value in node.operands if is_operand and value.data is not None]


def meets_reshape(value: Value, reader: Node) -> bool:
    """Whether a tensor runs between a Reshape and a Slice or Concat, in either direction."""
    ends = {value.node.op if value.node else "", reader.op}
    return "Reshape" in ends and not ends.isdisjoint(("Slice", "Split", "Concat"))


def _objections(node: Node, dla: Dla) -> Objections:
    tensors = activations(node)
    if dynamic := next((value for value in tensors if not value.is_static), None):
        yield Objection(
            f"the shape {list(dynamic.dims)} is only known at run time",
            "Fix the inputs that it depends on with --pin, or do this step outside the model.",
        )
    yield from _operator(node, dla)
    for value in tensors:
        if value.dtype.kind != "f":
            yield Objection(f"the DLA does not compute in {value.dtype}", _MOVE_OUT)
    for value in tensors:
        shape = value.shape
        batch = math.prod(shape[:-3])
        yield from _above("batch", batch, dla.batch, "Use a smaller batch.")
        yield from _above("axis", max(shape[-3:], default=1), dla.size, _smaller_axes(dla))
        if 0 in shape:
            yield Objection("one of its tensors is empty", "Give every input an element.")
    mib = sum(math.prod(value.shape) for value in tensors) * 2 >> 20
    yield from _above("memory in MiB", mib, dla.memory_mib, "Use a smaller batch or picture.")
    if (
        node.op not in _PRODUCTS
        and (rank := next((v.rank for v in tensors if v.rank != 4), 4)) != 4
    ):
        wrapped = node.op in _WRAPPED_AT_LOW_RANK and max(value.rank for value in tensors) <= 4
        yield Objection(
            f"it has a tensor of rank {rank}, and the DLA takes rank 4",
            "`edgeproof dla` rewrites to rank 4, but for --keep-io-shapes and run-time shapes.",
            wrapped and not any(_RULES[node.op](node, dla)),
        )
    yield from _RULES[node.op](node, dla)


def _operator(node: Node, dla: Dla) -> Objections:
    if node.op in dla.avoid:
        yield AVOIDED
    elif node.op in QDQ:
        yield Objection(
            "the DLA takes no Q/DQ nodes",
            "Use --precision int8, which turns them into the scales that it does take.",
        )
    elif node.op in _BY_PROFILE and node.op not in dla.confirmed and node.op in dla.unconfirmed:
        yield Objection(
            f"{node.op} is in only some of NVIDIA's lists for this DLA",
            f"If your board takes it, add `dla: {{confirmed: [{node.op}]}}` to its profile.",
        )
    elif node.op not in _RULES or (node.op in _BY_PROFILE and node.op not in dla.confirmed):
        yield Objection(f"the DLA has no {node.op}", _REMEDIES.get(node.op, _MOVE_OUT))


def _smaller_axes(dla: Dla) -> str:
    return f"Use a smaller input, or a size that is the product of two up to {dla.size}."


def _above(what: str, found: float, limit: int, remedy: str = "") -> Objections:
    if found > limit:
        yield Objection(
            f"its {what} is {found:g}, and the DLA's limit is {limit}",
            remedy or f"Train with a smaller {what}.",
        )


def _constant_parameters(node: Node, _: Dla) -> Objections:
    for value in node.operands[1:]:
        if value.data is None:
            yield Objection(
                f'its input "{value.name}" is only known at run time',
                "Make it a constant, in the export or with --pin.",
            )


def _elementwise(node: Node, _: Dla) -> Objections:
    if len(node.operands) != 2:
        yield Objection("the DLA takes two operands at a time", "Chain the operator.")
    result = node.outputs[0].shape
    for value in node.operands:
        if not broadcasts(value, result):
            yield Objection(
                f"it broadcasts {list(value.shape)} to {list(result)}, and the DLA repeats only "
                "one value for each channel or sample",
                "Expand the operand first.",
            )
        if overflows(value.data):
            yield Objection(
                "its constant is past 65504, where half precision ends",
                "For a mask, use -10000.",
            )


def broadcasts(operand: Value, result: tuple[int, ...]) -> bool:
    """Whether an operand is NCHW, NC11 or N111. A constant can also serve every sample."""
    n, *rest = (1,) * (4 - len(result)) + result
    batch, *own = (1,) * (4 - operand.rank) + operand.shape
    shared = batch == n or operand.data is not None
    return shared and own in (rest, [rest[0], 1, 1], [1, 1, 1])


def _product(node: Node, _: Dla) -> Objections:
    if node.operands[1].data is None or node.operands[1].rank > 2:
        yield Objection(
            "the DLA multiplies only by a constant matrix",
            "`edgeproof inspect --target dla` suggests a cut that leaves it out.",
        )
    yield Objection(
        "it becomes a convolution between two reshapes on the GPU",
        "`edgeproof dla` writes it as a convolution.",
        wrapped=node.operands[0].rank == 2 and not any(v.data is None for v in node.operands[1:]),
    )


def _conv(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    for window in windows(node):
        yield from _above("kernel", window.kernel, dla.conv_kernel)
        yield from _above("stride", window.stride, dla.conv_stride)
        yield from _above("dilation", window.dilation, dla.conv_dilation)
        most = min(dla.conv_pad, window.kernel - 1)
        yield from _above("padding", max(window.before, window.after), most)
    _, channels, _, width = node.operands[0].shape
    if (banks := buffer_banks(channels, width, *windows(node))) > dla.buffer_banks:
        yield Objection(
            f"its rows take {banks} banks of the convolution buffer, which has {dla.buffer_banks}",
            "Use narrower rows or fewer channels. Height is free.",
        )


def _deconv(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    yield from _above("group count", node.attrs.get("group", 1), 1)
    for window in windows(node):
        yield from _above("kernel", window.kernel, dla.deconv_kernel)
        yield from _above("stride", window.stride, dla.deconv_kernel)
        yield from _above("dilation", window.dilation, 1)
        pads = (window.before, window.after, *node.attrs.get("output_padding", ()))
        yield from _above("padding", max(map(abs, pads)), 0)


def _pool(node: Node, dla: Dla) -> Objections:
    counts_padding = node.op == "MaxPool" or node.attrs.get("count_include_pad")
    for window in windows(node):
        yield from _above("window", window.kernel, dla.pool_kernel)
        yield from _above("stride", window.stride, dla.pool_stride)
        yield from _above("dilation", window.dilation, 1)
        yield from _above("padding", max(window.before, window.after), dla.pool_pad)
        if window.reach > window.after:
            yield Objection("its last window passes the padding", "Pad in place of ceil_mode.")
        if (window.before or window.after) and not counts_padding:
            yield Objection("its average leaves out the padding", "Set count_include_pad.")


def _clip(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    low, high = (v.known().item() if v else None for v in (argument(node, 1), argument(node, 2)))
    if low != 0 or high is None or not 1 <= high <= dla.clip_bound:
        yield Objection(
            f"it clips to ({low}, {high}), and the DLA from 0 to a bound of 1 to {dla.clip_bound}",
            "Write it with Max.",
        )


def _prelu(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    if node.operands[1].rank != 4:
        yield Objection("its slope has a lower rank than its input", "Give the slope rank 4.")
    yield from _elementwise(node, dla)


def _concat(node: Node, _: Dla) -> Objections:
    if node.attrs["axis"] % 4 != 1 or len(node.operands) < 2:
        yield Objection("the DLA joins only two or more tensors, by channel", "Transpose first.")


def _resize(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    mode = node.attrs.get("mode", "nearest")
    coordinates = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    rounding = node.attrs.get("nearest_mode", "round_prefer_floor")
    remedy = "Enlarge by a whole factor, nearest or bilinear, without align_corners."
    nearest = mode == "nearest" and (coordinates, rounding) in _NEAREST_FORMS
    if not nearest and (mode, coordinates) != ("linear", "half_pixel"):
        yield Objection(f"the DLA has no {mode} resize with {coordinates} coordinates", remedy)
    given = argument(node, 2)
    scales = given.known().tolist() if given else []
    if len(scales) != 4 or scales[:2] != [1, 1] or any(scale % 1 for scale in scales):
        yield Objection("the DLA resizes only by whole scales of height and width", remedy)
    yield from _above("scale", max(scales), dla.nearest_scale if nearest else dla.linear_scale)


def _softmax(node: Node, dla: Dla) -> Objections:
    shape, axis = node.outputs[0].shape, node.attrs.get("axis", -1) % 4
    if axis == 0:
        yield _ON_BATCH
    if not is_one_vector(node):
        yield from _above("length", shape[axis], dla.softmax_length, _MOVE_OUT)


def is_one_vector(softmax: Node) -> bool:
    """Whether a Softmax has one vector for each sample. The DLA approximates any other."""
    dims, axis = softmax.outputs[0].dims, softmax.attrs.get("axis", -1) % 4
    return all(dims[other] == 1 for other in (1, 2, 3) if other != axis)


_ON_BATCH = Objection("it involves the batch axis", "Keep the batch first, and samples apart.")


def _keeps_batch(node: Node, dla: Dla) -> Objections:
    yield from _constant_parameters(node, dla)
    moved = node.op == "Transpose" and permutation(node)[0] != 0
    if moved or any(value.shape[0] != node.operands[0].shape[0] for value in node.outputs):
        yield _ON_BATCH


def _slice(node: Node, dla: Dla) -> Objections:
    yield from _keeps_batch(node, dla)
    if steps := {kept.step for kept in slice_ranges(node).values()} - {1}:
        yield Objection(f"it steps by {steps.pop()}, and the DLA by 1", "Use a strided pool.")


def _lrn(node: Node, dla: Dla) -> Objections:
    if (size := node.attrs["size"]) not in dla.lrn_sizes:
        yield Objection(f"its size is {size}, not one of {list(dla.lrn_sizes)}", _NORM)


_RULES: dict[str, Callable[[Node, Dla], Objections]] = {
    **dict.fromkeys((*_ACTIVATIONS, "BatchNormalization", "GlobalMaxPool"), _constant_parameters),
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("Reshape", "Transpose", "Split", "ReduceMax"), _keeps_batch),
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "ConvTranspose": _deconv,
    "LRN": _lrn,
    "PRelu": _prelu,
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": _softmax,
}
