"""Small .tflite files written straight from the schema, so that no converter is involved."""

from __future__ import annotations

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof_runners import litert


class Subgraph:
    def __init__(self, model: schema.ModelT) -> None:
        self.model = model
        self.proto = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(model.subgraphs)
        model.subgraphs.append(self.proto)

    def tensor(self, name: str, shape=(1, 4), dtype="float32", buffer=0) -> int:
        """A size of -1 depends on the data."""
        self.proto.tensors.append(
            schema.TensorT(
                name=name,
                shape=[abs(size) for size in shape],
                shapeSignature=list(shape),
                type=getattr(schema.TensorType, dtype.upper()),
                buffer=buffer,
                hasRank=True,
            )
        )
        return len(self.proto.tensors) - 1

    def input(self, name: str, shape=(1, 4), dtype="float32") -> int:
        self.proto.inputs.append(self.tensor(name, shape, dtype))
        return self.proto.inputs[-1]

    def constant(self, value, dtype="float32") -> int:
        array = np.array(value, dtype)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor("constant", array.shape, dtype, len(self.model.buffers) - 1)

    def op(self, kind: str, *inputs: int, name="", shape=(1, 4), dtype="float32", options=None):
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        result = self.tensor(name or kind.lower(), shape, dtype)
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, list(inputs), [result])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
        self.proto.operators.append(operator)
        return result

    def returns(self, *tensors: int) -> int:
        self.proto.outputs = list(tensors)
        return self.index


def write(path: Path, body, signatures=("serving_default",)) -> Path:
    """Write the model that `body` builds in the main subgraph."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    main = Subgraph(model)
    body(main)
    inputs, outputs = (
        [schema.TensorMapT(main.proto.tensors[i].name, i) for i in side]
        for side in (main.proto.inputs, main.proto.outputs)
    )
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, key) for key in signatures]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def third(g: Subgraph) -> None:
    """y = |x| / 3, which half precision cannot hold."""
    g.returns(g.op("MUL", g.op("ABS", g.input("x")), g.constant(1 / 3), name="y"))


def partly_rejected(g: Subgraph) -> None:
    """y = -clip(|-x|, 0, 1): the GPU lacks RELU_0_TO_1, and takes only the longer side of it."""
    clipped = g.op("RELU_0_TO_1", g.op("ABS", g.op("NEG", g.input("x"))))
    g.returns(g.op("NEG", clipped, name="y"))


def wholly_rejected(g: Subgraph) -> None:
    g.returns(g.op("RELU_0_TO_1", g.input("x"), name="y"))


def computed_bias(g: Subgraph) -> None:
    """The GPU delegate aborts on it."""
    x = g.input("x")
    bias = g.op("RESHAPE", x, g.constant([4], "int32"), shape=(4,))
    options = schema.FullyConnectedOptionsT()
    g.returns(g.op("FULLY_CONNECTED", x, g.constant(np.eye(4)), bias, options=options))


def _positives(g: Subgraph) -> int:
    x = g.op("NEG", g.op("NEG", g.input("x")))
    mask = g.op("GREATER", x, g.constant(0), dtype="bool")
    where = g.op("WHERE", mask, shape=(-1, 2), dtype="int64")
    return g.op("GATHER_ND", x, where, name="positives", shape=(-1,))


def positives(g: Subgraph) -> None:
    g.returns(_positives(g))


def sum_of_positives(g: Subgraph) -> None:
    """The output's shape is fixed, but a shape on the way to it depends on the data."""
    axis = g.constant([0], "int32")
    options = schema.ReducerOptionsT()
    g.returns(g.op("SUM", _positives(g), axis, name="y", shape=(), options=options))


def _sum_is(g: Subgraph, comparison: str, x: int, bound: float) -> int:
    axes = g.constant([0, 1], "int32")
    total = g.op("SUM", x, axes, shape=(), options=schema.ReducerOptionsT())
    return g.op(comparison, total, g.constant(bound), shape=(), dtype="bool")


def branch(g: Subgraph) -> None:
    """y = x * x if sum(x) > 0 else -x"""
    x = g.input("x")
    arms = [Subgraph(g.model), Subgraph(g.model)]
    indices = [a.returns(a.op(kind, a.input("x"))) for a, kind in zip(arms, ("SQUARE", "NEG"))]
    condition = _sum_is(g, "GREATER", x, 0)
    g.returns(g.op("IF", condition, x, name="y", options=schema.IfOptionsT(*indices)))


def loop(g: Subgraph) -> None:
    """y = |x|, doubled until its sum reaches 100."""
    test, body = Subgraph(g.model), Subgraph(g.model)
    options = schema.WhileOptionsT(
        test.returns(_sum_is(test, "LESS", test.input("x"), 100)),
        body.returns(body.op("MUL", body.input("x"), body.constant(2))),
    )
    g.returns(g.op("WHILE", g.op("ABS", g.input("x")), name="y", options=options))


X = np.array([[1, -2, 3, -0.5]], np.float32)
MODELS = {  # name: (body, the same in NumPy, (nodes, on the GPU, partitions), rejected)
    "whole": (third, lambda x: abs(x) / 3, (2, 2, 1), []),
    "part": (partly_rejected, lambda x: -abs(x).clip(0, 1), (4, 2, 1), ["RELU_0_TO_1"]),
    "none": (wholly_rejected, lambda x: x.clip(0, 1), (1, 0, 0), ["RELU_0_TO_1"]),
    "if": (branch, lambda x: x * x if x.sum() > 0 else -x, (5, 4, 3), ["IF"]),
    "while": (loop, lambda x: abs(x) * 16, (5, 4, 3), ["WHILE"]),
    "dynamic_output": (positives, lambda x: x[x > 0], (5, 0, 0), [litert.WHOLE_MODEL]),
    "dynamic_inside": (
        sum_of_positives,
        lambda x: x[x > 0].sum(),
        (6, 0, 0),
        [litert.WHOLE_MODEL],
    ),
}
SAMPLES = [X, -abs(X), abs(X), X]
