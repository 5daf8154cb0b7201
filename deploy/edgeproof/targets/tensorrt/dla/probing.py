"""The probes for a DLA. They are built as they are, as a rewrite would hide the rule."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.contract import Artifact, Request
from edgeproof.graph.ir import Graph
from edgeproof.targets.probes import Blame, Kind, Limit, Probe, Results, probe
from edgeproof.targets.probes.forms import FORMS, X
from edgeproof.targets.tensorrt.dla import layers
from edgeproof.targets.tensorrt.dla.placement import kept_on_gpu
from edgeproof.targets.tensorrt.dla.rewriting import Rewritten
from edgeproof.targets.tensorrt.files import write_model
from edgeproof.targets.tensorrt.half import in_half
from edgeproof.targets.tensorrt.parser.parseable import parseable
from edgeproof.targets.tensorrt.settings import DlaSettings

BATCH = 12
"""Fewer than a core's subgraphs, in case no two probes share one."""


def _window(op: str, kernel: int, attributes: str = "", rows: int = 40) -> Probe:
    """Down the rows, which cost the convolution buffer nothing."""
    weights: dict[str, Any] = {"w": (4, 4, kernel, 1)} if "Conv" in op else {}
    body = f"y = {op}<kernel_shape=[{kernel},1]{attributes}>(x{', w' * len(weights)})"
    return probe(body, x=(1, 4, rows, 4), **weights)


def _enlarged(mode: str, scale: int) -> Probe:
    return probe(f'y = Resize<mode="{mode}">(x, , s)', x=(1, 4, 2, 2), s=[1, 1, scale, scale * 1.0])


def _banks(count: int) -> Probe:
    """One bank of weights, and one for each 64 columns."""
    return probe("y = Conv(x, w)", x=(1, 256, 1, 64 * (count - 1)), w=(4, 256, 1, 1))


def _subgraphs(count: int) -> Probe:
    steps = (f"c{i} = Conv({f'e{i - 1}' if i else 'x'}, w) e{i} = Sin(c{i})" for i in range(count))
    w = np.eye(8).reshape(8, 8, 1, 1)
    return replace(probe(f"{' '.join(steps)} y = Sin(e{count - 1})", x=X, w=w), is_alone=True)


LIMITS = (
    Limit("batch", lambda n: replace(probe("y = Relu(x)", x=(n, 4, 1, 1)), is_alone=True)),
    Limit("size", lambda n: probe("y = Relu(x)", x=(1, 1, 1, n))),
    Limit("subgraphs", _subgraphs),
    Limit("buffer_banks", _banks, least=2),
    Limit("conv_kernel", lambda n: _window("Conv", n, rows=n + 8)),
    Limit("conv_stride", lambda n: _window("Conv", 1, f", strides=[{n},1]")),
    Limit("conv_dilation", lambda n: _window("Conv", 2, f", dilations=[{n},1]", n + 8)),
    Limit("conv_pad", lambda n: _window("Conv", n + 1, f", pads=[{n},0,{n},0]")),
    Limit("deconv_kernel", lambda n: _window("ConvTranspose", n, f", strides=[{n},1]", 4)),
    Limit("pool_kernel", lambda n: _window("MaxPool", n)),
    Limit("pool_stride", lambda n: _window("MaxPool", 2, f", strides=[{n},1]")),
    Limit("pool_pad", lambda n: _window("MaxPool", n + 1, f", pads=[{n},0,{n},0]")),
    Limit("clip_bound", lambda n: probe("y = Clip(x, low, high)", x=X, low=0.0, high=float(n))),
    Limit("nearest_scale", lambda n: _enlarged("nearest", n), least=2),
    Limit("linear_scale", lambda n: _enlarged("linear", n), least=2),
    Limit("softmax_length", lambda n: probe("y = Softmax<axis=1>(x)", x=(1, n, 2, 2)), least=2),
)
_OWN = (
    *(probe(f"y = LRN<size={size}>(x)", x=X) for size in (5, 7, 9, 11)),
    probe("r = Reshape(x, shape) y = Concat<axis=1>(r, r)", x=X, shape=[1, 4, 12, 6]),
)


def probes(request: Request, known: Results) -> list[Probe]:
    dla = DlaSettings.of(request).limits
    sides = (x for limit in LIMITS for x in limit.probes(getattr(dla, limit.key), known))
    return [*_picture_steps(), *_OWN, *sides]


@cache
def _picture_steps() -> tuple[Probe, ...]:
    return tuple(filter(_is_a_picture_step, FORMS))


def _is_a_picture_step(form: Probe) -> bool:
    """The converter never gives the DLA another rank or type, nor what the parser spells out."""
    arrays = form.model()[1].values()
    is_spelled = any(op in form.body for op in ("Gelu", "HardSwish", "Instance", "TopK", "Great"))
    return not is_spelled and all(x.ndim == 4 and x.dtype.kind == "f" for x in arrays)


def convert(graph: Graph, kind: Kind, request: Request, folder: Path) -> Artifact:
    settings = DlaSettings.of(request)
    graph = layers.with_static_slices(parseable(graph, settings.tensorrt))
    if settings.tensorrt.typed_graph:
        graph = in_half(graph, set(), settings.tensorrt.opset)
    placement = Rewritten(graph).placement(settings)
    own = tuple(node for node in placement.nodes if node.operator != "Constant")
    path = write_model(graph, settings, folder, (), kept_on_gpu(placement, settings))
    return Artifact(path, graph.input_ports, graph.output_ports, replace(placement, nodes=own))


def device_keys(request: Request, known: Results) -> dict[str, Any]:
    dla, blame = request.device.dla, Blame.of(known)
    found = {limit.key: limit.found(getattr(dla, limit.key), known) for limit in LIMITS}
    keys: dict[str, Any] = {key: most for key, most in found.items() if most is not None}
    if avoided := {*blame.refused, *blame.miscomputed}:
        keys["avoid"] = sorted({*dla.avoid, *avoided})
    if confirmed := set(blame.taken).intersection(dla.unconfirmed):
        keys["confirmed"] = sorted({*dla.confirmed, *confirmed})
    return {"dla": keys} if keys else {}
