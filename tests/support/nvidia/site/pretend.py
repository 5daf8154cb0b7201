"""What the stand-ins for TensorRT and trtexec share: an "engine" that ONNX Runtime computes.

The layouts follow NvInferRuntimeBase.h. The layer list and the log follow a Jetson AGX Orin's.
"""

import json
import struct
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

DLA_OPERATORS = {"Conv", "Relu", "Add", "Mul", "Sigmoid", "MaxPool"}
UNKNOWN_OPERATORS = {"Det", "Asinh"}
TYPES = {"fp32": "float32", "fp16": "float16"}


def laid_out(array, layout):
    if layout == "chw":
        return array.ravel()
    n, c, h, w = array.shape
    if layout == "dla_linear":
        return np.pad(array, [(0, 0)] * 3 + [(0, -w % (64 // array.itemsize))]).ravel()
    if layout == "dla_hwc4":
        channels = {1: 1, 3: 4, 4: 4}[c]
        row = 64 // channels // array.itemsize
        padded = np.pad(array, [(0, 0), (0, channels - c), (0, 0), (0, -w % row)])
        return padded.transpose(0, 2, 3, 1).ravel()
    vector = int(layout[3:] or 1)
    padded = np.pad(array, [(0, 0), (0, -c % vector), (0, 0), (0, 0)])
    if layout.startswith("hwc"):
        return padded.transpose(0, 2, 3, 1).ravel()
    return padded.reshape(n, -1, vector, h, w).transpose(0, 1, 3, 4, 2).ravel()


@dataclass
class Tensor:
    name: str
    dims: tuple
    source_dtype: str
    dtype: str
    layout: str = "chw"
    scale: float = 0

    def written(self, array):
        if self.scale:
            array = np.clip(np.rint(array / self.scale), -128, 127)
        return array.astype(self.dtype)

    def nbytes(self, shape):
        return laid_out(np.zeros(shape, self.dtype), self.layout).nbytes

    def read(self, data, shape):
        """Find each element by laying out a tensor that marks only it; a digit at a time."""
        flat = np.frombuffer(data, self.dtype)
        index = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        if self.layout != "chw":
            digits = [(index + 1) // 100**place % 100 for place in range(3)]
            marks = [laid_out(d.astype(self.dtype), self.layout).astype(int) for d in digits]
            index = np.argsort(sum(m * 100**place for place, m in enumerate(marks)))[-index.size :]
        return (flat[index].reshape(shape) * (self.scale or 1)).astype(self.source_dtype)


@dataclass
class Engine:
    model: bytes
    nodes: list
    inputs: list
    outputs: list
    dla: bool = False
    ranges: dict = field(default_factory=dict)
    profiles: list = field(default_factory=list)
    refused: set = field(default_factory=set)

    @classmethod
    def parse(cls, path, major):
        import onnx

        model = onnx.load(path)

        def tensor(value):
            kind = value.type.tensor_type
            dims = tuple(d.dim_value if d.HasField("dim_value") else -1 for d in kind.shape.dim)
            dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)).name
            return Tensor(
                value.name, dims, dtype, "int32" if (dtype, major) == ("int64", 8) else dtype
            )

        graph = model.graph
        nodes = [(node.name, node.op_type) for node in graph.node]
        ports = [list(map(tensor, values)) for values in (graph.input, graph.output)]
        return cls(model.SerializeToString(), nodes, *ports)

    def refuse(self, refuses=(), conv_kernel=32):
        import onnx

        for node in onnx.load_from_string(self.model).graph.node:
            kernel = [n for a in node.attribute if a.name == "kernel_shape" for n in a.ints]
            if node.op_type in refuses or max(kernel, default=1) > conv_kernel:
                self.refused.add(node.name)

    def unknown(self):
        return [(i, *node) for i, node in enumerate(self.nodes) if node[1] in UNKNOWN_OPERATORS]

    def use_profile(self, index):
        self.ranges = self.profiles[index] if self.profiles or index else {}

    def accepts(self, name, shape):
        dims = next(tensor.dims for tensor in self.inputs if tensor.name == name)
        low, _, high = self.ranges.get(name, [dims] * 3)
        return len(shape) == len(low) and all(a <= n <= b for a, n, b in zip(low, shape, high))

    def compute(self, feeds):
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        results = ort.InferenceSession(self.model, options).run(None, feeds)
        return [tensor.written(result) for tensor, result in zip(self.outputs, results)]

    def _runs(self):
        def is_taken(node):
            return self.dla and node[1] in DLA_OPERATORS and node[0] not in self.refused

        for on_dla, run in groupby(self.nodes, is_taken):
            names = [name for name, _ in run]
            yield on_dla, f"{{ForeignNode[{names[0]}...{names[-1]}]}}", names

    def layers(self):
        found = [("Reformatting CopyNode for Input Tensor 0", "Reformat")]
        for on_dla, loadable, names in self._runs():
            found += [(loadable, "DLA")] if on_dla else [(name, "PointWiseV2") for name in names]
        return [{"Name": name, "LayerType": kind} for name, kind in found]

    def layer_info(self, detailed=True):
        layers = [layer if detailed else layer["Name"] for layer in self.layers()]
        return json.dumps({"Layers": layers, "Bindings": []})

    def log(self):
        """Pairs of a severity and a message."""
        switch = "Unsupported on DLA. Switching this layer's device type to GPU."
        for on_dla, loadable, names in self._runs() if self.dla else ():
            if on_dla:
                rows = "".join(f"\nLayer(CONVOLUTION): {n}, Precision: Half, a -> b" for n in names)
                yield "V", f"{loadable}: DLA Network Layer Information:{rows}"
                continue
            for name in names:
                yield "W", f"{name}: Unary operation is not supported on DLA."
                yield "W", f"Layer '{name}' (UNARY): {switch}"


def scales(cache, number):
    header, *rows = cache.splitlines()
    assert header == f"TRT-{number}-EntropyCalibration2", "the builder would ignore this cache"
    pairs = (row.rsplit(": ", 1) for row in rows)
    return {name: struct.unpack(">f", bytes.fromhex(digits))[0] for name, digits in pairs}
