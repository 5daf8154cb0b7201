"""What a build needs to know of an .onnx file, and the hints that a converter leaves in it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof_runners.base import DeviceError

_HINTS_KEY = "edgeproof.build"

ShapeRange = Sequence[Sequence[int]]
"""The least shape, the one to tune for, and the greatest."""


Profiles = Mapping[str, Mapping[str, Sequence[int]]]
"""For each signature, its inputs' shapes."""


class ModelRejected(DeviceError):
    """TensorRT's parser refused nodes: the source's name and operator for each, and the reason."""

    def __init__(self, nodes: Sequence[tuple[str, str, str]]) -> None:
        super().__init__(nodes)
        self.nodes = nodes

    def __str__(self) -> str:
        return "; ".join(f'{operator} "{name}": {why}' for name, operator, why in self.nodes)


@dataclass(frozen=True)
class Hints:
    """What ONNX has no words for. It lies in the file's metadata, so that the two cannot part."""

    shapes: Mapping[str, ShapeRange] = field(default_factory=dict)
    fp32_nodes: Sequence[str] = ()
    """The nodes that a builder's FP16 flag must not touch."""
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The source's node name and operator, for each node that has others."""
    gpu_nodes: Sequence[str] = ()
    """The nodes that the DLA would take, and is not to be given."""
    profiles: Profiles = field(default_factory=dict)
    """Each is an optimization profile, in this order. `shapes` then spans them all."""

    @classmethod
    def of(cls, model: Any) -> Hints:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        return cls(**json.loads(metadata.get(_HINTS_KEY, "{}")))

    def append_to(self, model: Path) -> None:
        import onnx

        # Messages that follow one another are read as one, so the weights need no second writing.
        addition = onnx.ModelProto()
        addition.metadata_props.add(key=_HINTS_KEY, value=json.dumps(asdict(self)))
        with model.open("ab") as file:
            file.write(addition.SerializeToString())


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]

    @property
    def is_static(self) -> bool:
        return None not in self.dims


@dataclass(frozen=True)
class Model:
    files: tuple[Path, ...]
    """The model, and then its external data."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: Mapping[str, str]
    """Each node's operator by its name, in the file's order."""
    hints: Hints

    @classmethod
    def read(cls, path: Path) -> Model:
        import onnx

        proto = onnx.load_model_from_string(path.read_bytes())
        graph = proto.graph
        entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
        data = sorted({path.parent / entry.value for entry in entries if entry.key == "location"})
        weights = {tensor.name for tensor in graph.initializer}
        return cls(
            (path, *data),
            tuple(_tensor(value) for value in graph.input if value.name not in weights),
            tuple(map(_tensor, graph.output)),
            {node.name or f"node_of_{node.output[0]}": node.op_type for node in graph.node},
            Hints.of(proto),
        )

    @property
    def is_quantized(self) -> bool:
        return "DequantizeLinear" in self.nodes.values()

    def digest(self, *others: Path) -> str:
        digest = hashlib.sha256()
        for path in (*self.files, *others):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()

    def rejection(self, errors: Iterable[tuple[int | str, str]]) -> ModelRejected:
        """The parser's errors, which give a node's position or name, in the source's terms."""
        names = dict(enumerate(self.nodes))
        found = []
        for node, reason in errors:
            name = node if isinstance(node, str) else names.get(node, self.files[0].name)
            source, operator = self.hints.sources.get(name, (name, self.nodes.get(name, "Model")))
            found.append((source, operator, " ".join(reason.split()).rstrip(".")))
        return ModelRejected(found)

    def shape_input(self, name: str) -> ModelRejected:
        reason = "its values set a shape, and an engine must know their range. Fix them with --pin"
        return ModelRejected([(name, "Input", reason)])


def _tensor(value: Any) -> Tensor:
    from onnx.helper import tensor_dtype_to_np_dtype

    kind = value.type.tensor_type
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in kind.shape.dim)
    return Tensor(value.name, np.dtype(tensor_dtype_to_np_dtype(kind.elem_type)), dims)
