"""Convert a folder of models for an NPU, and check each on Qualcomm's emulator.

    python benchmarks/npu_emulator.py FOLDER [NAME...]

FOLDER has NAME.onnx and its sample NAME.npz. The exit status is 1 if a model fails a gate.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import edgeproof


def outcome(model):
    options = {"inputs": model.with_suffix(".npz"), "device": "snapdragon-8-gen-3", "on": "host"}
    with tempfile.TemporaryDirectory() as out:
        try:
            report = edgeproof.run(model, "android", out=Path(out), **options)
        except (edgeproof.InputError, edgeproof.DeviceError) as error:
            return "refused", " ".join(str(error).split())[:200]
    placed = report.placement
    errors = [check.value for check in report.checks if check.gate == "relative_l2" and check.value]
    is_whole = (placed.fallback_nodes, placed.partitions) == (0, 1)
    kind = "wrong" if report.verdict == "failed" else "whole and right" if is_whole else "right"
    return kind, f"{placed.fallback_nodes} off, relative L2 {max(errors, default=0):.2g}"


def main(folder, *names):
    counts = Counter()
    for model in [Path(folder, f"{x}.onnx") for x in names] or sorted(Path(folder).glob("*.onnx")):
        kind, detail = outcome(model)
        counts[kind] += 1
        print(f"| {model.stem} | {kind} | {detail} |", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return int("wrong" in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
