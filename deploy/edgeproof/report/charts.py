"""The geometry of the page's charts. The template draws it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.contract import PlacedNode
from edgeproof.report.model import Latency, LayerError

WIDTH = 960
PLOT_HEIGHT = 140
_BINS = 48
_GUTTER = 36
_COLUMNS = 40
_CELL = WIDTH // _COLUMNS
_DECADES = range(-7, 2)


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float
    label: str
    flagged: bool = False


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    x_marks: list[tuple[float, str]]
    y_marks: list[tuple[float, str]]
    ends: tuple[str, str]
    """What the left and right ends stand for."""


@dataclass(frozen=True)
class GraphMap:
    height: int
    nodes: list[tuple[int, int, PlacedNode]]
    edges: str
    """An SVG path."""


def histogram(latency: Latency) -> Chart:
    counts, edges = np.histogram(latency.samples_ms, _BINS)
    step = WIDTH / _BINS
    bars = [
        Bar(i * step, step - 1, PLOT_HEIGHT * n / counts.max(), f"{n} from {edges[i]:.4g} ms")
        for i, n in enumerate(counts)
        if n
    ]
    marks = {"p50": latency.p50_ms, "p90": latency.p90_ms, "p99": latency.p99_ms}
    scale = WIDTH / (edges[-1] - edges[0])
    x_marks = [((ms - edges[0]) * scale, f"{key} {ms:.4g} ms") for key, ms in marks.items()]
    return Chart(bars, x_marks, [], (f"{edges[0]:.4g} ms", f"{edges[-1]:.4g} ms"))


def layer_errors(layers: Sequence[LayerError]) -> Chart:
    """One bar for each layer, on a logarithmic scale."""
    step = (WIDTH - _GUTTER) / len(layers)
    bars = [
        Bar(
            _GUTTER + i * step,
            max(step - 1, step * 0.7),
            _log_height(layer.error),
            f'{layer.operator} "{layer.node}": {layer.error:.3g}',
            bool(layer.cause),
        )
        for i, layer in enumerate(layers)
    ]
    y_marks = [(_log_height(10.0**decade), f"1e{decade}") for decade in _DECADES[1::2]]
    return Chart(bars, [], y_marks, ("first layer", "last layer"))


def _log_height(error: float) -> float:
    if not math.isfinite(error):
        return PLOT_HEIGHT
    share = (math.log10(max(error, 1e-30)) - _DECADES[0]) / (len(_DECADES) - 1)
    return PLOT_HEIGHT * min(max(share, 0.01), 1)


def graph_map(nodes: Sequence[PlacedNode]) -> GraphMap:
    """Nodes by depth from left to right, wrapped like lines of text."""
    depths = _depths(nodes)
    filled: Counter[int] = Counter()
    lanes = []
    for depth in depths:
        lanes.append(filled[depth])
        filled[depth] += 1
    tops = [0]
    for start in range(0, max(depths, default=0) + 1, _COLUMNS):
        tops.append(tops[-1] + (max(filled[start + i] for i in range(_COLUMNS)) + 1) * _CELL)
    spots = [
        (depth % _COLUMNS * _CELL + _CELL // 2, tops[depth // _COLUMNS] + (lane + 1) * _CELL)
        for depth, lane in zip(depths, lanes)
    ]
    edges = [
        _edge(spots[read], spots[i], wraps=depths[read] // _COLUMNS != depths[i] // _COLUMNS)
        for i, node in enumerate(nodes)
        for read in node.reads
    ]
    return GraphMap(tops[-1], [(*spot, node) for spot, node in zip(spots, nodes)], "".join(edges))


def _depths(nodes: Sequence[PlacedNode]) -> list[int]:
    """The longest way from an input. A node that reads only weights sits beside its reader."""
    depths = [0] * len(nodes)
    for i, node in enumerate(nodes):
        depths[i] = max((depths[read] + 1 for read in node.reads), default=0)
    first_use: dict[int, int] = {}
    for node, depth in zip(nodes, depths):
        for read in node.reads:
            first_use[read] = min(depth, first_use.get(read, depth))
    return [
        depth if node.reads else max(first_use.get(i, 1) - 1, 0)
        for i, (node, depth) in enumerate(zip(nodes, depths))
    ]


def _edge(start: tuple[int, int], end: tuple[int, int], *, wraps: bool) -> str:
    (x0, y0), (x1, y1) = start, end
    if wraps:
        return f"M{x0} {y0}h{_CELL // 2}M{x1} {y1}h-{_CELL // 2}"
    if x1 - x0 > _CELL:  # Arch over the nodes in between.
        return f"M{x0} {y0}C{x0} {y0 - _CELL} {x1} {y1 - _CELL} {x1} {y1}"
    return f"M{x0} {y0}L{x1} {y1}"
