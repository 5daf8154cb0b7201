"""LiteRT's interpreter, which unlike CompiledModel returns outputs of data-dependent shape."""

from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from edgeproof_runners.base import Arrays


class CpuModel:
    def __init__(self, path: Path, key: str | None = None) -> None:
        self._interpreter = Interpreter(str(path), num_threads=1)
        self.node_count = len(self._interpreter._get_ops_details())
        # Tensors go by index: calling the signature would fail on an input named "self".
        signature = self._interpreter.get_signature_runner(
            key or next(iter(self._interpreter.get_signature_list()), None)
        )
        self._inputs = signature.get_input_details()
        self._outputs = signature.get_output_details()
        self._subgraph, self._core = signature._subgraph_index, self._interpreter._interpreter
        del signature  # The interpreter does nothing while this refers to it.
        self._core.AllocateTensors(self._subgraph)

    def is_dynamic(self) -> bool:
        return any(-1 in t["shape_signature"] for t in self._interpreter.get_tensor_details())

    def run(self, sample: Arrays) -> Arrays:
        for name, port in self._inputs.items():
            self._core.SetTensor(port["index"], sample[name], self._subgraph)
        self._core.Invoke(self._subgraph)
        return {
            name: self._core.GetTensor(port["index"], self._subgraph)
            for name, port in self._outputs.items()
        }
