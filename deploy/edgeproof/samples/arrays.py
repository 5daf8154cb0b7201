"""Samples saved by NumPy, and those in ONNX's test folders."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeproof.errors import InputError
from edgeproof.samples.sequences import flattened
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.sources.source import Declared

MAX_BYTES = 1 << 30
_DAMAGED = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_numpy(path: Path, sole_input: str | None) -> Arrays:
    """An archive's arrays by name, or a lone array as the model's only input."""
    try:
        with path.open("rb") as file:
            _check_size(path.stat().st_size)
            saved = np.load(file, allow_pickle=False)
            if not isinstance(saved, np.ndarray):
                _check_size(sum(member.file_size for member in saved.zip.infolist()))
                return {name: np.asarray(saved[name]) for name in saved.files}
    except _DAMAGED as error:
        if "pickle" in str(error):
            raise InputError(
                "it holds pickled objects or is no NumPy file. A pickle can run code, so it is "
                "never read. Save plain arrays with numpy.savez(path, **{name: array})."
            ) from error
        raise InputError(
            f"it is empty, cut short or damaged ({error}). Save it again with numpy.savez."
        ) from error
    if sole_input is None:
        raise InputError(
            "it holds one array with no name, but the model does not have exactly one input. "
            "Save all inputs with numpy.savez(path, **{name: array})."
        )
    return {sole_input: saved}


def _check_size(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"it holds {count / 2**30:.1f} GiB, and one sample may have {MAX_BYTES >> 30} GiB. "
            "Several samples go in a folder, one file each."
        )


def read_test_data(folder: Path, inputs: Mapping[str, Declared]) -> Arrays:
    """Read `input_N.pb`, which is for the input that it names, or else for the Nth."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import numpy_helper

    sample: Arrays = {}
    for position, (name, declared) in enumerate(inputs.items()):
        path = folder / f"input_{position}.pb"
        if not path.exists():
            continue
        try:
            if declared.containers[:1] == ("sequence",):
                value: Any = numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
            elif declared.containers:
                value = numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
            else:
                tensor = onnx.load_tensor(path)
                name = tensor.name if tensor.name in inputs else name
                value = numpy_helper.to_array(tensor, str(folder))
            sample |= flattened([name], [value])
        except (DecodeError, TypeError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(
                f"{path.name} is not an ONNX tensor ({error}). Save it with onnx.save_tensor."
            ) from error
    return sample


def to_npz(arrays: Arrays) -> bytes:
    """np.savez takes names as keywords, so it cannot store "file", and it stamps the time."""
    with io.BytesIO() as packed:
        with zipfile.ZipFile(packed, "w") as archive:
            for name, array in arrays.items():
                np.save(member := io.BytesIO(), array)
                entry = zipfile.ZipInfo(f"{name}.npy")
                archive.writestr(entry, member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
        return packed.getvalue()
