"""What TensorRT would compute from a float graph and a calibration cache, on the host.

It starts from the two files that are shipped, so a wrong name in the cache shows here too.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.precision.weights.channels import WEIGHTED, channel_axis, to_int8, weight_scales
from edgeproof.targets.tensorrt.int8.cache import CACHE_NAME, read_cache
from edgeproof_runners.base import Job, Measurement, Wrapper


class Int8Simulation(Wrapper):
    """Wraps a runner of .onnx files. A job with no cache beside its model passes through."""

    def run(self, job: Job) -> Measurement:
        cache = job.model.with_name(CACHE_NAME)
        if job.precision != "int8" or not cache.exists():
            return self.inner.run(job)
        model = onnx.load(job.model)
        simulate(model.graph, read_cache(cache))
        path = job.scratch / "simulated.onnx"
        onnx.save(model, path, save_as_external_data=job.model.with_suffix(".onnx.data").exists())
        del model
        # A simulation's time is nobody's latency.
        return replace(self.inner.run(replace(job, model=path, runs=0)), values="simulated")


def simulate(graph: onnx.GraphProto, scales: Mapping[str, float]) -> None:
    """Round the inputs, weights and results of each layer whose tensors all have scales."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    floats = {
        info.name
        for info in (*graph.input, *graph.value_info, *graph.output)
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and info.name not in weights
    }
    nodes: list[onnx.NodeProto] = []
    rounded: set[str] = set()
    serials: Counter[str] = Counter()

    def fresh(name: str) -> str:
        serials[name] += 1
        return f"{name}/int8/{serials[name]}"

    def add(array: np.ndarray, name: str) -> str:
        graph.initializer.append(numpy_helper.from_array(array, fresh(name)))
        return graph.initializer[-1].name

    def rounding(name: str, source: str, result: str) -> list[onnx.NodeProto]:
        grid = [add(np.array(scales[name], np.float32), name), add(np.array(0, np.int8), name)]
        codes = fresh(name)
        return [
            helper.make_node("QuantizeLinear", [source, *grid], [codes]),
            helper.make_node("DequantizeLinear", [codes, *grid], [result]),
        ]

    for node in graph.node:
        tensors = floats.intersection([*node.input, *node.output])
        after = []
        if tensors and tensors <= scales.keys():
            for i, name in enumerate(node.input):
                if name in tensors and name not in rounded:
                    node.input[i] = fresh(name)
                    nodes += rounding(name, name, node.input[i])
                elif i == 1 and node.op_type in WEIGHTED and name in weights:
                    node.input[i] = add(_rounded_weights(node, weights[name]), name)
            for i, name in enumerate(node.output):
                if name in tensors:
                    node.output[i] = fresh(name)
                    after += rounding(name, node.output[i], name)
                    rounded.add(name)
        nodes += [node, *after]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _rounded_weights(node: onnx.NodeProto, tensor: onnx.TensorProto) -> np.ndarray:
    weights = numpy_helper.to_array(tensor)
    attrs = {attribute.name: attribute.i for attribute in node.attribute}
    scales = weight_scales(weights, channel_axis(node.op_type, attrs, weights.ndim))
    return (to_int8(weights, scales) * scales).astype(weights.dtype)
