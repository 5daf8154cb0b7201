"""TFLite's standard metadata: how pictures are normalized, and what classes are called.

Tables are written by their fields' positions in metadata_schema.fbs, of tensorflow/tflite-support.
"""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from edgeproof.contract import Description, Preprocessing
from edgeproof.targets.litert.program import Program

NAME = "TFLITE_METADATA"
_FEATURE, _IMAGE = 1, 2
_RGB, _GREY = 1, 2
_NORMALIZATION, _AXIS_LABELS = 1, 2
_Table = Mapping[int, Any]


@dataclass(frozen=True)
class Metadata:
    buffer: bytes
    files: Mapping[str, str]

    @classmethod
    def of(cls, program: Program, described: Description) -> "Metadata | None":
        """None where there is nothing to say."""
        if not described.pictures and not described.classes:
            return None
        files = label_files(described)
        labels = dict(zip(described.classes, files))
        inputs = [
            _input(name, x.shape, described.pictures.get(name))
            for name, x in program.inputs.items()
        ]
        outputs = [
            _feature(name) | ({6: [{0: labels[name], 2: _AXIS_LABELS}]} if name in labels else {})
            for name in program.outputs
        ]
        builder = flatbuffers.Builder()
        root = {0: "model", 3: [{2: inputs, 3: outputs}], 7: "1.0.0"}
        builder.Finish(_packed(builder, root), b"M001")
        return cls(bytes(builder.Output()), files)

    def append_files(self, path: Path) -> None:
        """The model doubles as a zip archive. Its entries have no time, to keep its hash."""
        if self.files:
            with zipfile.ZipFile(path, "a") as archive:
                for name, text in self.files.items():
                    archive.writestr(zipfile.ZipInfo(name), text)


def label_files(described: Description) -> dict[str, str]:
    """By file name, in the order of the outputs that have classes."""
    return {
        f"labels{index or ''}.txt": "".join(" ".join(name.split()) + "\n" for name in names)
        for index, names in enumerate(described.classes.values())
    }


def _feature(name: str) -> dict[int, Any]:
    return {0: name, 3: {0: _FEATURE, 1: {}}}


def _input(name: str, shape: Sequence[int], picture: Preprocessing | None) -> _Table:
    table = _feature(name)
    if picture is None:
        return table
    axes = ["batch", "height", "width"]
    axes.insert(picture.channel_axis, "channels")
    table |= {1: f"{picture.channel_order.upper()} pixels. To resize: {picture.sizing}.", 2: axes}
    mean, std = (np.array(x, np.float32) for x in (picture.mean, picture.std))
    table[4] = [{0: _NORMALIZATION, 1: {0: mean, 1: std}}]
    # Readers take an image to be interleaved, and know no BGR.
    colours = {1: _GREY, 3: _RGB if picture.channel_order == "rgb" else None}.get(shape[-1])
    if picture.channel_axis == 3 and colours:
        table[3] = {0: _IMAGE, 1: {0: colours}}
    return table


def _packed(builder: Any, value: Any) -> int:
    """An integer is an enum of one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_packed(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    inner = {slot: _packed(builder, x) for slot, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, field in value.items():
        if slot in inner:
            builder.PrependUOffsetTRelativeSlot(slot, inner[slot], 0)
        else:
            builder.PrependUint8Slot(slot, field, 0)
    return builder.EndObject()
