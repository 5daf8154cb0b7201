"""The converted model's inputs and outputs: pins, shapes and picture options."""

import difflib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgeproof.errors import InputError, Unsupported, listed
from edgeproof.graph import ops
from edgeproof.graph.build import standing_for
from edgeproof.graph.ir import Origin, Value, constant
from edgeproof.graph.ports import Dim, Normalization, Port, Shape
from edgeproof.graph.trace.containers import Item, Listed, Maybe, content, members_of, shape_text
from edgeproof.graph.trace.stacks import Stacked
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input, Output, options_of, stems, whole_of
from edgeproof.sources.dimensions import terms, worked_out
from edgeproof.sources.source import Declared, Source


def check_names(source: Source, profile: Profile) -> None:
    named = [d for port in source.inputs.values() for d in port.dims or () if isinstance(d, str)]
    dimensions = [name for dim in named for name in (dim, *terms(dim))]
    _require_known(profile.pins, [*source.inputs, *dimensions], "input or dimension", source)
    for kind, given, known in (
        ("input", profile.inputs, source.inputs),
        ("output", profile.outputs, source.output_names),
    ):
        sequences = {name for name in known if not _is_tensor(name, source)}
        unnumbered = (name for name in given if whole_of(name, known) not in sequences)
        _require_known(unnumbered, known, kind, source)


def _is_tensor(name: str, source: Source) -> bool:
    return name in source.main.declared and source.main.declared[name].HasField("tensor_type")


def _require_known(names: Iterable[str], known: Iterable[str], kind: str, source: Source) -> None:
    choices = list(dict.fromkeys(known))
    for name in names:
        if name not in choices:
            near = difflib.get_close_matches(name, choices, 1)
            hint = f'Did you mean "{near[0]}"?' if near else f"It has: {listed(choices)}."
            raise InputError(f'{source.name} has no {kind} named "{name}". {hint}')


def pinned(name: str, declared: Declared, value: Any) -> Value:
    if declared.sequence:
        raise InputError(f'input "{name}" is a sequence, so it cannot be pinned to {value}')
    shape = tuple(size if isinstance(size, int) else 1 for size in declared.dims or ())
    with np.errstate(all="ignore"):
        data = np.asarray(float(value) if abs(value) >= 2**63 else value).astype(declared.dtype)
    if declared.dtype.kind in "biu" and data != value:
        raise InputError(f'input "{name}" is {declared.dtype}, so it cannot be pinned to {value}')
    return constant(np.broadcast_to(data, shape))


def contained(
    name: str, containers: Sequence[str], sampled: Collection[str], open_: Callable[[str], Value]
) -> Item:
    """An input, with a tensor NAME_0, NAME_1 and so on for each member that the samples have."""
    if not containers:
        return open_(name)
    if containers[0] == "optional":
        return Maybe(contained(name, containers[1:], sampled, open_), constant(True))
    known = {stem for key in sampled for stem in stems(key)}
    names = list(
        itertools.takewhile(known.__contains__, (f"{name}_{i}" for i in itertools.count()))
    )
    if not names:
        raise InputError(
            f'input "{name}" is a sequence, whose length comes from the samples. '
            f'Give samples with --inputs, keyed "{name}_0", "{name}_1" and so on.'
        )
    return Listed(tuple(contained(member, containers[1:], sampled, open_) for member in names))


def of_any_length(name: str, declared: Declared, profile: Profile) -> Item:
    """A sequence input for which there are no samples. It gives types, and cannot be fed."""
    dims = input_dims(name, declared, profile, None, dynamic=True)
    item = Stacked.of_rows(Value(declared.dtype, (f"{name}_length", *dims)))
    return Maybe(item, constant(True)) if declared.containers[0] == "optional" else item


def numbered(name: str, item: Item) -> Iterator[tuple[str, Value]]:
    """An output's tensors: NAME_0, NAME_1 and so on for a sequence, none for an empty optional."""
    if isinstance(item, Value):
        yield name, item
    elif isinstance(item, Listed | Stacked):
        for index, member in enumerate(members_of(item)):
            yield from numbered(f"{name}_{index}", member)
    elif item.present.data is None:
        raise Unsupported(
            "whether it is there depends on the data", "Return a flag and a tensor in its place."
        )
    elif held := content(item):
        yield from numbered(name, held)


