"""Reading an ONNX file as a source."""

import mmap
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgeproof.errors import InputError, Unsupported
from edgeproof.graph.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_NODES, too_deep, too_many_nodes
from edgeproof.graph.protos import NEWEST_OPSET, numpy_type, read_dims
from edgeproof.graph.trace.syntax import Block, FunctionKey, Parser, key_of, standard_opset
from edgeproof.sources.onnx.tensors import Weights
from edgeproof.sources.onnx.wire import without_weights
from edgeproof.sources.source import Declared, Source

_EXPORT = "Export the model to ONNX first"
_FROM_SOURCE = "Give the ONNX model that it was made from"
# How files that get mistaken for a model begin, what they are, and what to do.
_OTHER_FORMATS = (
    (rb"\Z", "is empty", "Copy or export the model again"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model", "Run `git lfs pull`"),
    (
        rb"PK\x03\x04|\x80[\x02-\x05]",
        "is a zip archive or a pickle, such as a PyTorch checkpoint",
        f"{_EXPORT}, as torch.onnx.export does",
    ),
    (rb"....TFL3", "is a LiteRT (.tflite) model", _FROM_SOURCE),
    (rb"....ORTM", "is in ONNX Runtime's own format", _FROM_SOURCE),
    (rb"[fp]trt", "is a TensorRT engine", _FROM_SOURCE),
    (rb"\x89HDF", "is an HDF5 file, such as a Keras model", _EXPORT),
    (rb'GGUF|.{4}\0{4}\{"', "holds weights alone (GGUF or safetensors)", _EXPORT),
    (rb"\x1f\x8b", "is compressed with gzip", "Unpack it"),
    (rb"(?i:\s*<(!doctype|html))", "is a web page", "Download the model file itself"),
    (rb"\x08", "is an ONNX model that is cut short or damaged", "Copy or export it again"),
    (rb"", "is not an ONNX model", _EXPORT),
)


def load_source(path: Path, edit: Callable[[onnx.ModelProto], None] | None = None) -> Source:
    try:
        model = _read(path)
        if edit:
            edit(model)
        return replace(_parse(path, model), edit=edit)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except (InputError, Unsupported) as error:
        raise InputError(f"{path}: {error}") from None


def _read(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("it is not a file. Give the path of the .onnx file itself.")
    with path.open("rb") as file:
        head = file.read(64)
        what, cure = next((w, c) for start, w, c in _OTHER_FORMATS if re.match(start, head, re.S))
        if size > MAX_FILE_BYTES and head.startswith(b"\x08"):
            raise InputError(
                f"it takes {size >> 20:,} MiB, and an ONNX file ends at {MAX_FILE_BYTES >> 20:,}. "
                "Save the model with its weights as external data."
            )
        try:
            if 0 < size <= MAX_FILE_BYTES:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    model = onnx.ModelProto.FromString(without_weights(data))
                # The opset follows the graph, so a file cut between the two still parses.
                if model.graph.output and model.opset_import:
                    return model
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise too_deep() from None
    raise InputError(f"it {what}. {cure}.")


def _parse(path: Path, model: onnx.ModelProto) -> Source:
    weights = Weights(path)
    parser = Parser(standard_opset(model) or NEWEST_OPSET, weights.read)
    main = parser.graph(model.graph)
    functions = {key_of(f.domain, f.name, f.overload): parser.function(f) for f in model.functions}
    if _inlined_size(main, functions, {}, 0) > MAX_NODES:
        raise too_many_nodes("once its functions are inlined")
    inputs = {name: _declared(name, main.declared[name]) for name in main.inputs}
    files = (path, *weights.files)
    return Source(path, parser.opset, main, functions, inputs, files, weights.total_bytes)


def _inlined_size(
    block: Block, functions: Mapping[FunctionKey, Block], known: dict[Block, int], depth: int
) -> int:
    """Counted without inlining, as a few functions that each call the next twice make billions."""
    if depth > MAX_NESTING:
        raise too_deep()
    if block not in known:
        called = [functions[s.key] for s in block.statements if s.key in functions]
        inner = [*called, *(body for s in block.statements for body in s.blocks)]
        sizes = (_inlined_size(body, functions, known, depth + 1) for body in inner)
        known[block] = len(block.statements) + sum(sizes)
    return known[block]


def _declared(name: str, declared: onnx.TypeProto, containers: tuple[str, ...] = ()) -> Declared:
    kind = declared.WhichOneof("value")
    if kind in ("optional_type", "sequence_type"):
        inner = getattr(declared, kind).elem_type
        return _declared(name, inner, (*containers, kind.removesuffix("_type")))
    if kind != "tensor_type" or not declared.tensor_type.elem_type:
        what = "a map, which no target can hold" if kind == "map_type" else "no tensor type"
        raise InputError(f'input "{name}" has {what}. Export the model with tensors as its inputs.')
    tensor = declared.tensor_type
    return Declared(numpy_type(tensor.elem_type), read_dims(tensor), containers)
