"""Ports under other names. The profile, the samples and the gates keep the source's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from edgeproof.contract import Artifact, Request, Variant
from edgeproof.errors import InputError
from edgeproof.graph.ir import Graph
from edgeproof.graph.ports import Port
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input, Output, stems

T = TypeVar("T")


@dataclass(frozen=True)
class Renaming:
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]

    @classmethod
    def of(cls, graph: Graph, profile: Profile) -> "Renaming":
        inputs = {name: _new_name(name, profile.inputs) for name in graph.inputs}
        outputs = {name: _new_name(name, profile.outputs) for name in graph.outputs}
        names = [*inputs.items(), *outputs.items()]
        for old, new in names:
            if any(new == taken and old != other for other, taken in names):
                raise InputError(f'rename would give two ports the name "{new}". Choose another.')
        return cls(inputs, outputs)

    def graph(self, graph: Graph) -> Graph:
        return replace(
            graph,
            inputs=_keyed(graph.inputs, self.inputs),
            outputs=_keyed(graph.outputs, self.outputs),
            input_ports=_ports(graph.input_ports, self.inputs),
            output_ports=_ports(graph.output_ports, self.outputs),
        )

    def variant(self, variant: Variant) -> Variant:
        shapes = _keyed(variant.shapes, self.inputs)
        return replace(variant, graph=self.graph(variant.graph), shapes=shapes)

    def marked(self, inputs: Iterable[Port]) -> list[Port]:
        """For encoding samples under the new names."""
        return [replace(port, renamed=self.inputs.get(port.name, "")) for port in inputs]

    def marked_outputs(self, outputs: Iterable[Port]) -> list[Port]:
        return [replace(port, renamed=self.outputs.get(port.name, "")) for port in outputs]

    def request(self, request: Request) -> Request:
        inputs = _keyed(request.profile.inputs, self.inputs)
        return replace(request, profile=request.profile.model_copy(update={"inputs": inputs}))

    def artifact(self, artifact: Artifact) -> Artifact:
        """Its ports under the source's names again, each with the one that the file has."""

        def restored(ports: Iterable[Port], names: Mapping[str, str]) -> tuple[Port, ...]:
            old = {new: old for old, new in names.items() if new != old}
            return tuple(
                replace(p, name=old[p.name], renamed=p.name) if p.name in old else p for p in ports
            )

        signatures = (
            replace(
                s, inputs=restored(s.inputs, self.inputs), outputs=restored(s.outputs, self.outputs)
            )
            for s in artifact.signatures
        )
        return replace(
            artifact,
            inputs=restored(artifact.inputs, self.inputs),
            outputs=restored(artifact.outputs, self.outputs),
            signatures=tuple(signatures),
        )


def _new_name(name: str, given: Mapping[str, Input | Output]) -> str:
    """A sequence's members keep their numbers."""
    named = ((stem, given[stem].rename) for stem in stems(name) if stem in given)
    return next((new + name.removeprefix(stem) for stem, new in named if new), name)


def _keyed(values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {names.get(name, name): value for name, value in values.items()}


def _ports(ports: Iterable[Port], names: Mapping[str, str]) -> tuple[Port, ...]:
    return tuple(replace(port, name=names.get(port.name, port.name)) for port in ports)
