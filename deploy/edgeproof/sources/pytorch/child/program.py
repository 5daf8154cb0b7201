"""A module with the arguments to call it with, seen as a function of named tensors."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array
from edgeproof_runners.base import Arrays

Tensors = dict[str, torch.Tensor]


@dataclass
class Program:
    """Every tensor among the arguments is an input. All else in them stays as it is."""

    module: torch.nn.Module
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """For each input, the names of the axes whose sizes stay open."""
    saved: torch.export.ExportedProgram | None = None
    """Its graph, where it came as one."""
    outputs: tuple[str, ...] = ()
    """Their names, where a run to find them would be dear."""

    @cached_property
    def inputs(self) -> Tensors:
        """Named as `forward` names them; those within a list or a dict as xs_0 or batch_image."""
        parameters = inspect.signature(self.module.forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names += [f"input_{i}" for i in range(len(names), len(self.args))]
        arguments = [*zip(names, self.args), *self.kwargs.items()]
        found = [leaf for name, value in arguments for leaf in _leaves(name, value)]
        if not found:
            raise InputError("its example inputs hold no tensor. Give torch tensors.")
        return _distinct(found, ())

    @cached_property
    def examples(self) -> Arrays:
        return {name: to_array(tensor) for name, tensor in self.inputs.items()}

    def arguments(self, tensors: Tensors) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = (tensors[name] for name in self.inputs)
        return tree_map_only(torch.Tensor, lambda _: next(given), (self.args, dict(self.kwargs)))

    def __call__(self, feeds: Arrays) -> Arrays:
        """Outputs are named by their keys or fields, or else output, output_0 and so on."""
        args, kwargs = self.arguments({name: to_tensor(feeds[name]) for name in self.inputs})
        with self.evaluating():
            result = self.module(*args, **kwargs)
        found = _leaves("" if _members(result) is not None else "output", result)
        outputs = _distinct(list(found), self.inputs)
        if not outputs:
            raise InputError(
                f"it returns a {type(result).__name__} with no tensor in it. "
                "Return tensors, alone or in a tuple or a dict."
            )
        return {name: to_array(tensor) for name, tensor in outputs.items()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The module may be the caller's, in the middle of its training."""
        modes = {} if self.saved else {part: part.training for part in self.module.modules()}
        try:
            if modes:
                self.module.eval()
            with torch.no_grad():
                yield
        finally:
            for part, mode in modes.items():
                part.training = mode


def _members(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, where its members have names."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {member.name: getattr(value, member.name) for member in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else None


def _leaves(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    members = _members(value)
    if members is None and isinstance(value, list | tuple):
        members = dict(enumerate(value))
    for key, member in (members or {}).items():
        yield from _leaves(f"{name}_{key}" if name else str(key), member)


def _distinct(found: list[tuple[str, torch.Tensor]], taken: Collection[str]) -> Tensors:
    named: Tensors = {}
    for name, tensor in found:
        if tensor.is_complex():
            raise InputError(
                f'"{name}" is complex, which no target can hold. Use torch.view_as_real for it.'
            )
        while name in named or name in taken:
            name += "_out" if name in taken else "_"
        named[name] = tensor
    return named


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy().copy()


def to_tensor(array: Array) -> torch.Tensor:
    """A copy, since a module may write to its input."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))
