"""Hold `android-classic` to the old runtime and to the real OpenGL delegate, on whole models.

    make test-tools
    python benchmarks/classic_delegate.py FOLDER NAME...

FOLDER has NAME.onnx, and NAME.npz with one sample. OpenGL gets the models with one float input.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / ".tools/litert"
ON_TFLITE = """
import json, sys, numpy as np
from tflite_runtime.interpreter import Interpreter
run, x = Interpreter(sys.argv[1]).get_signature_runner(), np.load(sys.argv[2])
ports = run.get_input_details()
y = run(**{k: x[k].astype(p["dtype"]).reshape(p["shape"]) for k, p in ports.items()})
print(json.dumps(y[sys.argv[3]].ravel().tolist()))
"""


def converted(source: Path, device: str, out: Path) -> Path:
    flags = ["--inputs", source.with_suffix(".npz"), "--device", device, "--out", out]
    command = [sys.executable, "-m", "edgeproof", "android", source, "--convert-only", *flags]
    subprocess.run(command, check=True, capture_output=True)
    return out / "model.tflite"


def verdict(packages: str, words: list[object], wanted: np.ndarray) -> str:
    environment = os.environ | {"PYTHONPATH": str(TOOLS / packages), "EGL_PLATFORM": "surfaceless"}
    command = [sys.executable, "-S", *map(str, words)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode or "not supported by GPU delegate" in done.stderr:
        return "refused"
    error = np.linalg.norm(json.loads(done.stdout) - wanted.ravel()) / np.linalg.norm(wanted)
    return f"{error:.1e}"


def main(folder: str, *names: str) -> None:
    print("| Model | TFLite 2.14, CPU | Classic delegate, OpenGL |\n| --- | --- | --- |")
    for name in names:
        source = Path(folder, f"{name}.onnx")
        sample, session = source.with_suffix(".npz"), ort.InferenceSession(source)
        feeds, output = dict(np.load(sample)), session.get_outputs()[0].name
        (wanted,) = session.run([output], feeds)
        with tempfile.TemporaryDirectory() as scratch:
            model = converted(source, "android-classic", Path(scratch, "classic"))
            old, opengl = (
                verdict("tflite-2.14", ["-c", ON_TFLITE, model, sample, output], wanted),
                "",
            )
            if [x.dtype for x in feeds.values()] == [np.float32]:
                model = converted(source, "android-classic-opengl", Path(scratch, "opengl"))
                np.save(x := Path(scratch, "x.npy"), *feeds.values())
                words = [ROOT / "tests/support/in_mediapipe.py", "on_opengl", model, x]
                opengl = verdict("mediapipe", words, wanted)
        print(f"| {name} | {old} | {opengl} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
