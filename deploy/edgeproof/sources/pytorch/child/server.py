"""What a session can ask of its child."""

import hashlib
import inspect
import os
import pkgutil
import random
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgeproof.graph.ports import Shape
from edgeproof.profile.naming import ModelName
from edgeproof.sources.pytorch.child import loaded
from edgeproof.sources.pytorch.child.errors import explained
from edgeproof.sources.pytorch.child.export import Export
from edgeproof.sources.pytorch.child.vision import import_torchvision
from edgeproof.store import sha256
from edgeproof_runners.base import Arrays


class Server:
    _loaded: loaded.Loaded

    def __init__(self) -> None:
        self._exports: dict[str, tuple[Export, tuple[str, ...]]] = {}

    def open(self, name: ModelName, folder: Path, trust_remote_code: bool) -> None:
        """The user's code runs in the user's folder, from which it must not shadow a library."""
        sys.path[:] = [str(Path(entry).absolute()) for entry in sys.path]
        os.chdir(folder)
        with explained("torchvision cannot be imported", "Install the one for this PyTorch."):
            import_torchvision()
        # Weights that the code leaves random are then the same in every run.
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        if name.kind == "program":
            self._loaded = loaded.from_file(name.path)
        elif name.kind == "function":
            sys.path.append(str(folder))
            self._loaded = loaded.from_function(name.path, name.detail)
        else:
            from edgeproof.sources.pytorch.child.hub import from_hub

            self._loaded = from_hub(name, trust_remote_code)

    def hold(self, pair: object) -> None:
        self._loaded = loaded.Given(given=loaded.program_of(pair))

    def call(self, function: str, *arguments: object) -> Any:
        return pkgutil.resolve_name(function)(self._loaded, *arguments)

    def prepare(
        self, recipe: str, *arguments: object
    ) -> tuple[str, dict[str, Any], tuple[Path, ...]]:
        """The export's key, the fields of its Original, and the files that it comes from."""
        export = Export(self.call(recipe, *arguments))
        program = export.program
        with explained("it fails on its example inputs"):
            outputs = program.outputs or tuple(program(program.examples))
        code = [
            *Path(__file__).parent.glob("*.py"),
            Path(inspect.getfile(pkgutil.resolve_name(recipe))),
        ]
        parts = (
            export.fingerprint(self._loaded.identity),
            recipe,
            outputs,
            sorted(sha256(file) for file in code),
            [version(package) for package in ("torch", "onnxscript", "onnx_ir")],
        )
        key = hashlib.sha256(repr(parts).encode()).hexdigest()
        self._exports[key] = export, outputs
        tensors = (*program.inputs.values(), *program.module.parameters())
        original = {
            "description": f"{self._loaded.origin or 'the source model'} "
            f"in PyTorch {torch.__version__} on the CPU",
            "examples": program.examples,
            "classes": self._loaded.classes,
            "is_half": any(t.dtype in (torch.float16, torch.bfloat16) for t in tensors),
        }
        return key, original, self._loaded.files

    def write(self, key: str, path: Path) -> None:
        export, outputs = self._exports[key]
        export.write(path, outputs, self._loaded.untrained)

    def run(self, key: str, feeds: Arrays) -> Arrays:
        with explained("it fails on a sample", "Check the samples' shapes and values."):
            return self._exports[key][0].program(feeds)

    def processors(self) -> dict[str, dict[str, Any]]:
        return {medium: found.facts() for medium, found in self._loaded.processors.items()}

    def process(self, medium: str, sample: Any, shape: Shape) -> Arrays:
        with explained("its processor fails on a sample"):
            return self._loaded.processors[medium](sample, shape)
