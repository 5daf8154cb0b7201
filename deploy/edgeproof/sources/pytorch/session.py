"""A PyTorch model in a child process, which exports it and then runs it on request."""

import logging
import pkgutil
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.profile.naming import ModelName
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.original import Original, Processor
from edgeproof.sources.source import Source
from edgeproof.store import Store
from edgeproof_runners.base import DeviceError
from edgeproof_runners.cache import cache_folder
from edgeproof_runners.child import CallFailed, Child

log = logging.getLogger(__name__)

SERVER = "edgeproof.sources.pytorch.child.server:Server"


class Session:
    """The child lasts as long as the session, or any source that came from it.

    A model that the caller holds stays in the caller's process: its class may not pickle.
    """

    def __init__(self, profile: Profile, held: object = None) -> None:
        self._name = name = ModelName.of(profile.model)
        is_hub = name.kind in ("hub", "folder")
        _require(name, "torch", "onnxscript", *["transformers"] * is_hub)
        if held is None:
            child = start_child()
            self._ask: Callable[..., Any] = child.call
            weakref.finalize(self, child.close)
            self._request("open", name.absolute(), Path.cwd(), profile.trust_remote_code)
        else:
            server = pkgutil.resolve_name(SERVER)()
            self._ask = lambda function, *arguments: getattr(server, function)(*arguments)
            self._request("hold", held)

    def call(self, function: str, *arguments: object) -> Any:
        """Call `module:function` in the child, with the loaded model before the arguments."""
        return self._request("call", function, *arguments)

    def export(self, recipe: str, *arguments: object) -> Source:
        """`recipe` is a function as for `call`, which returns the Program to export."""
        key, original, files = self._request("prepare", recipe, *arguments)
        store = Store(cache_folder("exports"))
        if not store.find(key):
            log.info("Exporting %s to ONNX", self._name.stem)
            with store.filling(key) as folder:
                self._request("write", key, folder / "export.onnx")
        source = load_source(store.root / key / "export.onnx")
        processors = {
            medium: Processor(process=partial(self._request, "process", medium), **facts)
            for medium, facts in self._request("processors").items()
        }
        run = partial(self._request, "run", key)
        return replace(
            source,
            files=(*files, *source.files),
            original=Original(self._name.stem, run=run, processors=processors, **original),
        )

    def _request(self, function: str, *arguments: object) -> Any:
        try:
            return self._ask(function, *arguments)
        except (CallFailed, InputError) as error:
            raise InputError(f"{self._name}: {error}") from error
        except DeviceError as error:
            raise InputError(f"{self._name}: {error}\n  Was it out of memory?") from error


def start_child() -> Child:
    return Child("PyTorch", SERVER)


def _require(name: ModelName, *packages: str) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise InputError(
            f"{name} is a PyTorch model, and reading one needs {' and '.join(missing)}\n"
            "  Install edgeproof with its extra: pip install 'edgeproof[torch]'"
        )
