from pathlib import Path

import numpy as np
import pytest

from tests.diagnose.planted import network, save
from tests.support.commands import edgeproof, save_model, stored, write

PLACES = {"android": ("--on", "host-cpu"), "dla": (), "cuda": ()}
HEAD = "model: net.onnx\nsamples: net.npz\n"


def huge_weight(weights, n):
    """One input of b{n} is always zero, and its weights swamp the others of each filter."""
    weights[f"u{n}"][0] = 0
    weights[f"v{n}"][:, 0] = 500


def huge_channel(weights, n):
    """One channel of a{n} is so large that the others round to zero. b{n} scales it back."""
    weights[f"u{n}"][0] *= 1000
    weights[f"v{n}"][:, 0] /= 1000


def searched(folder, target, *ruins, gates="{relative_l2: 0.08}", status=0):
    body, weights, x = network(blocks=6)
    for ruin, block in ruins:
        ruin(weights, block)
    save(folder, body, weights, x)
    write("net.yaml", f"{HEAD}outputs: {{y: {{gates: {gates}}}}}\n")
    words = (target, "net.yaml", "--out", "out", *PLACES[target])
    return edgeproof(*words, "--precision", "auto", status=status), stored("out"), words


@pytest.mark.parametrize("target", PLACES)
@pytest.mark.parametrize(("ruin", "node"), [(huge_weight, "b3"), (huge_channel, "a3")])
def test_the_one_layer_that_int8_ruins_is_alone_kept_high(project, target, ruin, node):
    said, report, words = searched(project, target, (ruin, 3))
    assert (report["precision"], report["settings"]["keep_high"]) == ("int8", [node])
    assert "int8: fails" in said and f"int8 with {node} high: passes; 0 nodes off the" in said

    lines = said[said.rindex("targets:") :]
    write("net.yaml", Path("net.yaml").read_text() + lines)
    assert "high: passes" not in edgeproof(*words)
    assert stored("out")["converted"] == report["converted"]


def test_two_such_layers_are_both_found(project):
    report = searched(project, "dla", (huge_weight, 1), (huge_weight, 4))[1]
    assert sorted(report["settings"]["keep_high"]) == ["b1", "b4"]


def test_a_model_that_int8_suits_keeps_nothing_high(project):
    report = searched(project, "dla")[1]
    assert report["precision"] == "int8" and "keep_high" not in report["settings"]


@pytest.mark.parametrize(("limit", "precision"), [(0.004, "fp16"), (1e-5, "fp32")])
def test_a_tighter_gate_takes_a_higher_precision(project, limit, precision):
    report = searched(project, "android", gates=f"{{relative_l2: {limit}}}")[1]
    assert report["precision"] == precision and "keep_high" not in report["settings"]


def test_where_nothing_passes_the_highest_precision_fails_the_run(project):
    said, report, _ = searched(project, "android", gates="{psnr: 500}", status=1)
    assert report["precision"] == "fp32" and "fp32: fails psnr" in said


def test_with_no_samples_int8_is_not_tried(project):
    Path("net.npz").unlink()
    said = edgeproof("cuda", "net.onnx", "--precision", "auto", "--out", "out")
    assert "int8: not possible: int8 needs real samples" in said
    assert stored("out")["precision"] == "fp16"


def test_fp32_sums_are_tried_before_fp32(project):
    rng = np.random.default_rng(0)
    x, w = (np.float32(rng.uniform(0, 1, shape)) for shape in ((1, 512, 5, 6), (4, 512, 3, 3)))
    save_model("net", "y = Conv(x, w)", {"w": w}, x=x)
    write("net.yaml", f"{HEAD}outputs: {{y: {{gates: {{relative_l2: 0.0005}}}}}}\n")
    said = edgeproof(
        "android", "net.yaml", "--out", "out", "--on", "host-cpu", "--precision", "auto"
    )
    assert "fp16: fails" in said and "in fp16 with fp32 sums" in said
    assert 'accumulate: "fp32"' in said and stored("out")["settings"]["accumulate"] == "fp32"
