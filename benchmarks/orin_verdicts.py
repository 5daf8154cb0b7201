"""Hold the DLA's rules against what TensorRT decided on a real Orin.

    python benchmarks/orin_verdicts.py FOLDER

FOLDER holds verbose trtexec logs, named MODEL_*verbose*.log, and a verdicts.csv with the columns
model, node, dla_capable (yes, no or not_refused) and device (DLA or GPU). Each graph is rebuilt
from the parser's lines in its log. Those have no attributes, so `attributes` infers them.
"""

import argparse
import csv
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Graph, Origin, Value, constant
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.placement import predict, verdicts

PARSED = re.compile(r"\[TRT\] (\S+) \[(\w+)\] (inputs|outputs): (.*)")
TENSOR = re.compile(r"\[(\S+) -> \(([\d, ]*)\)\[(\w+)\]\]")
CANDIDATES = re.compile(r"candidates offloaded : \d+ out of (\d+)")
TYPES = {"FLOAT": np.float32, "BOOL": np.bool_, "INT64": np.int64, "INT32": np.int32}


def attributes(op, inputs, result):
    """Windows are centred, a MaxPool's is ResNet's 3x3, and a Softmax is over the last axis."""
    x = inputs[0]
    if op in ("Conv", "MaxPool"):
        kernel = inputs[1].shape[2:] if op == "Conv" else (3, 3)
        strides = [round(a / b) for a, b in zip(x.shape[2:], result.shape[2:])]
        return {"kernel_shape": kernel, "strides": strides, "pads": [k // 2 for k in kernel] * 2}
    if op == "Transpose":
        left = dict(enumerate(x.shape))
        perm = []
        for size in result.shape:
            perm.append(next(axis for axis in left if left[axis] == size))
            del left[perm[-1]]
        return {"perm": perm}
    return {}


def rebuild(log):
    """The first tensor that is read is the input. Any other that no node makes is a constant."""
    values, operands = {}, []
    for name, op, side, text in PARSED.findall(log):
        tensors = {
            tensor: Value(np.dtype(TYPES[kind]), tuple(map(int, re.findall(r"\d+", dims))))
            for tensor, dims, kind in TENSOR.findall(text)
        }
        if side == "inputs":
            values = values or dict([next(iter(tensors.items()))])
            operands = [
                values.get(tensor) or constant(np.broadcast_to(like.dtype.type(0), like.shape))
                for tensor, like in tensors.items()
            ]
        else:
            like = list(tensors.values())
            with standing_for(Origin(name, op)):
                node = typed_node(op, operands, attributes(op, operands, like[0]), like)
            values.update(zip(tensors, node.outputs))
    read = {operand for value in values.values() if value.node for operand in value.node.operands}
    return Graph({}, {name: value for name, value in values.items() if value not in read})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with (folder / "verdicts.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    capable, final = Counter(), Counter()
    for model in dict.fromkeys(row["model"] for row in rows):
        log = next(folder.glob(f"{model}_*verbose*.log")).read_text()
        graph = rebuild(log)
        layers = {node.origin.name: why for node, why in verdicts(graph, Dla()).items()}
        placement = predict(graph, Dla())
        placed = {node.source: node.accelerated for node in placement.nodes}
        for row in (row for row in rows if row["model"] == model):
            why = layers[row["node"]]
            capable[not why or why.wrapped, row["dla_capable"] == "yes"] += 1
            final[placed[row["node"]], row["device"] == "DLA"] += 1
        recorded = CANDIDATES.search(log)[1]
        print(f"{model}: {placement.partitions} subgraphs predicted, {recorded} recorded")
    for title, counts in (("can run on the DLA", capable), ("final placement", final)):
        print(
            f"{title}: {counts[True, True] + counts[False, False]} of {len(rows)} agree; "
            f"{counts[True, False]} wrongly DLA, {counts[False, True]} wrongly GPU"
        )
    return int(capable[True, False] + final[True, False] > 0)


if __name__ == "__main__":
    sys.exit(main())
