"""Time and memory of rank conversion, on a wide graph whose branches share one control.

    python benchmarks/dla_rank_conversion.py

Each branch is Reshape(x, shape), then MatMul with weights of its own; all weights make 64 MiB.
Memory is the peak that tracemalloc sees, NumPy's arrays included. Time is the process's own.
"""

import gc
import sys
import time
import tracemalloc

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.ir import Graph, Value, constant
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.prices import Prices
from edgeproof.targets.tensorrt.dla.ranks import to_rank_4
from edgeproof.targets.tensorrt.dla.reconstructions import reconstruct
from edgeproof.targets.tensorrt.dla.restate import restate

MIB = 1 << 20
WEIGHT_BYTES = 64 * MIB
DEPTH = 64
BRANCHES = (512, 1024, 2560, 5120)
MOST_ADDED_MIB = 8
MOST_SLOWDOWN = 1.5
"""Of the time for each node, from the smallest graph to the largest."""


def wide_graph(branches):
    x, shape = Value(np.dtype(np.float32), (1, 6, DEPTH)), constant([2, 3, -1])
    size = DEPTH, WEIGHT_BYTES // 4 // DEPTH // branches
    rng = np.random.default_rng(0)
    outputs = {
        f"y{index}": op("Reshape", x, shape) @ constant(rng.random(size, np.float32))
        for index in range(branches)
    }
    return Graph({"x": x}, outputs)


def convert(graph):
    dla = Dla()
    prices = Prices.of(graph, dla, 1)
    restated = restate(graph, dla, prices, lambda _: True)
    return reconstruct(to_rank_4(restated, dla, prices), dla, prices)


def weights(graph):
    return [node.operands[1].data for node in graph.nodes if node.op in ("MatMul", "Conv")]


def seconds(graph):
    gc.collect()
    start = time.process_time()
    convert(graph)
    return time.process_time() - start


def main():
    convert(wide_graph(BRANCHES[0]))  # Imports and schemas load once.
    graph = wide_graph(BRANCHES[0])
    tracemalloc.start()
    converted = convert(graph)
    added = tracemalloc.get_traced_memory()[1] / MIB
    tracemalloc.stop()
    pairs = zip(weights(graph), weights(converted), strict=True)
    copied = sum(not np.shares_memory(*pair) for pair in pairs)
    print(f"{BRANCHES[0]} branches: {added:.1f} MiB added, {copied} weights copied")

    each = []
    for branches in BRANCHES:
        graph = wide_graph(branches)
        best = min(seconds(graph) for _ in range(3))
        each.append(best / len(graph.nodes))
        print(f"{branches} branches: {best:.2f} s, {each[-1] * 1e6:.0f} us a node")
    return int(copied > 0 or added >= MOST_ADDED_MIB or each[-1] > MOST_SLOWDOWN * each[0])


if __name__ == "__main__":
    sys.exit(main())
