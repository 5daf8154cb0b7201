"""TensorRT's calibration cache: a header, then each tensor's name and scale."""

import struct
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.graph.export import Names
from edgeproof.graph.ir import Graph
from edgeproof.targets.tensorrt.int8.steps import Plan, scales

CACHE_NAME = "calibration.cache"


def write_cache(path: Path, graph: Graph, plan: Plan, tensorrt_version: str) -> None:
    # An output that is also an input or another output is a copy with a name of its own.
    values = {name: value for value, name in Names.of(graph).values.items()} | dict(graph.outputs)
    # The DLA takes only this algorithm's name, whatever made the scales.
    lines = [f"TRT-{_version_number(tensorrt_version)}-EntropyCalibration2"]
    scale_of = scales(plan)
    for name, value in values.items():
        if value in scale_of:
            if not name.isprintable():
                raise InputError(f"a calibration cache cannot hold the name {name!r}. Rename it.")
            lines.append(f"{name}: {struct.pack('>f', scale_of[value]).hex()}")
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def read_cache(path: Path) -> dict[str, float]:
    entries = (line.rpartition(": ") for line in path.read_text("utf-8").splitlines()[1:])
    return {name: struct.unpack(">f", bytes.fromhex(scale))[0] for name, _, scale in entries}


def _version_number(version: str) -> int:
    """8.5.2 is 8502, and 10.3 is 100300."""
    major, minor, patch = (*map(int, version.split(".")[:3]), 0, 0)[:3]
    return major * (10_000 if major >= 10 else 1000) + minor * 100 + patch
