"""A graph as text, and a record of it after each stage of a conversion, for `--debug`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from edgeproof.graph.export import Names
from edgeproof.graph.ir import Graph, Origin, Value

RECORDS = "[0-9][0-9]*-*.graph.txt"
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def recording(folder: Path | None) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def record(stage: str, lines: Iterable[str]) -> None:
    """The lines are read only while recording."""
    if folder := _folder.get():
        folder.mkdir(exist_ok=True)
        path = folder / f"{len([*folder.glob(RECORDS)]) + 1:02}-{stage}.graph.txt"
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def shown(stage: str, graph: Graph) -> Graph:
    record(stage, listing(graph))
    return graph


def line(
    results: Iterable[str], op: str, reads: Iterable[str], attrs: Mapping[str, Any], origin: Origin
) -> str:
    arguments = ", ".join([*reads, *(f"{key}={value!r}" for key, value in attrs.items())])
    return f"{', '.join(results)} = {op}({arguments})  # {origin.op} {origin.name!r}"


def listing(graph: Graph) -> Iterator[str]:
    names = Names.of(graph).values

    def text(value: Value | None) -> str:
        if value and value.data is not None and value.data.size <= 8:
            return repr(value.data.tolist())
        return f"{names[value]!r} {value.dtype}{list(value.dims)}" if value else "None"

    yield from (f"input {text(value)}" for value in graph.inputs.values())
    for node in graph.nodes:
        attrs = {key: value for key, value in node.attrs.items() if key not in node.bodies}
        yield line(map(text, node.outputs), node.op, map(text, node.inputs), attrs, node.origin)
        for key, body in node.bodies.items():
            yield from (f"  {key}: {inner}" for inner in listing(body))
    yield from (f"output {name!r} = {text(value)}" for name, value in graph.outputs.items())
