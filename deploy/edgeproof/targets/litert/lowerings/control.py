"""IF and WHILE, for control flow that depends on the data. They run on the CPU."""

from collections.abc import Sequence

from edgeproof.graph.ir import Graph, Value
from edgeproof.targets.litert.builder import Builder, TensorView, lowers_dynamic
from edgeproof.targets.litert.interface import lowered
from edgeproof.targets.litert.lowerings.dynamic import native, results_like, views_of
from edgeproof.targets.litert.program import DYNAMIC, Operator, Program, Tensor


class _Bodies:
    """A node's subgraphs, which all take the same inputs, and the tensors that it gives them."""

    def __init__(self, b: Builder, given: Sequence[Value], *graphs: Graph) -> None:
        self.b, self.programs = b, list(map(lowered, graphs))
        self.given = [native(b, value) for value in given]

    def passed_in(self, program: Program, constant: Tensor) -> Tensor:
        """A constant as an input, so that LiteRT cannot read it before the subgraph runs."""
        name = f"constant_{len(self.given)}"
        self.given.append(constant)
        for each in self.programs:
            each.inputs[name] = Tensor(constant.dtype, constant.shape)
        return program.inputs[name]

    def sized_late(self, program: Program, x: Tensor, copy: Tensor) -> Operator:
        """A copy whose size LiteRT learns only as it runs."""
        rank = len(x.shape)
        inputs = [x, self.passed_in(program, self.b.ints([0] * rank)), self.b.ints([-1] * rank)]
        return Operator("SLICE", inputs, [copy], self.b.origin)

    def size_inputs_late(self, program: Program) -> None:
        """LiteRT sizes even a subgraph that will not run, and fails if the sizes do not suit it."""
        for name, x in list(program.inputs.items()):
            if not x.is_static:
                program.inputs[name] = Tensor(x.dtype, x.shape)
                program.operators.insert(0, self.sized_late(program, program.inputs[name], x))


@lowers_dynamic("If")
def if_(
    b: Builder, *inputs: Value, then_branch: Graph, else_branch: Graph, captured: int
) -> list[TensorView]:
    bodies = _Bodies(b, inputs, then_branch, else_branch)
    for branch in bodies.programs:
        bodies.size_inputs_late(branch)
        for name, y in branch.outputs.items():
            if y.data is not None:  # IF frees a result that was computed ahead, and crashes.
                branch.outputs[name] = bodies.passed_in(branch, y)
    options = dict(zip(("thenSubgraphIndex", "elseSubgraphIndex"), bodies.programs))
    return views_of(b.emit_many("IF", bodies.given, results_like(b.node.outputs), **options))


@lowers_dynamic("Loop")
def loop(b: Builder, count: None, *inputs: Value, body: Graph, captured: int) -> list[TensorView]:
    """`litert.dynamic` leaves loops with no count and no rows. WHILE returns all that it takes."""
    parameters = dict(list(body.inputs.items())[1:])
    twins = {name: Value(value.dtype, value.dims) for name, value in parameters.items()}
    test = Graph(twins, {"goes_on": next(iter(twins.values()))})
    bodies = _Bodies(b, inputs, test, Graph(parameters, body.outputs))
    trip = bodies.programs[1]
    bodies.size_inputs_late(trip)
    for (name, y), x in zip(trip.outputs.items(), list(trip.inputs.values())):
        if y.is_static and not x.is_static:  # WHILE would miss a growth from no rows to one.
            trip.outputs[name] = Tensor(y.dtype, (DYNAMIC,) * len(y.shape))
            trip.operators.append(bodies.sized_late(trip, y, trip.outputs[name]))
    trip.outputs |= list(trip.inputs.items())[len(trip.outputs) :]
    results = [Tensor(x.dtype, x.shape) for x in trip.inputs.values()]
    options = dict(zip(("condSubgraphIndex", "bodySubgraphIndex"), bodies.programs))
    return views_of(b.emit_many("WHILE", bodies.given, results, **options)[1:])
