"""Running a compiled file as a phone would: partitions on the NPU, and the rest on the CPU."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from edgeproof_runners.base import Arrays
from edgeproof_runners.npu.compiled import CompiledFile, ends
from edgeproof_runners.npu.vendor import Emulated, known_socs


class Emulation:
    def __init__(self, soc: str, path: Path) -> None:
        self._file = file = CompiledFile(path)
        self._inputs, self._outputs = file.interface()
        self._steps: list[tuple[list[int], list[int], Emulated]] = []
        for on_npu, group in groupby(file.operators, file.is_partition):
            if on_npu:
                emulate = known_socs()[soc].emulate
                self._steps += [(*ends(op), emulate(soc, file.partition(op))) for op in group]
            else:
                self._steps.append(_on_cpu(file, list(group)))

    def run(self, sample: Arrays) -> Arrays:
        live = {index: sample[name] for name, index in self._inputs.items()}

        def value(index: int) -> Any:
            return live[index] if index in live else self._file.constant(index)

        for reads, makes, step in self._steps:
            for index, array in zip(makes, step(list(map(value, reads)))):
                live[index] = array.reshape(self._file.port(index).shape)
        return {name: value(index) for name, index in self._outputs.items()}


def _on_cpu(file: CompiledFile, operators: Sequence[Any]) -> tuple[list[int], list[int], Emulated]:
    read, makes = ends(*operators)
    reads = [i for i in dict.fromkeys(read) if i not in makes and file.constant(i) is None]
    interpreter = Interpreter(
        model_content=file.excerpt(operators, reads, makes),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()

    def run(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        for index, array in zip(reads, arrays):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in makes]

    return reads, makes, run
