"""Forms that the GPU delegate runs in fewer kernels. They change a result by rounding at most.

The delegate folds an elementwise operator into the kernel before it, and runs a chain of RESHAPEs
and TRANSPOSEs as one kernel if they keep the channels' groups of four whole.
"""

from edgeproof.targets.litert.accelerator import NodeSaving, OperatorSaving, Saving
from edgeproof.targets.litert.gpu.savings import heads, joins, moves, upsampling, weights

NODE_SAVINGS: tuple[NodeSaving, ...] = (
    Saving("A convolution of a picture's interleaved pixels is one with strides", joins.unfocus),
    Saving("Joining a picture's interleaved pixels is one move", joins.as_blocks),
    Saving("A detector's boxes are decoded where they lie", joins.as_polynomial),
)

OPERATOR_SAVINGS: tuple[OperatorSaving, ...] = (
    Saving("Two layers with no activation between them are one", weights.merge_layers),
    Saving("A U-Net's step up merges with the convolution after it", upsampling.merge_step_up),
    Saving("The products that read a norm take on its scale and offset", weights.absorb_norm),
    Saving("Queries, keys and values share one product and one move", heads.join_projections),
    Saving("A convolution over the heads needs no move to join them", heads.read_in_place),
    Saving("Slices that are joined again are one slice, or one lookup", moves.rejoin_slices),
    Saving("Slices that make up a tensor are one SPLIT", moves.split_once),
    Saving("A TRANSPOSE shares a kernel with the RESHAPE beside it", moves.transpose_blocks),
    Saving("A longer constant spares a RESHAPE there and back", moves.stay_in_shape),
    Saving("A RESHAPE to a lower rank is free, unless it comes last", moves.lower_rank_sooner),
)
