"""Run the source one node at a time: where ONNX Runtime refuses it whole, or from its middle.

ONNX's own evaluator is slow and has faults of its own, so it gets only the nodes that
ONNX Runtime cannot run.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.checks.kernels import KERNELS, run_kernel
from edgeproof.errors import InputError
from edgeproof.graph.session import open_session
from edgeproof.sources.onnx.wiring import Wiring


class Stepwise:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._weights = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self._wiring = Wiring(model.graph)
        self._sessions: dict[int, Any] = {}
        self.refused: set[str] = set()
        """The operators that went to ONNX's evaluator, or to a kernel of ours."""

    def __call__(self, given: Mapping[str, Any], wanted: Collection[str]) -> list[Any]:
        """Any tensor can be given, and is then not computed."""
        wiring, values = self._wiring, {**self._weights, **given}
        steps = wiring.steps(wanted, given.__contains__)
        readers = Counter([*wanted, *(name for step in steps for name in wiring.reads[step])])
        for step in steps:
            reads = wiring.reads[step]
            results = self._step(step, {name: values[name] for name in reads})
            for name, result in zip(filter(None, wiring.nodes[step].output), results):
                values.setdefault(name, result)
            readers.subtract(reads)
            for name in reads:
                if not readers[name]:
                    del values[name]
        return [values[name] for name in wanted]

    def _step(self, step: int, feeds: dict[str, Any]) -> list[Any]:
        node = self._wiring.nodes[step]
        try:
            if step not in self._sessions:
                # One thread, or each of thousands of sessions would start a pool of its own.
                self._sessions[step] = open_session(self._alone(node, feeds), threads=1)
            return self._sessions[step].run(None, feeds)
        except Exception as refusal:  # Neither library's errors have a common base.
            from onnx.reference import ReferenceEvaluator

            self.refused.add(node.op_type)
            try:
                if node.op_type in KERNELS:
                    return run_kernel(node, [feeds.get(name) for name in node.input])
                return list(ReferenceEvaluator(self._alone(node, feeds)).run(None, feeds))
            except Exception as error:
                raise InputError(
                    f'the source model fails at {node.op_type} "{node.name or node.output[0]}", so '
                    f"there is nothing to check against: {refusal}\nCheck the samples' values "
                    "and shapes. --convert-only converts without a check."
                ) from error

    def _alone(self, node: onnx.NodeProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
        inputs = [helper.make_value_info(name, _type(value)) for name, value in feeds.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        return helper.make_model(
            helper.make_graph([node], "step", inputs, outputs),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )


def _type(value: Any) -> onnx.TypeProto:
    if value is None:
        return helper.make_optional_type_proto(_type(np.float32(0)))
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type(value[0] if value else np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
