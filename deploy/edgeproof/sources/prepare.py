"""From the source model to the graph that every target starts from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from edgeproof.errors import Finding, InputError, Refusal, Unsupported
from edgeproof.graph.build import standing_for
from edgeproof.graph.decompose.contrib import EXPANSIONS
from edgeproof.graph.ir import Graph, Origin, Value
from edgeproof.graph.limits import Budget
from edgeproof.graph.ports import Dim, Port
from edgeproof.graph.printer import shown
from edgeproof.graph.simplify import simplify
from edgeproof.graph.trace.containers import Item
from edgeproof.graph.trace.scope import Scope
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input, Output, options_of
from edgeproof.sources import interface
from edgeproof.sources.source import Declared, Source

Shapes = Mapping[str, tuple[int, ...]]


def prepare(
    source: Source,
    profile: Profile,
    shapes: Shapes,
    *,
    dynamic: bool = False,
    taps: Iterable[str] = (),
) -> Graph:
    """Pin, inline, fold and simplify.

    `shapes` are the samples'. With `dynamic`, a size that nothing fixes stays a symbol, and so does
    one that the profile gives a range. `taps` are tensors of the source to return as well.
    """
    feeds = _Feeds(source, profile, shapes, dynamic)
    scope = feeds.trace({})
    wanted = {name: scope.values.get(name) for name in [*source.output_names, *taps]}
    # A node that no output needs may be refused, and do no harm.
    if None in wanted.values():
        missing = (name for name, item in wanted.items() if item is None)
        raise Refusal(scope.findings or [Finding(n, "tensor", "nothing makes it") for n in missing])

    outputs, ports, findings = {}, [], []
    for whole, item in wanted.items():
        origin = Origin(whole, "output")
        try:
            with standing_for(origin):
                tensors = dict(interface.numbered(whole, item)) if item else {}
        except Unsupported as error:
            findings.append(origin.finding(error.reason, error.remedy))
            continue
        for name, value in tensors.items():
            _require_free(name, whole, wanted)
            options = options_of(name, whole, profile.outputs, Output())
            port, outputs[name] = interface.close_output(name, value, options)
            ports.append(port)
    if findings or not outputs:
        raise Refusal(
            findings or [Finding(name, "output", "it is always empty") for name in wanted]
        )
    notes = tuple(dict.fromkeys(scope.notes))
    graph = Graph(feeds.values, outputs, tuple(feeds.ports), tuple(ports), notes)
    return shown("simplified", simplify(shown("traced", graph)))


def infer_types(
    source: Source, profile: Profile, shapes: Shapes
) -> tuple[Mapping[str, Item | None], list[Finding]]:
    """Each value of the main graph by name, None where it is refused, and the refusals.

    It needs no samples: what they would fix, the length of a sequence included, stays a symbol.
    """
    feeds = _Feeds(source, profile, shapes, dynamic=True)
    unsampled = {
        name: interface.of_any_length(name, declared, profile)
        for name, declared in source.inputs.items()
        if declared.containers.count("sequence") == 1 and not shapes
    }
    scope = feeds.trace(unsampled)
    return scope.values, list(dict.fromkeys(scope.findings))


def _require_free(name: str, whole: str, taken: Iterable[str]) -> None:
    if name != whole and name in taken:
        raise InputError(
            f'a member of the sequence "{whole}" would be named "{name}", which is taken. '
            "Rename one of them in the export."
        )


@dataclass
class _Feeds:
    """The inputs of the prepared graph, gathered as the source's are opened."""

    source: Source
    profile: Profile
    shapes: Shapes
    dynamic: bool
    values: dict[str, Value] = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    sizes: dict[Dim, Dim] = field(default_factory=dict)

    def trace(self, given: Mapping[str, Item]) -> Scope:
        source, pins = self.source, self.profile.pins
        interface.check_names(source, self.profile)
        budget = Budget(source.weight_bytes)
        scope = Scope({**given}, source.functions, self.sizes, budget, EXPANSIONS)
        for name, declared in source.inputs.items():
            if name in pins:
                scope.values[name] = interface.pinned(name, declared, pins[name])
            elif name not in given:
                open_ = partial(self._open, name, declared)
                scope.values[name] = interface.contained(
                    name, declared.containers, self.shapes, open_
                )
        scope.run(source.main)
        return scope

    def _open(self, whole: str, declared: Declared, name: str) -> Value:
        _require_free(name, whole, self.source.inputs)
        sample = self.shapes.get(name)
        dims = interface.input_dims(
            name, declared, self.profile, sample, dynamic=self.dynamic, whole=whole
        )
        self.sizes.update((old, new) for old, new in zip(declared.dims or (), dims) if old)
        options = options_of(name, whole, self.profile.inputs, Input())
        port, self.values[name], read = interface.open_input(
            name, Value(declared.dtype, dims), options
        )
        self.ports.append(port)
        return read
