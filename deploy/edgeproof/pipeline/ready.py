"""Another tool's .tflite file or engine, matched to the source model's inputs and outputs."""

import math
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.contract import Artifact, Placement
from edgeproof.errors import InputError
from edgeproof.graph.ports import Normalization, Port
from edgeproof.profile.base import TargetName
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input, Output
from edgeproof_runners.base import Arrays

_ENGINES = (".engine", ".plan", ".trt")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]


def is_tflite(path: Path) -> bool:
    return path.suffix.lower() == ".tflite"


def is_ready(path: Path) -> bool:
    return is_tflite(path) or path.suffix.lower() in _ENGINES


def unknown_placement(target: TargetName) -> Placement:
    """Our rules say nothing of a file that we did not write."""
    return Placement("predicted", "DLA" if target == "dla" else "GPU", (), 0, 0)


def check_kind(path: Path, target: TargetName) -> None:
    if not is_ready(path) or is_tflite(path) != (target == "android"):
        wanted = "a .tflite file" if target == "android" else f"an engine ({', '.join(_ENGINES)})"
        raise InputError(f"{path}: the {target} target takes {wanted}")


def adopt(
    path: Path, target: TargetName, profile: Profile, sample: Arrays, result: Arrays, folder: Path
) -> Artifact:
    """`sample` and `result` are an input and an output of the source."""
    check_kind(path, target)
    inputs, outputs = _tensors(sample), _tensors(result)
    # Only TensorRT on the device can open an engine, and it keeps the source's interface.
    its_inputs, its_outputs = tflite_interface(path) if is_tflite(path) else (inputs, outputs)
    if len(its_inputs) != len(inputs):
        raise InputError(
            f"{path} takes {_listed(its_inputs)}, but the source takes {_listed(inputs)}\n"
            "  Pin the inputs that it holds as constants."
        )
    input_names = _match(path, inputs, its_inputs)
    output_names = _match(path, outputs, its_outputs)
    copy = folder / ("model.tflite" if is_tflite(path) else "model.engine")
    shutil.copyfile(path, copy)
    return Artifact(
        copy,
        tuple(
            _port(path, name, own, inputs[name], its_inputs[own], profile.inputs.get(name, Input()))
            for name, own in input_names.items()
        ),
        tuple(
            _port(
                path,
                name,
                own,
                outputs[name],
                its_outputs[own],
                profile.outputs.get(name, Output()),
            )
            for name, own in output_names.items()
        ),
        unknown_placement(target),
    )


def tflite_interface(path: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The inputs and outputs, under the names that the runners use."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        interpreter = Interpreter(str(path))
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a .tflite file that LiteRT can load: {error}") from error
    if len(keys := list(interpreter.get_signature_list())) != 1:
        has = f"{len(keys)} signatures ({', '.join(keys)})" if keys else "no signature"
        raise InputError(
            f"{path} has {has}, and a file is checked through its one signature\n"
            "  Convert the model again with exactly one."
        )
    signature = interpreter.get_signature_runner()
    sides = [signature.get_input_details(), signature.get_output_details()]
    inputs, outputs = (
        {k: Tensor(np.dtype(t["dtype"]).name, tuple(t["shape"].tolist())) for k, t in side.items()}
        for side in sides
    )
    return inputs, outputs


def _tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: Tensor(array.dtype.name, array.shape) for name, array in arrays.items()}


def _listed(tensors: Mapping[str, Tensor]) -> str:
    return ", ".join(f'"{name}" {list(tensor.shape)}' for name, tensor in tensors.items())


def _match(path: Path, ours: Mapping[str, Tensor], its: Mapping[str, Tensor]) -> dict[str, str]:
    """Pair by name, then by name without its punctuation, then by size, but never by a guess."""
    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda a, b: a == b,
        lambda a, b: _plain(a) == _plain(b),
        lambda a, b: math.prod(ours[a].shape) == math.prod(its[b].shape),
    )
    pairs: dict[str, str] = {}
    for fits in tests:
        left, free = [a for a in ours if a not in pairs], its.keys() - pairs.values()
        for name in left:
            found = [b for b in free if fits(name, b)]
            if len(found) == 1 and sum(fits(a, found[0]) for a in left) == 1:
                pairs[name] = found[0]
    if unpaired := {name: tensor for name, tensor in ours.items() if name not in pairs}:
        raise InputError(
            f"{path}: cannot tell which of {_listed(its)} stands for the source's "
            f"{_listed(unpaired)}\n  Convert it with the ONNX names kept, and the samples' shapes."
        )
    return {name: pairs[name] for name in ours}


def _plain(name: str) -> str:
    return re.sub(r"^serving_default_|:\d+$|[\W_]", "", name).lower()


def _port(
    path: Path, name: str, its_name: str, source: Tensor, own: Tensor, options: Input | Output
) -> Port:
    shape = source.shape
    moved = (*shape[:1], *shape[2:], *shape[1:2])
    channels_last = own.shape == moved and (moved != shape or options.channels_last)
    pixels = None
    if isinstance(options, Input) and options.dtype == own.dtype:
        pixels = Normalization(options.scale, options.mean, options.std)
    if math.prod(own.shape) != math.prod(shape):
        raise InputError(
            f'{path} has {list(own.shape)} for "{name}", but the source has {list(shape)}\n'
            "  Give samples of the shape that the file was converted for."
        )
    if ("float" in own.dtype) != ("float" in source.dtype) and not pixels:
        raise InputError(
            f'{path} has {own.dtype} for "{name}", but the source has {source.dtype}\n'
            "  Convert it with floating-point inputs and outputs or, for an input of raw pixels, "
            "say `dtype: uint8` in the profile."
        )
    return Port(
        name,
        source.dtype,
        shape,
        own.dtype,
        own.shape,
        channels_last,
        pixels,
        renamed="" if its_name == name else its_name,
    )
