"""Conversions kept by their content."""

import copy
import hashlib
import logging
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from edgeproof.contract import Artifact
from edgeproof.pipeline.stages import Stages
from edgeproof.samples import Samples
from edgeproof.store import Store, sha256
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

_LIBRARIES = (
    "ai-edge-litert",
    "litert-lm-builder",
    "ml_dtypes",
    "numpy",
    "onnx",
    "onnxruntime",
    "pillow",
)
_MEASURING = {"device", "gates", "warmup", "runs", "sustain_s"}
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class _Manifest:
    artifact: Artifact
    files: tuple[str, ...]


@dataclass(frozen=True)
class ConversionCache:
    root: Path

    def convert(self, stages: Stages, folder: Path) -> tuple[Artifact, bool]:
        """Fill an empty folder, and say whether the cache had it.

        The samples' values are part of the key only if the conversion read them.
        """
        log.info("Looking in the cache")
        plain = _key(stages)
        if artifact := self._restore(plain, folder):
            return artifact, True
        calibration = stages.calibration
        calibrated = _digest([plain, _contents(calibration.files if calibration else ())])
        if artifact := self._restore(calibrated, folder):
            return artifact, True
        reads: list[int] = []
        watched = copy.copy(stages)
        watched.calibration = calibration and _watched(calibration, reads)
        artifact = watched.convert(folder, stages.graph)
        try:
            self._store(calibrated if reads else plain, artifact, folder)
        except OSError as error:
            log.warning("The conversion was not cached in %s: %s", self.root, error)
        return artifact, False

    def _restore(self, key: str, folder: Path) -> Artifact | None:
        if not (entry := Store(self.root).find(key)):
            return None
        try:
            manifest = TypeAdapter(_Manifest).validate_json((entry / _MANIFEST).read_bytes())
            for name in manifest.files:
                shutil.copy(entry / name, folder)
        except (OSError, ValueError):
            for file in folder.iterdir():
                file.unlink()
            return None
        return replace(manifest.artifact, path=folder / manifest.artifact.path)

    def _store(self, key: str, artifact: Artifact, folder: Path) -> None:
        with Store(self.root).filling(key) as entry:
            files = tuple(Path(shutil.copy(file, entry)).name for file in folder.iterdir())
            manifest = _Manifest(replace(artifact, path=Path(artifact.path.name)), files)
            (entry / _MANIFEST).write_bytes(to_json(manifest))


def _key(stages: Stages) -> str:
    from importlib.metadata import PackageNotFoundError, version

    versions = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    profile, request, generator = stages.profile, stages.request, stages.source.generator
    return _digest(
        {
            # The code itself, as an install from git keeps its version number between commits.
            "edgeproof": _contents(sorted(Path(__file__).parents[1].rglob("*.py"))),
            "versions": versions,
            "model": _contents(stages.source.files),
            "target": stages.plan.target,
            "pins": [profile.pins, stages.plan.sizes],
            "cut": profile.cut,
            "generate": generator and [profile.generate, generator.stops, generator.vocabulary],
            "inputs": profile.inputs,
            "outputs": {k: v.model_dump(exclude={"gates"}) for k, v in profile.outputs.items()},
            "deployment": request.deployment.model_dump(exclude=_MEASURING),
            "device": request.device,
            "samples": [stages.samples.is_random, dict(stages.samples.shapes)],
            "described": [
                stages.samples.labels and stages.samples.labels.class_names,
                [file.suffix for file in stages.samples.files[:1]],
            ],
            "calibrates": stages.calibration is not None,
        }
    )


def _contents(files: Iterable[Path]) -> list[str]:
    """A sample can be a folder of tensors."""
    leaves = (leaf for f in files for leaf in (sorted(f.rglob("*")) if f.is_dir() else [f]))
    return [sha256(leaf) for leaf in leaves if leaf.is_file()]


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()


def _watched(samples: Samples, reads: list[int]) -> Samples:
    def read(index: int) -> Arrays:
        reads.append(index)
        return samples.read(index)

    return replace(samples, read=read)
