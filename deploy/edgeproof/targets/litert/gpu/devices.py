"""The delegate's table, as a device profile changes it."""

from dataclasses import replace
from functools import partial

from ai_edge_litert import schema_py_generated as schema

from edgeproof.errors import InputError
from edgeproof.profile.android import LiteRt
from edgeproof.profile.validation import suggest
from edgeproof.targets.litert.accelerator import Accelerator, Fault, OperatorFault, Rule
from edgeproof.targets.litert.gpu import GPU, classic, merging
from edgeproof.targets.litert.settings import CLASSIC

_OPERATORS = [name for name in vars(schema.BuiltinOperator) if name.isupper()]
DECOMPOSED = {"GELU": "Gelu", "PRELU": "PRelu", "SOFTMAX": "Softmax"}
"""The operators that are best done without before they are lowered, by their names in ONNX."""
_TWINS: OperatorFault = Fault(
    "It drops a RESHAPE that changes nothing, and fails where that leaves one tensor read twice",
    partial(merging.separate_twins, by_product=True),
)
_MULTIPLIERS: OperatorFault = Fault(
    "It turns down a depthwise convolution that makes several channels of each",
    classic.repeat_channels,
)
_TABLES: OperatorFault = Fault(
    "A GATHER from a constant table is accepted, and then fails the whole delegate",
    classic.look_up_on_the_cpu,
)
_BROADCASTS: OperatorFault = Fault(
    "OpenGL broadcasts only a scalar or a row of channels, and misreads other constants",
    classic.whole_operands,
)


def gpu_of(litert: LiteRt) -> Accelerator:
    for code in (*litert.takes, *litert.refuses, *litert.miscomputes):
        if code not in _OPERATORS:
            raise InputError(f'LiteRT has no operator "{code}"\n  {suggest(code, _OPERATORS)}')
    table = _classic(litert) if litert.is_classic else GPU
    refused = Rule(
        lambda operator: operator.code in litert.refuses,
        "this device turns the operator down",
        "Move this step to the end of the model, or into the app.",
    )
    unwanted = {*litert.refuses, *litert.miscomputes, *["PRELU"] * (not litert.native_prelu)}
    return replace(
        table,
        rules=(*table.rules, refused),
        lacks=table.lacks | {DECOMPOSED[code] for code in unwanted & DECOMPOSED.keys()},
        takes=frozenset(litert.takes),
        miscomputes=frozenset(litert.miscomputes),
        avoids=lambda operator: operator.code in unwanted or table.avoids(operator),
    )


def _classic(litert: LiteRt) -> Accelerator:
    rules = (*classic.RULES, *(classic.OPENGL_RULES if litert.opengl else ()))
    return replace(
        GPU,
        name=CLASSIC,
        rules=(*GPU.rules, *rules),
        avoids=lambda op: (
            (litert.opengl and classic.goes_wrong_on_opengl(op)) or any(x.breaks(op) for x in rules)
        ),
        lacks=frozenset({"Gelu"}),
        takes_blocks=False,
        takes_a_front=False,
        fuses_layer_norm=lambda _: False,
        variance_cancels=False,
        operator_faults=(_TWINS, _MULTIPLIERS, *GPU.operator_faults),
        last_faults=(_TABLES, _BROADCASTS) if litert.opengl else (_TABLES,),
    )
