"""What an app must know of a model beyond its tensors, and a sample to try it on."""

import base64
from collections.abc import Sequence

from edgeproof.contract import Artifact, Description, Preprocessing
from edgeproof.graph.ports import Port, encoded
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input
from edgeproof.samples.arrays import to_npz
from edgeproof.samples.media import Entry, processors_of
from edgeproof.samples.stream import Samples
from edgeproof.sources.source import Source

_OF_PICTURES = {"scale", "mean", "std", "resize", "channel_order", "dtype"}
_MOST_SAMPLE_BYTES, _MOST_RANDOM_BYTES = 4 << 20, 1 << 14


def describe(
    source: Source, profile: Profile, samples: Samples, ports: tuple[Sequence[Port], Sequence[Port]]
) -> Description:
    """Under the names that the converted model has."""
    inputs, outputs = ports
    processors = processors_of(source)
    own = {found.inputs[0]: found for found in processors.values()}
    are_pictures = any(Entry(file).medium == "picture" for file in samples.files[:1])
    pictures = {}
    for port in inputs:
        given, processor = profile.inputs.get(port.name, Input()), own.get(port.name)
        if processor and processor.options:
            given = given.model_copy(
                update={
                    k: x for k, x in processor.options.items() if k not in given.model_fields_set
                }
            )
        is_picture = are_pictures or given.model_fields_set & _OF_PICTURES
        if len(port.source_shape) == 4 and is_picture:
            sizing = (
                processor.summary if processor and "resize" not in given.model_fields_set else ""
            )
            pictures[port.name_in_file] = _preprocessing(port, given, sizing)
    names = (source.original and source.original.classes) or (
        samples.labels.class_names if samples.labels else ()
    )
    return Description(
        pictures,
        {p.name_in_file: names for p in outputs if names and p.shape[-1:] == (len(names),)},
        {
            port.name_in_file: found.summary
            for found in processors.values()
            for port in inputs
            if port.name in found.inputs and port.name_in_file not in pictures
        },
    )


def _preprocessing(port: Port, given: Input, sizing: str) -> Preprocessing:
    ways = {
        "stretch": "stretch it to this size",
        "crop": f"bring its shorter side to {given.shorter_side or 'fit'}, and cut out the centre",
        "letterbox": f"fit it inside this size, centred, on grey level {given.fill}",
    }
    mean, std = (tuple(x * given.scale for x in values) for values in (given.mean, given.std))
    return Preprocessing(
        3 if port.channels_last else port.channel_axis,
        given.channel_order,
        *(((0.0,), (1.0,)) if port.normalization else (mean, std)),
        "processor" if sizing else given.resize,
        f"as by {sizing}" if sizing else f"{ways[given.resize]} ({given.interpolation})",
    )


def first_sample(samples: Samples, artifact: Artifact) -> str:
    """For `handoff`, unless it is so large, or so plainly random, that another will do."""
    packed = to_npz(encoded(samples.read(0), artifact.inputs))
    fits = len(packed) <= (_MOST_RANDOM_BYTES if samples.is_random else _MOST_SAMPLE_BYTES)
    return base64.b64encode(packed).decode() if fits else ""
