"""A source model, whatever file it came from. It is never written to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeproof.graph.ports import Shape
from edgeproof.graph.trace.syntax import Block, FunctionKey
from edgeproof.sources.generator import Generator
from edgeproof.sources.original import Original


@dataclass(frozen=True)
class Declared:
    """An input as the file declares it."""

    dtype: np.dtype[Any]
    dims: Shape | None
    containers: tuple[str, ...] = ()
    """What holds the tensors, from the outside in: "sequence" or "optional"."""

    @property
    def sequence(self) -> bool:
        return "sequence" in self.containers


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    opset: int
    main: Block
    functions: Mapping[FunctionKey, Block]
    inputs: Mapping[str, Declared]
    """What the caller must feed."""
    files: tuple[Path, ...]
    """The model and its external data."""
    weight_bytes: int
    edit: Callable[[onnx.ModelProto], None] | None = None
    """What is done to the file's graph each time it is read."""
    original: Original | None = None
    """The PyTorch model that the file was exported from."""
    generator: Generator | None = None
    """Set where the graph is a decoder's whole context: `tokens` in, `logits` out."""

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.original.name if self.original else self.path.name

    @property
    def output_names(self) -> list[str]:
        return list(self.main.outputs)

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The file as ONNX reads it. Conversion has no need of this second copy of the weights."""
        return self.load()

    def load(self) -> onnx.ModelProto:
        model = onnx.load(self.path, format="protobuf", load_external_data=False)
        if self.edit:
            self.edit(model)
        return model
