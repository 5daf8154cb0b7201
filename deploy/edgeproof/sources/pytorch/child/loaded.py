"""A model that is in memory, from a saved program or from the user's function."""

import copy
import importlib.util
import sys
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.profile.validation import suggest
from edgeproof.sources.pytorch.child.errors import explained
from edgeproof.sources.pytorch.child.program import Program
from edgeproof.store import sha256

_PAIR = "a module and its example inputs, as in `model, (torch.rand(1, 3, 224, 224),)`"
# A saved program can name output classes that importing these registers.
_REGISTRARS = {b"transformers.": "transformers.modeling_outputs"}


@dataclass(kw_only=True)
class Loaded:
    files: tuple[Path, ...] = ()
    identity: str | None = None
    """With the weights, all that decides what it computes. None where only a trace can tell."""
    untrained: Collection[str] = ()
    """Weights that its files lacked, and that are therefore random."""
    origin: str = ""
    classes: tuple[str, ...] = ()
    processors: Mapping[str, Any] = field(default_factory=dict)

    def program(self, profile: Profile) -> Program:
        raise NotImplementedError


@dataclass(kw_only=True)
class Given(Loaded):
    """It comes with its example inputs."""

    given: Program

    def program(self, profile: Profile) -> Program:
        with explained("it fails on its example inputs"):
            first, second = (self.given(self.given.examples) for _ in range(2))
        if not all(np.allclose(first[name], second[name], equal_nan=True) for name in first):
            raise InputError(
                "it gives other results each time for the same inputs, so nothing can be checked\n"
                "  Call eval() before saving it, and pass random numbers and state in as inputs."
            )
        return self.given


def whole(loaded: Loaded, profile: Profile) -> Program:
    """The usual recipe: one call of the model."""
    return loaded.program(profile)


def from_file(path: Path) -> Given:
    remedy = f"Save it again with PyTorch {torch.__version__}, or give net.py:build."
    with explained("PyTorch cannot load it", remedy):
        with zipfile.ZipFile(path) as archive:
            text = b"".join(archive.read(n) for n in archive.namelist() if n.endswith(".json"))
        for mark, module in _REGISTRARS.items():
            if mark in text:
                importlib.import_module(module)
        with path.open("rb") as file:
            saved = torch.export.load(file)
    if saved.example_inputs is None:
        raise InputError("it was saved without its example inputs. Save it again with them.")
    if any(tensor.device.type != "cpu" for tensor in saved.state_dict.values()):
        from torch.export.passes import move_to_device_pass

        saved = move_to_device_pass(saved, "cpu")
    args, kwargs = saved.example_inputs
    program = Program(saved.module(), args, kwargs, saved=saved)
    return Given(files=(path,), identity=sha256(path), given=program)


def from_function(path: Path, name: str) -> Given:
    """The file is imported, so its neighbours are found and its `__main__` block is not run."""
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_loader(path.stem, None, origin=str(path))
    assert spec
    module = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.modules.setdefault(path.stem, module)
    with explained("it cannot be imported"):
        # Compiled here, as cached bytecode misses an edit that is made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    try:
        function = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == path.stem]
        problem = f'it has no function "{name}"' if name else "name the function after the colon"
        raise InputError(
            f"{problem}. {suggest(name, own) if own else ''}\n  It must return {_PAIR}."
        ) from None
    with explained(f"{name}() fails"):
        built = function()  # type: ignore[operator]
    return Given(files=(path,), given=program_of(built))


def program_of(pair: Any) -> Program:
    """From a module, its example inputs and, optionally, the axes that stay open."""
    if not (isinstance(pair, tuple | list) and len(pair) in (2, 3)) or not isinstance(
        pair[0], torch.nn.Module
    ):
        raise InputError(f"edgeproof needs {_PAIR}, but got a {type(pair).__name__}")
    module, inputs, *rest = pair
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("it is TorchScript. Give the module that it was made from.")
    if any(tensor.device.type != "cpu" for tensor in module.state_dict().values()):
        module = copy.deepcopy(module).cpu()
    if isinstance(inputs, Mapping):
        program = Program(module, kwargs=dict(inputs))
    else:
        program = Program(module, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,))
    if rest and rest[0]:
        program.axes = _axes(rest[0], program)
    return program


def _axes(given: Any, program: Program) -> dict[str, dict[int, str]]:
    example = f'{{"{next(iter(program.inputs))}": {{0: "batch"}}}}'
    with explained("its open axes are not understood", f"Give them as in {example}."):
        return {
            name: {
                range(program.inputs[name].ndim)[axis]: getattr(size, "__name__", str(size))
                for axis, size in (axes or {}).items()
            }
            for name, axes in given.items()
        }
