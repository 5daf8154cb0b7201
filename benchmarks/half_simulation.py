"""Hold simulated half precision against LiteRT's GPU delegate.

    python benchmarks/half_simulation.py FOLDER NAME...

FOLDER has NAME.onnx and its sample NAME.npz. Each figure is the worst output's relative L2.
"""

import sys
import tempfile
from pathlib import Path

import edgeproof


def error(model, place):
    with tempfile.TemporaryDirectory() as out:
        inputs = model.with_suffix(".npz")
        report = edgeproof.run(model, "android", inputs=inputs, on=place, out=Path(out))
    return max(check.value for check in report.checks if check.gate == "relative_l2")


def main(folder, *names):
    print("| Model | On the delegate | Simulated | Ratio |\n| --- | --- | --- | --- |")
    for name in names:
        real, simulated = (error(Path(folder, f"{name}.onnx"), on) for on in ("host", "host-cpu"))
        print(f"| {name} | {real:.2g} | {simulated:.2g} | {simulated / real:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
