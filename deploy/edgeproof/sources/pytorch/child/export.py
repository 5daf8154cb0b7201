"""A program as an ONNX file."""

import hashlib
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import torch

from edgeproof.errors import InputError
from edgeproof.sources.pytorch.child.errors import explained
from edgeproof.sources.pytorch.child.program import Program, to_tensor

_OPSET = 20  # The first with Gelu.


class Export:
    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def graph(self) -> torch.export.ExportedProgram:
        program = self.program
        if program.saved:
            return program.saved
        tensors = {name: to_tensor(array) for name, array in program.examples.items()}
        shapes = torch.export.ShapesCollection()
        for name, axes in program.axes.items():
            shapes[tensors[name]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        remedy = "Python cannot branch on a tensor's values here: use torch.where or torch.cond."
        with (
            explained("torch.export cannot capture it", remedy),
            program.evaluating(),
            # Or else an example's size of 1 would close its axis.
            torch.fx.experimental._config.patch(backed_size_oblivious=True),
        ):
            args, kwargs = program.arguments(tensors)
            dynamic = shapes if program.axes else None
            return torch.export.export(
                program.module, args, kwargs, dynamic_shapes=dynamic, strict=False
            )

    def fingerprint(self, identity: str | None) -> str:
        """Of what it computes. With no `identity` to go by, that takes a trace."""
        program, module = self.program, self.program.module
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        if identity is None:
            identity = self.graph.graph_module.print_readable(print_output=False)
            tensors |= {k: v for k, v in self.graph.constants.items() if torch.is_tensor(v)}
        ports = [
            (name, x.dtype, [program.axes.get(name, {}).get(i, n) for i, n in enumerate(x.shape)])
            for name, x in program.inputs.items()
        ]
        constants = program.arguments(dict.fromkeys(program.inputs))
        paths = [name for name, _ in module.named_modules()]
        digest = hashlib.sha256(repr((identity, ports, constants, paths)).encode())
        for name, tensor in tensors.items():
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def write(self, path: Path, outputs: Sequence[str], untrained: Collection[str]) -> None:
        from onnx_ir.passes import common

        from edgeproof.sources.pytorch.child import names

        graph = self.graph
        with explained("PyTorch's exporter cannot write it as ONNX", "Replace that operator."):
            # Its optimizer merges nodes of several modules, and repeats what we do later.
            exported = torch.onnx.export(
                graph, dynamo=True, opset_version=_OPSET, optimize=False, verbose=False
            )
        model = exported.model
        common.RemoveUnusedNodesPass()(model)
        names.name_ports(model.graph, self.program, outputs)
        names.name_nodes(model)
        if used := [name for name in untrained if _has_weight(model.graph.initializers, name)]:
            raise InputError(
                f"its files lack {len(used)} of the weights that it reads, "
                f"such as {min(used)}, so those would be random\n"
                "  Correct `architectures` in its config.json, or load it yourself in net.py:build."
            )
        common.ClearMetadataAndDocStringPass()(model)
        exported.save(path, external_data=True)


def _has_weight(initializers: Collection[str], name: str) -> bool:
    """A recipe may have wrapped the model in a module of its own."""
    return any(f".{found}".endswith(f".{name}") for found in initializers)
