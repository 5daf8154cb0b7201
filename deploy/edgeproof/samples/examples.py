"""Samples from a model's own example inputs, for a run that was given none."""

from collections.abc import Mapping

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.graph.ports import Dim
from edgeproof.samples.random import COUNT
from edgeproof.samples.slots import Slot
from edgeproof.samples.stream import Samples
from edgeproof.sources.source import Source
from edgeproof_runners.base import Arrays


def example_samples(source: Source, slots: Mapping[str, Slot]) -> Samples:
    """They count as random, since an example is mostly noise or zeros, and tells of no range."""
    examples = fitted_examples(source, slots, {})
    count = COUNT if any(map(_is_real, examples.values())) else 0

    def read(index: int) -> Arrays:
        generator = np.random.default_rng(index)
        sample = {k: _varied(x, generator) if index else x for k, x in examples.items()}
        return sample | {
            k: slots[k].normalize(generator.integers(0, 256, x.shape))
            for k, x in examples.items()
            if x.ndim >= 3 and slots[k].takes_pixels
        }

    return Samples(
        "its example inputs" + f" and {count} seeded random samples like them" * bool(count),
        ["example", *(f"random {i}" for i in range(count))],
        read,
        {name: example.shape for name, example in examples.items()},
    )


def fitted_examples(source: Source, slots: Mapping[str, Slot], given: Arrays) -> Arrays:
    """For the inputs that are not `given`: the examples, cut or repeated to the settled sizes."""
    assert source.original
    sizes: dict[Dim, int] = {}
    for name, slot in slots.items():
        options = slot.options
        shape = given[name].shape if name in given else options.shape or options.max_shape
        pairs = zip(source.inputs[name].dims or (), shape or slot.dims or ())
        sizes |= {dim: n for dim, n in pairs if isinstance(dim, str) and isinstance(n, int)}
    fitted = {}
    for name in (name for name in slots if name not in given):
        example = source.original.examples[name]
        for axis, dim in enumerate(source.inputs[name].dims or ()):
            if dim in sizes:
                example = example.take(range(sizes[dim]), axis, mode="wrap")
        fitted[name] = example
    return fitted


def _is_real(array: Array) -> bool:
    return "float" in array.dtype.name


def _varied(example: Array, generator: np.random.Generator) -> Array:
    """Its own values in another order are sure to be valid. Integers may be offsets, so stay."""
    if not _is_real(example) or example.size < 2:
        return example
    if example.min() == example.max():
        return generator.random(example.shape).astype(example.dtype)
    return generator.permutation(example.ravel()).reshape(example.shape)
