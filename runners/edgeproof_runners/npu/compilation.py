"""Compiling a .tflite file, and finding the operator that the compiler fails on without a word."""

import logging
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof_runners.base import DeviceError
from edgeproof_runners.npu.model_file import ModelFile, Subgraph, ends
from edgeproof_runners.npu.toolkit import CompilerFailed, Toolkit

log = logging.getLogger(__name__)

PLAIN, COMPILED = "model.tflite", "model.npu.tflite"


@dataclass(frozen=True)
class Compilation:
    left: Mapping[str, str]
    """The operators that stay on the CPU, by the names of their first results, and why."""
    partitions: int
    """The most that any signature has."""


class Uncompilable(DeviceError):
    def __init__(self, name: str, operator: str, reason: str) -> None:
        super().__init__(f'{operator} "{name}": {reason}')
        self.name, self.operator, self.reason = name, operator, reason


def compile_file(toolkit: Toolkit, model: Path, compiled: Path) -> Compilation:
    log.info("Compiling for the %s", toolkit.soc)
    file, vendor = ModelFile(model), toolkit.vendor
    named = [(tensor, tensor.name) for graph in file.graphs for tensor in graph.tensors]
    changes = [vendor.adapt(graph) for graph in file.graphs]
    own_names = {(t.name or b"").decode(): (name or b"").decode() for t, name in named}
    with TemporaryDirectory(dir=compiled.parent) as scratch:
        if any(changes):
            model = Path(scratch, PLAIN)
            model.write_bytes(file.packed())
        try:
            refusals = toolkit.compile(model, compiled, [graph.index for graph in file.graphs])
        except CompilerFailed as error:
            log.info("Looking for the operator that the compiler fails on")
            reason = f"{vendor.NAME}'s compiler fails on it for the {toolkit.soc}: {error}"
            for graph in file.graphs:
                if operator := _first_failing(graph, toolkit, Path(scratch)):
                    name = own_names[graph.name(operator)]
                    raise Uncompilable(name, graph.code(operator), reason) from None
            raise Uncompilable(compiled.name, "model", reason) from None
    left, graphs = {}, ModelFile(compiled).graphs
    for graph in graphs:
        for operator in (op for op in graph.operators if not graph.is_partition(op)):
            name, code = graph.name(operator), graph.code(operator)
            reason = refusals.get(name, f"{vendor.NAME}'s compiler turns it down")
            left[own_names.get(name, name)] = reason
            tensors = (index for side in ends(operator) for index in side)
            if any(graph.port(i).dtype == "uint16" and graph.is_quantized(i) for i in tensors):
                reason += ", and the CPU cannot take over the NPU's 16-bit values"
                raise Uncompilable(own_names.get(name, name), code, reason)
    return Compilation(left, max(graph.delegation.partitions for graph in graphs))


def _first_failing(graph: Subgraph, toolkit: Toolkit, scratch: Path) -> object:
    """The last operator of the shortest start of the model on which the compiler fails."""

    def fails(last: int) -> bool:
        path = scratch / "start.tflite"
        path.write_bytes(graph.excerpt(graph.operators[: last + 1])[0])
        try:
            toolkit.compile(path, scratch / COMPILED, [0])
        except CompilerFailed as error:
            return error.took_any
        return False

    first = bisect_left(range(len(graph.operators)), True, key=fails)
    return graph.operators[first] if first < len(graph.operators) else None
