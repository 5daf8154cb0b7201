"""The part of a model that lies between named tensors. The reference is cut alike."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from edgeproof.errors import InputError, listed
from edgeproof.graph.ir import Value
from edgeproof.graph.protos import type_proto
from edgeproof.profile.model import Profile
from edgeproof.profile.validation import suggest
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.onnx.wiring import Wiring
from edgeproof.sources.prepare import infer_types
from edgeproof.sources.source import Source


def cut(source: Source, profile: Profile) -> Source:
    """The model's own inputs stay where the kept part still reads them."""
    inputs, outputs = profile.cut.inputs, profile.cut.outputs or source.output_names
    made = [name for statement in source.main.statements for name in statement.outputs if name]
    tensors = dict.fromkeys([*source.inputs, *made])
    for name in (*inputs, *outputs):
        if name not in tensors:
            raise InputError(
                f'cut names "{name}", but {source.name} has no such tensor\n'
                f"  {suggest(name, list(tensors))} `edgeproof inspect --all` lists them."
            )
    inner = [name for name in inputs if name not in source.inputs]
    types = _types(source, profile, inner, outputs)
    part = load_source(source.path, partial(_keep, inner, list(dict.fromkeys(outputs)), types))
    if unread := [name for name in inputs if name not in part.inputs]:
        raise InputError(f"cut has the inputs {listed(unread)}, which none of its outputs needs")
    # PyTorch cannot return an inner tensor, so the export is the reference. Its processors hold.
    original = source.original if part.inputs.keys() <= source.inputs.keys() else None
    return replace(part, files=source.files, original=original and replace(original, run=None))


def _types(
    source: Source, profile: Profile, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, onnx.TypeProto]:
    """An output needs none, unless its node is a plugin. Then the file's declaration serves."""
    declared = source.main.declared
    types = {name: declared[name] for name in (*inputs, *outputs) if name in declared}
    if inputs:
        own = {name: given for name, given in profile.inputs.items() if name in source.inputs}
        whole = profile.model_copy(update={"inputs": own, "outputs": {}, "pins": {}})
        values = infer_types(source, whole, {})[0]
        types |= {n: type_proto(x) for n in inputs if isinstance(x := values.get(n), Value)}
    if untyped := [name for name in inputs if name not in types]:
        raise InputError(
            f"cut has the inputs {listed(untyped)}, whose types cannot be worked out\n"
            "  Declare them in the file's value_info, or cut at a tensor further on."
        )
    return types


def _keep(
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, onnx.TypeProto],
    model: onnx.ModelProto,
) -> None:
    graph, wiring = model.graph, Wiring(model.graph)
    steps = set(wiring.steps(outputs, set(inputs).__contains__))
    read = {*outputs, *(name for step in steps for name in wiring.reads[step])}
    for step in reversed(range(len(graph.node))):
        if step not in steps:
            del graph.node[step]
    for node in graph.node:  # A node that is kept for one result may also make a new input.
        node.output[:] = [f"{name}/unused" if name in inputs else name for name in node.output]
    for entries in (graph.input, graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name not in read:
                del entries[index]
    del graph.output[:]
    for side, names in ((graph.input, [n for n in inputs if n in read]), (graph.output, outputs)):
        side.extend(onnx.ValueInfoProto(name=name, type=types.get(name)) for name in names)
