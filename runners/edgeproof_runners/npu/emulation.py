"""Running a compiled file as a phone would: partitions on the NPU, and the rest on the CPU."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from edgeproof_runners.base import Arrays
from edgeproof_runners.npu.model_file import Subgraph, ends
from edgeproof_runners.npu.vendor import Emulated, known_socs

_Step = tuple[list[int], list[int], Emulated]
"""The tensors that it reads, those that it makes, and how."""


class Emulation:
    def __init__(self, soc: str, graph: Subgraph) -> None:
        self._graph, emulate = graph, known_socs()[soc].emulate
        self._steps: list[_Step] = []
        for on_npu, group in groupby(graph.operators, graph.is_partition):
            if on_npu:
                self._steps += [(*ends(op), emulate(soc, graph.partition(op))) for op in group]
            else:
                self._steps.append(_on_cpu(graph, list(group)))

    def run(self, sample: Arrays) -> Arrays:
        graph = self._graph
        live = {index: sample[name] for name, index in graph.inputs.items()}

        def value(index: int) -> Any:
            return live[index] if index in live else graph.constant(index)

        for reads, makes, step in self._steps:
            for index, array in zip(makes, step(list(map(value, reads)))):
                live[index] = array.reshape(graph.port(index).shape)
        return {name: value(index) for name, index in graph.outputs.items()}


def _on_cpu(graph: Subgraph, operators: Sequence[Any]) -> _Step:
    content, reads, makes = graph.excerpt(operators)
    interpreter = Interpreter(
        model_content=bytes(content),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()

    def run(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        for index, array in zip(reads, arrays):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in makes]

    return reads, makes, run
