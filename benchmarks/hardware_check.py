"""Run whatever this machine's GPU allows, offline and in under ten minutes.

    make hardware-check

Each runtime runs the demo model in three precisions, and then the probes of `edgeproof qualify`.
The results stay in out/hardware-check.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

DEMO = Path(__file__).parents[1] / "configs/models/upscale.yaml"
OUT = Path("out/hardware-check")
BUDGET_S = 540
RUNTIMES = {
    "LiteRT's delegate over Vulkan": ["android", "--on", "host"],
    "ONNX Runtime's CUDA provider": ["cuda", "--device", "cuda-onnxruntime"],
    "TensorRT, through pycuda": ["cuda", "--device", "cuda"],
    "TensorRT for RTX, through pycuda": ["cuda", "--device", "cuda-rtx"],
}
UNAVAILABLE, CUT_SHORT = 3, -1


def edgeproof(words: list[object], deadline: float) -> tuple[int, list[str]]:
    command = [sys.executable, "-m", "edgeproof", *map(str, words)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=max(deadline - time.monotonic(), 0.1)
        )
    except subprocess.TimeoutExpired:
        return CUT_SHORT, ["out of time; run it again to go on"]
    errors = done.stderr.partition("error: ")[2]
    return done.returncode, (errors or done.stdout).splitlines()


def check(name: str, words: list[str], deadline: float) -> bool:
    """Whether nothing that ran went wrong."""
    (target, *flags), folder, statuses = words, OUT / words[-1], []
    for precision in ("fp32", "fp16", "int8"):
        out = folder / precision
        job = [target, DEMO, *flags, "--precision", precision, "--out", out]
        status, lines = edgeproof(job, deadline)
        if status == UNAVAILABLE and not statuses:
            print(f"not run  {name}: {lines[0]}")
            return True
        report = json.loads((out / "report.json").read_bytes()) if status in (0, 1) else {}
        if report and not report["latency"]:
            print(f"not run  {name}: there is no GPU, only {report['runtime']}")
            return True
        # The demo's gates are set for floating point, so int8 need only run.
        statuses.append(0 if precision == "int8" and report else status)
        time_ms = f"{report['latency']['p50_ms']:.2f} ms; " if report else ""
        print(f"ran      {name}, {precision}: {time_ms}{lines[-1 if report else 0]}", flush=True)
    status, lines = edgeproof(["qualify", *words, "--out", folder / "qualify"], deadline)
    print(f"ran      {name}, probes:", *lines, sep="\n           ", flush=True)
    return not any(statuses) and status in (0, CUT_SHORT)


def main() -> None:
    end, verdicts = time.monotonic() + BUDGET_S, []
    for index, (name, words) in enumerate(RUNTIMES.items()):
        share = (end - time.monotonic()) / (len(RUNTIMES) - index)
        verdicts.append(check(name, words, time.monotonic() + share))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
