"""What LiteRT's GPU delegate accepts, as probed on the version that we pin."""

from collections.abc import Callable

from edgeproof.targets.litert.accelerator import Rule
from edgeproof.targets.litert.program import ELEMENTWISE_BINARY, ELEMENTWISE_UNARY, Operator, Tensor
from edgeproof.targets.litert.tail import is_sized_by_data

ACCEPTED = frozenset(
    ELEMENTWISE_UNARY
    | ELEMENTWISE_BINARY
    | {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "MAX_POOL_2D", "AVERAGE_POOL_2D"}
    | {"FULLY_CONNECTED", "BATCH_MATMUL", "PRELU", "SOFTMAX", "SELECT_V2", "CAST"}
    | {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"}
    | {"ARG_MAX", "TOPK_V2", "CUMSUM", "GATHER", "EMBEDDING_LOOKUP", "ONE_HOT"}
    | {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "PAD", "PADV2", "MIRROR_PAD"}
    | {"RESHAPE", "TRANSPOSE", "CONCATENATION", "TILE", "REVERSE_V2", "SLICE", "STRIDED_SLICE"}
    | {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "QUANTIZE", "DEQUANTIZE", "RIGHT_SHIFT"}
    | {"DYNAMIC_UPDATE_SLICE", "SPLIT_V"}
)


def _any_tensor(test: Callable[[Tensor], bool]) -> Callable[[Operator], bool]:
    return lambda operator: any(map(test, (*operator.inputs, *operator.outputs)))


RULES = (
    Rule(
        is_sized_by_data,
        "a size depends on the data",
        "Cut the model before this node, or set padded_nms if it is a NonMaxSuppression.",
        whole_model="the delegate takes no model in which a size depends on the data",
    ),
    Rule(
        lambda operator: operator.code in ("IF", "WHILE"),
        "the delegate has no control flow",
        "Fix the condition or the trip count with --pin, so that it is unrolled.",
    ),
    Rule(
        lambda operator: operator.code not in ACCEPTED,
        "the delegate lacks this operator",
        "Move this step to the end of the model, or into the app.",
    ),
    Rule(
        lambda operator: operator.code == "TOPK_V2" and operator.inputs[0].dtype.kind == "i",
        "the delegate ranks floats only",
        "Cast the values to float32 first.",
    ),
    Rule(
        _any_tensor(lambda x: len(x.shape) > 4),
        "a tensor has more than four axes",
        "Merge axes before this node.",
    ),
    Rule(
        _any_tensor(lambda x: x.dtype.name in ("int64", "float64")),
        "the delegate has no 64-bit types",
        "Use float32 or int32.",
    ),
)
