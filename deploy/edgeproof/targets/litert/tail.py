"""A model that ends in sizes which depend on the data, with its fixed front still delegated.

A delegate turns down a whole subgraph for one such size. So the front becomes a subgraph of its
own, which an IF always calls, and the writer tells LiteRT to offer no other to the delegate:

    inputs -> IF(true, front, front) -> NON_MAX_SUPPRESSION -> GATHER -> outputs
"""

from edgeproof.graph.ir import Origin
from edgeproof.targets.litert.program import BOOL, PRODUCTS, Operator, Program, Tensor, tensor_names


def is_sized_by_data(operator: Operator) -> bool:
    tensors = (*operator.inputs, *operator.outputs)
    return "_SEGMENT_" in operator.code or not all(x.is_static for x in tensors)


def split_off_front(program: Program) -> None:
    late: set[Tensor] = set()
    for operator in program.operators:
        inner = (
            o for body in operator.bodies for part in body.with_subgraphs() for o in part.operators
        )
        if any(map(is_sized_by_data, (operator, *inner))) or not late.isdisjoint(operator.inputs):
            late.update(operator.outputs)
    early = [o for o in program.operators if o.output not in late and not o.bodies]
    if not late or PRODUCTS.isdisjoint(o.code for o in early):  # It would not pay for its uploads.
        return
    front, tail = _parted(program, late)
    copies = {
        y: Tensor(y.dtype, y.shape, None, None, y.quantization) for y in front.outputs.values()
    }
    for operator in tail:
        operator.inputs = [copies.get(x, x) for x in operator.inputs]
    call = Operator(
        "IF",
        [Tensor.of([True], BOOL), *front.inputs.values()],
        list(copies.values()),
        Origin("the part with fixed sizes", "model"),
        dict.fromkeys(("thenSubgraphIndex", "elseSubgraphIndex"), front),
    )
    program.outputs = {name: copies.get(y, y) for name, y in program.outputs.items()}
    program.operators = [call, *tail]


def _parted(program: Program, late: set[Tensor]) -> tuple[Program, list[Operator]]:
    """What is computed from constants alone goes with whichever part reads it."""
    varying = set(program.inputs.values())
    for operator in program.operators:
        if operator.bodies or not late.isdisjoint(operator.inputs):
            late.update(operator.outputs)
        if not varying.isdisjoint(operator.inputs):
            varying.update(operator.outputs)
    is_early = {y for y in varying - late if y.maker}
    rest = Program({}, program.outputs, [o for o in program.operators if o.output not in is_early])
    rest.prune()
    names = tensor_names(program)
    front = Program({}, {names[y]: y for y in rest.readers() if y in is_early}, program.operators)
    front.prune()
    read = front.readers()
    front.inputs = {name: x for name, x in program.inputs.items() if x in read}
    return front, rest.operators
