"""A phone's NPU, as probed with Qualcomm's compiler and emulator.

The compiler says what it takes. This table holds what it takes and then gets wrong, and the forms
that it takes in place of ones that it does not.
"""

from dataclasses import replace
from functools import partial

from edgeproof.targets.litert.accelerator import Accelerator, Fault, OperatorFault, Rule
from edgeproof.targets.litert.npu import floats, integers, structure
from edgeproof.targets.litert.settings import LiteRtSettings

NPU = Accelerator(
    "NPU",
    (
        Rule(
            lambda operator: not all(x.is_static for x in (*operator.inputs, *operator.outputs)),
            "a size depends on the data, and the NPU's compiler would take it for 1",
            "Cut the model before this node, or set padded_nms if it is a NonMaxSuppression.",
        ),
    ),
    buffer_bytes=2 << 30,
    sums_in_half=False,
    node_faults=(Fault("A power that should vanish is noise, and so is 0 ^ 0", floats.tame_power),),
    operator_faults=(
        Fault("EXP is noise below -88, and past half precision's range", floats.clamp_exponent),
        Fault("CAST to bool is false for every value below 1", integers.compare_with_zero),
        Fault("SUM adds integers in float32", integers.add_in_pairs),
        Fault("The compiler takes neither NEG nor SIGN on integers", integers.spell_out_signs),
    ),
    program_faults=(
        Fault("The compiler fails on an output that is an input", structure.copy_passed_inputs),
    ),
    int8_faults=(
        Fault("The compiler takes no table with a scale for each row", structure.keep_table_float),
    ),
)


_UNMIXED: OperatorFault = Fault(
    "The compiler takes int8 weights with float values in a matrix product alone",
    structure.keep_convolution_float,
)
_ZERO_FILLED: OperatorFault = Fault(
    "The compiler pads 16-bit values with zeros alone", structure.pad_with_zeros
)


def table_for(settings: LiteRtSettings) -> Accelerator:
    """The rows that hold in every precision, and those of this one."""
    if settings.precision == "int8":
        is_wide = settings.activations == "int16"
        return replace(NPU, int8_faults=(*NPU.int8_faults, *[_ZERO_FILLED] * is_wide))
    coarse: OperatorFault = Fault(
        "An activation that is merged into the product before it is read from a coarse table",
        partial(floats.part_from_product, gates_too=settings.guards == "always"),
    )
    return replace(
        NPU,
        operator_faults=(*NPU.operator_faults, coarse),
        int8_faults=(*NPU.int8_faults, _UNMIXED),
    )