def input_dims(
    name: str,
    declared: Declared,
    profile: Profile,
    sample: Shape | None,
    *,
    dynamic: bool,
    whole: str = "",
) -> Shape:
    """Sizes come from the profile, then the pins, then the samples. A range keeps an axis open."""
    options = options_of(name, whole, profile.inputs, Input())
    given = options.shape or sample or options.max_shape
    dims = declared.dims
    if dims is None:
        if given is None:
            raise _no_shape(name, ("?",))
        dims = (None,) * len(given)
    dims = tuple(pinned_size(size, profile.pins) for size in dims)
    for shape in filter(None, (options.shape, options.min_shape, options.max_shape, sample)):
        if len(shape) != len(dims) or any(
            isinstance(d, int) and d != s for d, s in zip(dims, shape)
        ):
            raise InputError(
                f'input "{name}" has the shape {shape_text(dims)}, '
                f"which {shape_text(shape)} does not fit"
            )
    # A name that one shape uses twice is mostly a placeholder, and no promise of a square.
    symbols = tuple(
        size if isinstance(size, int) or (size and size not in dims[:axis]) else f"{name}_{axis}"
        for axis, size in enumerate(dims)
    )
    if dynamic and options.min_shape and options.max_shape:
        bounds = zip(options.min_shape, options.max_shape, symbols)
        return tuple(low if low == high else symbol for low, high, symbol in bounds)
    if given is None and not dynamic and any(isinstance(size, str) for size in symbols):
        raise _no_shape(name, dims)
    return symbols if given is None else tuple(given)


def pinned_size(size: Dim, pins: Mapping[str, Any]) -> Dim:
    for name in (size, *terms(size)):
        if (
            isinstance(name, str)
            and name in pins
            and (pins[name] % 1 or not 0 < pins[name] < 2**31)
        ):
            raise InputError(f'dimension "{name}" needs a whole number from 1 up, not {pins[name]}')
    return worked_out(size, pins)


def _no_shape(name: str, dims: Shape) -> InputError:
    example = shape_text(tuple(size if isinstance(size, int) else 1 for size in dims))
    return InputError(
        f'input "{name}" has no fixed shape: the model declares {shape_text(dims)}.\n'
        "  The accelerator needs every dimension before it compiles. Give samples with --inputs,\n"
        "  fix a named dimension with --pin NAME=SIZE, or put the sizes in a profile:\n"
        f"      inputs: {{{name}: {{shape: {example}}}}}"
    )


def open_input(name: str, like: Value, options: Input) -> tuple[Port, Value, Value]:
    """The port, the value that the caller feeds, and what the source model's nodes read."""
    port = _port(name, like, options.channels_last)
    if options.dtype:
        _require_picture(port, "dtype")
        normalization = Normalization(options.scale, options.mean, options.std)
        port = replace(port, dtype=options.dtype, normalization=normalization)
    fed = read = Value(np.dtype(port.dtype), port.shape, name=name)
    with standing_for(Origin(name, "input")):
        read = ops.cast(read, like.dtype)
        if port.channels_last:
            read = ops.move_axis(read, -1, 1)
        if port.normalization:
            factor, offset = port.normalization.affine(port.channel_axis, like.rank)
            if offset.size not in (1, like.dims[port.channel_axis]):
                raise InputError(
                    f'input "{name}" has {like.dims[port.channel_axis]} channels, '
                    f"but its mean and std are for {offset.size}"
                )
            read = read * factor + offset
    return port, fed, read


def close_output(name: str, value: Value, options: Output) -> tuple[Port, Value]:
    port = _port(name, value, options.channels_last)
    with standing_for(Origin(name, "output")):
        return port, ops.move_axis(value, 1, -1) if port.channels_last else value


def _port(name: str, value: Value, channels_last: bool) -> Port:
    dims = value.dims
    port = Port(name, value.dtype.name, dims, value.dtype.name, dims)
    if not channels_last:
        return port
    _require_picture(port, "channels_last")
    return replace(port, shape=(dims[0], *dims[2:], dims[1]), channels_last=True)


def _require_picture(port: Port, option: str) -> None:
    if len(port.source_shape) != 4 or (option == "dtype" and "float" not in port.source_dtype):
        raise InputError(
            f'"{option}" is for floating-point pictures of rank 4, but "{port.name}" is '
            f"{port.source_dtype}{shape_text(port.source_shape)}"
        )
