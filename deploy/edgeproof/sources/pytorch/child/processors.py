"""A Hugging Face model's own preprocessing, with each result brought to a settled shape."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from edgeproof.graph.ports import Shape
from edgeproof_runners.base import Arrays

_SENTENCE = "A quick brown fox jumps over the lazy dog."
_EXAMPLE_TOKENS, _EXAMPLE_SECONDS = 24, 2
_EXAMPLE_PICTURE = (480, 640, 3)
_TOLD = ("size", "crop_size", "crop_pct", "resample", "interpolation", "sampling_rate")


@dataclass
class Preprocessing:
    part: Any
    """The tokenizer, image processor or feature extractor."""
    accepted: Collection[str]
    """The names of the model's arguments."""
    config: Any

    def __call__(self, sample: Any, shape: Shape = ()) -> Arrays:
        made = self.process(sample, tuple(n if isinstance(n, int) else None for n in shape))
        return {name: np.asarray(made[name]) for name in self.accepted if name in made}

    def process(self, sample: Any, shape: tuple[int | None, ...]) -> Mapping[str, Any]:
        raise NotImplementedError

    def example(self, shape: Shape = ()) -> Arrays:
        raise NotImplementedError

    def open_axes(self) -> dict[str, dict[int, str]]:
        """The axes that grow with a sample."""
        return {}

    def facts(self) -> dict[str, Any]:
        """The fields of a Processor."""
        own = getattr(self.part, "data_config", None) or vars(self.part)
        settings = ", ".join(f"{key} {_plain(own[key])}" for key in _TOLD if own.get(key))
        return {
            "inputs": tuple(sorted(self.example(), key=lambda name: "mask" in name)),
            "summary": type(self.part).__name__ + f" ({settings})" * bool(settings),
        }


def _plain(setting: Any) -> object:
    sizes = getattr(setting, "__dataclass_fields__", None)
    return (
        {k: x for k, x in vars(setting).items() if x}
        if sizes
        else getattr(setting, "name", setting)
    )


class Text(Preprocessing):
    @cached_property
    def longest(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or 1 << 30
        return min(self.part.model_max_length, positions)

    def process(self, sample: Any, shape: tuple[int | None, ...]) -> Mapping[str, Any]:
        length = shape[1] if shape else None
        return self.part(
            *sample,
            padding="max_length" if length else False,
            truncation=True,
            max_length=length or self.longest,
            return_tensors="np",
        )

    def example(self, shape: Shape = ()) -> Arrays:
        return self([_SENTENCE], (1, min(_EXAMPLE_TOKENS, self.longest)))

    def open_axes(self) -> dict[str, dict[int, str]]:
        return {name: {1: "sequence_length"} for name in self.example()}

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"longest": self.longest}


class Sound(Preprocessing):
    def process(self, sample: Any, shape: tuple[int | None, ...]) -> Mapping[str, Any]:
        options = {"sampling_rate": self.part.sampling_rate, "return_tensors": "np"}
        if shape and (axis := self._time_axis) and shape[axis]:
            options |= {"padding": "max_length", "truncation": True, "max_length": shape[axis]}
        return self.part(sample, **options)

    def example(self, shape: Shape = (), seconds: int = _EXAMPLE_SECONDS) -> Arrays:
        noise = np.random.default_rng(0).normal(0, 0.1, seconds * self.part.sampling_rate)
        return self(noise.astype(np.float32))

    @cached_property
    def _growing(self) -> dict[str, list[int]]:
        """Some extractors, such as Whisper's, pad every clip to one length themselves."""
        short, long = self.example(seconds=1), self.example()
        return {
            k: np.flatnonzero(np.subtract(long[k].shape, short[k].shape)).tolist() for k in long
        }

    @property
    def _time_axis(self) -> int | None:
        return next(iter(self._growing[self.part.model_input_names[0]]), None)

    def open_axes(self) -> dict[str, dict[int, str]]:
        return {name: dict.fromkeys(axes, "audio_length") for name, axes in self._growing.items()}

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"sampling_rate": self.part.sampling_rate}


class Pictures(Preprocessing):
    def process(self, sample: Any, shape: tuple[int | None, ...]) -> Mapping[str, Any]:
        """The processor chooses the size. If the model is to have another, it only normalizes."""
        picture = Image.fromarray(sample)
        made = self.part(picture, return_tensors="pt")
        own = tuple(made["pixel_values"].shape[-2:])
        height, width = (asked or size for asked, size in zip(shape[-2:] or own, own))
        if (height, width) == own:
            return made
        stretched = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
        options = self._normalization
        if options["channel_order"] == "bgr":
            stretched = stretched[..., ::-1]
        values = (stretched / options["scale"] - options["mean"]) / options["std"]
        masks = {k: np.ones((1, height, width), np.int64) for k in made if k == "pixel_mask"}
        return {"pixel_values": np.moveaxis(values, -1, 0)[None].astype(np.float32), **masks}

    def example(self, shape: Shape = ()) -> Arrays:
        pixels = np.random.default_rng(0).integers(0, 256, _EXAMPLE_PICTURE, np.uint8)
        return self(pixels, shape)

    @cached_property
    def _normalization(self) -> dict[str, Any]:
        """Measured, because each family of processors has its own keys for this."""

        def centre(*colour: int) -> Any:
            values = self(np.full(_EXAMPLE_PICTURE, colour, np.uint8))["pixel_values"]
            height, width = values.shape[-2:]
            return values.reshape(-1, *values.shape[-3:])[0, :, height // 2, width // 2]

        black, white, red = centre(0, 0, 0), centre(255, 255, 255), centre(255, 0, 0)
        std = 1 / (white.astype(float) - black)
        return {
            "scale": 255.0,
            "mean": tuple(float(f"{0.0 - value:.5g}") for value in black * std),
            "std": tuple(float(f"{value:.5g}") for value in std),
            "channel_order": "bgr" if np.argmax(np.abs(red - black)) == 2 else "rgb",
        }

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"options": self._normalization}
