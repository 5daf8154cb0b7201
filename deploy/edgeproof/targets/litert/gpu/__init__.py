"""LiteRT's GPU delegate. Each workaround is applied only where its fault could strike."""

from edgeproof.targets.litert.accelerator import Accelerator, Fault
from edgeproof.targets.litert.gpu import constants, int8, lanes, masks, merging, nodes
from edgeproof.targets.litert.gpu.rules import RULES
from edgeproof.targets.litert.gpu.savings import NODE_SAVINGS, OPERATOR_SAVINGS

_LONGEST_NORM = 8192
"""Its entries become channels, and one group of threads takes them all."""

GPU = Accelerator(
    "GPU",
    RULES,
    buffer_bytes=128 << 20,  # What every Vulkan and WebGPU device must take.
    sums_in_half=True,
    variance_cancels=True,
    takes_blocks=True,
    takes_a_front=True,
    fuses_layer_norm=lambda count: count % lanes.LANES == 0 and count <= _LONGEST_NORM,
    node_savings=NODE_SAVINGS,
    operator_savings=OPERATOR_SAVINGS,
    node_faults=(
        Fault(
            "A run-time bias crashes the delegate, and a run-time kernel in groups is wrong",
            nodes.with_run_time_weights,
        ),
        Fault("The delegate's logic takes no constant scalar", nodes.without_known_truth),
        Fault(
            "A shader's power of a negative base is NaN, even where the exponent is whole",
            nodes.signed_power,
        ),
    ),
    operator_faults=(
        Fault(
            "A constant divisor's spare lanes are zeros, as in (rgb - mean) / std",
            lanes.multiply_instead,
        ),
        Fault(
            "NaN in a spare lane reaches the result of a sum along the last axis",
            lanes.clear_spare_lanes,
        ),
        Fault(
            "A spare lane can win ARG_MAX, and TOPK_V2 skips a group that is not full",
            lanes.fill_last_group,
        ),
        Fault(
            "SOFTMAX gives NaN for a row that starts with a whole group of minus infinity",
            lanes.floor_scores,
        ),
        Fault(
            "A result's batch is taken from the operand that is not constant",
            constants.match_constant_batch,
        ),
        Fault(
            "An int32 constant, or a power's scalar base, is read as the second operand",
            constants.keep_operand_order,
        ),
        Fault(
            "A constant int32 scalar reaches the shader as a float32", constants.keep_integer_exact
        ),
        Fault(
            "The delegate merges a pad into the next window, and forgets its value",
            merging.shield_padding,
        ),
        Fault(
            "The delegate drops a pad of channels before an ADD, whatever the other term is",
            merging.shield_padded_term,
        ),
        Fault(
            "A SPLIT and the CONCATENATION of its parts are dropped, whatever the axis and order",
            merging.shield_split,
        ),
        Fault(
            "An operator is folded into a SPLIT though it reads a second part, and nothing runs",
            merging.shield_sibling,
        ),
        Fault(
            "A factor for each channel is merged into a convolution as if that had one group",
            merging.shield_groups,
        ),
        Fault(
            "A constant that widens one channel to several is merged into a product's weights",
            merging.widen_first,
        ),
        Fault(
            "An ADD is merged into the next reduction, which starts from one term alone",
            merging.shield_sum,
        ),
        Fault(
            "Most operators that read one tensor twice are rejected, or crash the delegate",
            merging.separate_twins,
        ),
        Fault("The delegate turns down a STRIDED_SLICE of booleans", masks.slice_as_numbers),
    ),
    program_faults=(
        Fault(
            "An output that is also read is fused away, and one that is an input is zero",
            merging.detach_outputs,
        ),
    ),
    int8_faults=(
        Fault(
            "The delegate ignores the groups of a 1x1 convolution with int8 weights",
            int8.keep_groups_in_float,
        ),
        Fault(
            "The delegate ignores the stride of a 1x1 convolution with int8 weights",
            int8.slice_for_stride,
        ),
    ),
)
