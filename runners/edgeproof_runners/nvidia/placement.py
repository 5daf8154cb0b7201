"""Where nodes ran, read from the engine's layers and from the builder's log."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from edgeproof_runners.base import Delegation, DeviceError

_LOADABLE = re.compile(r"DLA Network Layer Information:\r?\n((?:Layer\(.*\n)*)")
_LOADED = re.compile(r"^Layer\(\w+\): (.*?), Precision: ", re.MULTILINE)
_REFUSED = re.compile(r"Layer '(.*)' \((\w+)\): Unsupported on DLA")
_PAST_LIMIT = re.compile(r"(DLA supports only \d+ subgraphs.*)\. Switching to GPU for layer (.*)")
_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=\W*(?:\[ONNX Layer|$))")


def delegation(nodes: Collection[str], layer_info: str, log: str, *, dla: bool) -> Delegation:
    """`nodes` are the model's, or none for a ready engine: then its layers are counted."""
    layers = _layers(layer_info)
    working = [layer for layer in layers if _does_work(layer)]
    total = len(nodes) or len(working)
    if not dla:  # TensorRT has no fallback to the CPU.
        return Delegation(total, total, 1, frozenset(nodes) or None)
    on_gpu = [layer for layer in working if layer.get("LayerType") != "DLA"]
    loadables = len(working) - len(on_gpu)
    if not nodes:
        return Delegation(total, loadables, loadables)
    reasons = {name: why for name, why in rejections(log).items() if name in nodes}
    if not loadables:
        accelerated: set[str] = set()
    elif not on_gpu:
        accelerated = set(nodes)
    elif listed := dla_nodes(log, nodes):
        accelerated = listed
    else:
        accelerated = set(nodes) - set(reasons) - {n for layer in on_gpu for n in _names(layer)}
    refused = tuple((name, why) for name, why in reasons.items() if name not in accelerated)
    return Delegation(total, len(accelerated), loadables, frozenset(accelerated), refused)


def dla_nodes(log: str, nodes: Collection[str]) -> set[str]:
    """The nodes inside the loadables.

    The earlier list, "Layers Running on DLA", holds candidates: any past 16 loadables are lost.
    """
    fused = (layer for block in _LOADABLE.findall(log) for layer in _LOADED.findall(block))
    return {name for layer in fused for name in (layer, *layer.split(" + ")) if name in nodes}


def rejections(log: str) -> dict[str, str]:
    """The builder's reason for each layer that it kept off the DLA."""
    reasons = {}
    lines = log.splitlines()
    for before, line in zip(["", *lines], lines):
        if refused := _REFUSED.search(line):
            name, kind = refused.groups()
            said = before.partition(f"] {name}: ")[2].rstrip(".")
            reasons[name] = said or f"TensorRT does not put this {kind} layer on the DLA"
        elif lost := _PAST_LIMIT.search(line):
            reasons |= dict.fromkeys(lost[2].split(" + "), lost[1])
    return reasons


def _layers(layer_info: str) -> list[dict[str, Any]]:
    try:
        layers = json.loads(layer_info, strict=False)["Layers"]
    except (ValueError, KeyError) as error:
        raise DeviceError(f"the engine's list of layers cannot be read: {error}") from None
    # An engine that was built without detail gives only names.
    return [layer if isinstance(layer, dict) else {"Name": layer} for layer in layers]


def _does_work(layer: dict[str, Any]) -> bool:
    """Whether a layer stands for nodes, and not for a copy at the DLA's edge."""
    idle = layer.get("LayerType") in ("NoOp", "Constant")
    return not idle and not layer["Name"].startswith("Reformatting CopyNode")


def _names(layer: dict[str, Any]) -> Iterator[str]:
    yield from _ONNX_LAYER.findall(layer.get("Metadata", ""))
    for part in re.split(r" \+ | \|\| |, ", layer["Name"]):
        yield from (part, re.sub(r"^(PWN\()+|\)+$| copy$", "", part))
