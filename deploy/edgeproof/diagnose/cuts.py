"""The cut that leaves one DLA loadable with the most work."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeproof.contract import Placement
from edgeproof.errors import InputError
from edgeproof.graph.cost import products
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Graph, Node
from edgeproof.pipeline.stages import Stages
from edgeproof.profile.model import Cut
from edgeproof.profile.ports import Input
from edgeproof.sources.opening import open_source

_MOVES = RESHAPES | {"Transpose", "Slice", "Split"}
_MOST_TRIES = 4


def suggested_cut(stages: Stages, placement: Placement) -> Iterator[str]:
    """Profile lines. Each candidate is converted, so the one that is given does what it says."""
    graph, source = stages.graph, stages.source
    named = {*source.inputs, *(name for s in source.main.statements for name in s.outputs)}
    off: set[str] = set()
    for _ in range(_MOST_TRIES):
        off |= {node.source for node in placement.nodes if not node.accelerated}
        if not (nodes := _largest_part(graph, off, named)):
            return
        cut = _around(graph, nodes, stages)
        try:
            placement = _placement(stages, cut)
        except InputError:
            return
        if not placement.fallback_nodes and placement.partitions == 1:
            share = sum(map(products, nodes)) / max(sum(map(products, graph.nodes)), 1)
            yield f"This cut is one loadable, with {share:.0%} of the products. In the profile:"
            yield "  cut:"
            yield from (f"    {side}: {json.dumps(names)}" for side, names in cut if names)
            return


def _largest_part(graph: Graph, off: Collection[str], named: Collection[str]) -> list[Node]:
    """Nodes that data reaches after leaving the DLA equally often need nothing from the GPU."""
    trips: dict[Node, int] = {}
    parts = defaultdict[int, dict[Node, None]](dict)
    for node in graph.nodes:
        before = [x.node for x in node.operands if x.node]
        is_off = node.origin.name in off
        trips[node] = max(
            (trips[b] + (is_off and b.origin.name not in off) for b in before), default=0
        )
        if not is_off:
            parts[trips[node]][node] = None
    part = max(parts.values(), key=lambda nodes: sum(map(products, nodes)), default={})
    while loose := _loose_ends(graph, part, named):
        part = {node: None for node in part if node not in loose}
    return list(part)


def _loose_ends(graph: Graph, part: Collection[Node], named: Collection[str]) -> set[Node]:
    """Nodes at a tensor that the source has no name for, and moves that only serve the GPU."""
    inside = {x for node in part for x in node.operands}
    outside = {x for node in graph.nodes if node not in part for x in node.operands}
    return {
        node
        for node in part
        if any(x.node and x.node not in part and x.name not in named for x in node.operands)
        or any(y in outside and y.name not in named for y in node.outputs)
        or (node.op in _MOVES and inside.isdisjoint(node.outputs) and outside & {*node.outputs})
    }


def _around(graph: Graph, nodes: Collection[Node], stages: Stages) -> Cut:
    part = set(nodes)
    outside = {x for node in graph.nodes if node not in part for x in node.operands}
    results = {y: name for name, y in graph.outputs.items()}
    read = (x.name for node in nodes for x in node.operands if x.node and x.node not in part)
    made = (y for node in nodes for y in node.outputs if y in outside or y in results)
    inputs = dict.fromkeys(read)
    earlier = stages.profile.cut.inputs
    kept = [n for n in earlier if any(graph.inputs.get(n) in node.operands for node in nodes)]
    return Cut(inputs=(*kept, *inputs), outputs=tuple(results.get(y, y.name) for y in made))


def _placement(stages: Stages, cut: Cut) -> Placement:
    request, graph = stages.request, stages.graph
    values = {x.name: x for node in graph.nodes for x in node.operands} | dict(graph.inputs)
    shapes = {name: Input(shape=values[name].shape) for name in cut.inputs}
    changes: dict[str, Any] = {
        "cut": cut,
        "samples": None,
        "calibration": None,
        "labels": None,
        "outputs": {},
    }
    deployment = request.deployment.model_copy(update={"precision": "fp16", "keep_high": ()})
    source = open_source(request.profile.model_copy(update={"cut": cut}))
    own = {p.name: Input.model_construct(shape=p.source_shape) for p in graph.input_ports}
    inputs = {name: given for name, given in (own | shapes).items() if name in source.inputs}
    pins = {name: value for name, value in request.profile.pins.items() if name in source.inputs}
    profile = request.profile.model_copy(update=changes | {"inputs": inputs, "pins": pins})
    plan = replace(stages.plan, request=replace(request, profile=profile, deployment=deployment))
    with tempfile.TemporaryDirectory() as folder:
        return Stages(plan, source).convert(Path(folder)).placement
