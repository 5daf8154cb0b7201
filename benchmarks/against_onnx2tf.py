"""Compare edgeproof's default files with onnx2tf's and litert-torch's, and what making them costs.

    python benchmarks/against_onnx2tf.py MODELS --onnx2tf .venv-onnx2tf/bin/onnx2tf

MODELS holds NAME.onnx and its sample NAME.npz, and for litert-torch the same model as NAME.pt2.
Ours gets the input and output layouts of onnx2tf's. The exit status is 1 if a goal is missed.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from converters import on_cpu, with_edgeproof, with_litert_torch, with_onnx2tf
from processes import EDGEPROOF, MEGABYTE, cost_of

from edgeproof_runners.base import DeviceError
from edgeproof_runners.child import CallFailed
from edgeproof_runners.host import vulkan
from edgeproof_runners.host.process import LiteRtProcess

ROUNDS, SECONDS_A_MODEL, GPU_WARMUP, GPU_RUNS = 15, 5, 10, 100
CPU, MEMORY, KERNELS, MOVED = "CPU time, s", "Peak memory, MB", "GPU kernels", "Moved, MB"
ERROR, CPU_MS, GPU_MS = "fp16 error, %", "CPU latency, ms", "GPU latency, ms"
DIGITS = {CPU: 1, MEMORY: 0, KERNELS: 0, MOVED: 0, ERROR: 1, CPU_MS: 1, GPU_MS: 2}


def moved_mb(path):
    """What the operators read and write of each other's results, at two bytes an element."""
    model = schema.Model.GetRootAs(path.read_bytes())
    graph, made, elements = model.Subgraphs(0), set(), 0
    made.update(graph.InputsAsNumpy())
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        if read := made.intersection(operator.InputsAsNumpy()):
            made.update(operator.OutputsAsNumpy())
            tensors = map(graph.Tensors, [*read, *operator.OutputsAsNumpy()])
            elements += sum(int(np.prod(tensor.ShapeAsNumpy())) for tensor in tensors)
    return 2 * elements / MEGABYTE


def on_gpu(path, sample):
    """In half precision. Nothing, for a file that the delegate does not take whole."""
    run, feeds = on_cpu(path, sample)
    for driver in vulkan.drivers():
        with closing(LiteRtProcess(driver, 1800)) as child:
            try:
                placed = child.call("load_on_gpu", path, "fp16", None, None)
                if placed.accelerated < placed.total:
                    return {}
                figures = {ERROR: 100 * worst_error(child.call("run", feeds), run())}
            except (CallFailed, DeviceError):
                continue
            if child.adapter and child.adapter.software:
                return figures | {KERNELS: child.count_kernels(feeds)}
            child.call("hold", feeds)
            times = [child.call("time_ms") for _ in range(GPU_WARMUP + GPU_RUNS)]
            return figures | {GPU_MS: statistics.median(times[GPU_WARMUP:])}
    return {}


def worst_error(found, wanted):
    pairs = [(found[name].astype(float), y.astype(float)) for name, y in wanted.items()]
    return np.max([np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-30) for a, b in pairs])


def time_in_turns(results, sample):
    """The median CPU time of one thread, so that other work on the machine matters little."""
    runs = [on_cpu(result.path, sample)[0] for result in results]
    times, stop = [[] for _ in results], time.process_time() + SECONDS_A_MODEL
    while len(times[0]) < ROUNDS or (len(times[0]) < 20 * ROUNDS and time.process_time() < stop):
        for run, own in zip(runs, times):
            start = time.process_time()
            run()
            own.append(time.process_time() - start)
    for result, own in zip(results, times):
        result.figures[CPU_MS] = 1e3 * statistics.median(own)


def compared(model, folder, arguments):
    """Ours, onnx2tf's and perhaps litert-torch's, or nothing if one of the first two fails."""
    sample = dict(np.load(model.with_suffix(".npz")))
    theirs = with_onnx2tf(arguments.onnx2tf, model, sample, folder, arguments.channels_last)
    ours = theirs and with_edgeproof(model, folder / "edgeproof", theirs.path)
    if not ours:
        print(f"| {model.stem} | {'edgeproof' if theirs else 'onnx2tf'} fails |")
        return []
    python = arguments.litert_torch
    results = [
        ours,
        theirs,
        *filter(None, [python and with_litert_torch(python, model, sample, folder)]),
    ]
    for result in results:
        result.figures = {CPU: result.cost.cpu_s, MEMORY: result.cost.peak_mb}
        result.figures |= {MOVED: moved_mb(result.path)}
        result.figures |= {} if arguments.no_gpu else on_gpu(result.path, sample)
    time_in_turns(results, sample)
    return [result.figures for result in results]


def cell(column, row):
    return " / ".join(f"{f[column]:,.{DIGITS[column]}f}" if column in f else "-" for f in row)


def goals(rows, sizes_mb):
    cpu = [sum(row[side][CPU] for row in rows) for side in (0, 1)]
    ratios = [row[0][CPU_MS] / row[1][CPU_MS] for row in rows]
    mean = statistics.geometric_mean(ratios)
    memory = max(row[0][MEMORY] / (3 * size + 200) for row, size in zip(rows, sizes_mb))
    help_s = min(cost_of([EDGEPROOF, "--help"]).wall_s for _ in range(10))
    verdicts = {
        f"CPU time {cpu[0]:.1f} s against {cpu[1]:.1f} s: 5 times less, and less on each": (
            5 * cpu[0] <= cpu[1] and all(row[0][CPU] < row[1][CPU] for row in rows)
        ),
        f"Peak memory at most {memory:.0%} of 3 times the model plus 200 MB": memory < 1,
        f"CPU latency {mean:.3f} of onnx2tf's in geometric mean, {max(ratios):.3f} at worst": (
            mean < 1 and max(ratios) <= 1.05
        ),
        f"--help in {help_s:.2f} s, under 0.2 s": help_s < 0.2,
    }
    for column in (KERNELS, GPU_MS):
        pairs = [
            (r[0].get(column, math.inf), f[column]) for r in rows for f in r[1:] if column in f
        ]
        if pairs:
            ours, theirs = map(sum, zip(*pairs))
            goal = f"{column} {ours:.0f} against {theirs:.0f}, and no more on any model"
            verdicts[goal] = all(own <= other for own, other in pairs)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("--onnx2tf", required=True, help="the command, in its own environment")
    parser.add_argument("--litert-torch", help="a Python that has it")
    parser.add_argument("--channels-last", action="store_true", help="feed pictures as NHWC")
    parser.add_argument("--no-gpu", action="store_true", help="a software GPU takes minutes")
    parser.add_argument("--keep", type=Path, help="a folder to leave the converted files in")
    arguments = parser.parse_args()
    print(f"| Model (edgeproof / onnx2tf / litert-torch) | {' | '.join(DIGITS)} |")
    print("| --- " * (len(DIGITS) + 1) + "|")
    rows, sizes_mb = [], []
    for model in sorted(arguments.models.absolute().glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.keep / model.stem if arguments.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            if row := compared(model, folder, arguments):
                print(f"| {model.stem} | {' | '.join(cell(c, row) for c in DIGITS)} |", flush=True)
                rows.append(row)
                sizes_mb.append(model.stat().st_size / MEGABYTE)
    verdicts = goals(rows, sizes_mb)
    print(
        "", *(f"{'met' if met else 'MISSED'}: {goal}" for goal, met in verdicts.items()), sep="\n"
    )
    return int(not all(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
