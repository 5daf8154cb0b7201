"""What LiteRT says of placement and of its back end. Only its Android builds print all of this."""

import re

from edgeproof_runners.base import Delegation

_BACK_ENDS = {
    "LITERT_CL": "OpenCL",
    "LITERT_OPENGL": "OpenGL",
    "LITERT_VULKAN": "Vulkan",
    "LITERT_WEBGPU": "WebGPU",
}
_REPLACING = re.compile(
    r"Replacing (\d+) out of (\d+) node\(s\) with delegate \((.*?)\) node.* for subgraph (\d+)"
)

OPENGL = (
    "OpenCL did not load, so LiteRT fell back to OpenGL, whose speed and rounding differ. "
    "These results hold only for an app that gets OpenGL too."
)


def delegation(log: str, operators: int) -> Delegation | None:
    """Each delegate prints a line for each subgraph that it takes from. The GPU's come first.

    `operators` is the main graph's count, for when no delegate takes from that one.
    """
    lines = _REPLACING.findall(log)
    if not lines:
        return None
    sizes = {"0": operators} | {subgraph: int(size) for _, size, _, subgraph in reversed(lines)}
    # The line's own count of partitions takes in the CPU's. The GPU takes one of each subgraph.
    parts = [int(taken) for taken, _, name, _ in lines if name in _BACK_ENDS]
    return Delegation(sum(sizes.values()), sum(parts), len(parts))


def back_end(log: str) -> str | None:
    named = [_BACK_ENDS[name] for _, _, name, _ in _REPLACING.findall(log) if name in _BACK_ENDS]
    return next(iter(named + re.findall(r"Initializing (\w+)-based API", log)), None)
