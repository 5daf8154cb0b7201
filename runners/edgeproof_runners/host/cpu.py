"""LiteRT's interpreter, which unlike CompiledModel returns outputs of data-dependent shape."""

from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from edgeproof_runners.base import Arrays


class CpuModel:
    def __init__(self, path: Path) -> None:
        self._interpreter = Interpreter(str(path), num_threads=1)
        self.node_count = len(self._interpreter._get_ops_details())
        # Tensors go by index: calling the signature would fail on an input named "self".
        signature = self._interpreter.get_signature_runner()
        self._inputs = signature.get_input_details()
        self._outputs = signature.get_output_details()
        del signature  # The interpreter does nothing while this refers to it.
        self._interpreter.allocate_tensors()

    def is_dynamic(self) -> bool:
        return any(-1 in t["shape_signature"] for t in self._interpreter.get_tensor_details())

    def run(self, sample: Arrays) -> Arrays:
        for name, port in self._inputs.items():
            self._interpreter.set_tensor(port["index"], sample[name])
        self._interpreter.invoke()
        return {
            name: self._interpreter.get_tensor(port["index"])
            for name, port in self._outputs.items()
        }
