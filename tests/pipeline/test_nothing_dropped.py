"""What the user wrote takes effect, or the run says that it did not."""

from pathlib import Path

import pytest

from edgeproof_runners.spool import Spool
from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")

FOREIGN = {  # key: (target, the profile's lines)
    "targets.cuda.int8_weights": ("cuda", "targets: {cuda: {int8_weights: true}}"),
    "targets.cuda.approximate": ("cuda", "targets: {cuda: {approximate: gelu}}"),
    "targets.cuda.engine.dla_core": ("cuda", "targets: {cuda: {engine: {dla_core: 1}}}"),
    "targets.android.engine": ("android", "targets: {android: {engine: {workspace_mib: 1}}}"),
    "inputs.x.min_shape": ("android", "inputs: {x: {min_shape: [1, 3, 16, 20]}}"),
}


@pytest.mark.parametrize("key", FOREIGN)
def test_another_targets_key_gets_a_warning_and_has_no_effect(key):
    target, lines = FOREIGN[key]
    write("net.yaml", f"model: net.onnx\n{lines}")
    said = edgeproof(target, "net.yaml", "--convert-only", "--out", "o")
    assert f"net.yaml:2: {key} has no effect on {target}" in said
    assert stored("o")["settings"] == {}
    assert stored("o")["checks"][0]["limit"] == 0.02


def test_a_targets_own_keys_get_no_warning():
    write("net.yaml", "model: net.onnx\ntargets: {dla: {engine: {dla_core: 1}, approximate: gelu}}")
    edgeproof("dla", "net.yaml", "--convert-only", "--out", "o")
    assert stored("o")["warnings"] == []


def test_a_device_key_that_none_of_its_targets_reads_gets_a_warning():
    write("phone.yaml", "extends: android\nssh: {host: rack}")
    said = edgeproof("android", "net.onnx", "--device", "phone.yaml", "--convert-only")
    assert "phone.yaml:2: ssh has no effect on android" in said


def test_a_target_that_the_profile_has_no_section_for_is_said():
    write("net.yaml", "model: net.onnx\ntargets: {android: {gates: {psnr: 200}}}")
    assert "has no section for cuda" in edgeproof("cuda", "net.yaml", "--convert-only")


def test_two_pins_of_one_name_must_agree():
    save_model("net", "y = Mul(x, gain)", x=(1, 4), gain=(1,))
    job = ("cuda", "net.onnx", "--convert-only", "--pin", "gain=2", "--pin")
    edgeproof(*job, "gain=2")
    assert '"gain" is pinned to 2 and to 3' in edgeproof(*job, "gain=3", status=2)


def test_a_folder_is_run_with_its_links_and_what_is_left_out_is_listed(project):
    write("elsewhere/linked.yaml", f"model: {project}/net.onnx\ntargets: {{cuda: {{}}}}")
    write("models/bench.yaml", "extends: android")
    write("models/phone.yaml", "model: ../net.onnx\ntargets: {android: {}}")
    write("models/heir.yaml", "extends: phone.yaml\ntargets: {cuda: {gates: {psnr: 40}}}")
    Path("models/more").symlink_to(project / "elsewhere")
    Path("models/loop").symlink_to(project / "models")
    said = edgeproof("run", "models", "--target", "cuda", "--convert-only", status=2)
    assert "2 jobs: 1 error, 1 not checked" in said
    assert 'heir.yaml:1: "model" is missing' in said
    assert "bench.yaml was not run: it is a device profile" in said
    assert "phone.yaml was not run: --target" in said


def test_a_comparison_fails_on_a_lost_output_and_refuses_another_target():
    save_model("two", "y = Relu(x) y1 = Neg(x)")
    save_model("one", "y = Relu(x)")
    for target, model in (("cuda", "two"), ("cuda", "one"), ("dla", "one")):
        edgeproof(target, f"{model}.onnx", "--convert-only", "--out", f"{target}-{model}")
    assert "output y1" in edgeproof("compare", "cuda-two", "cuda-one", status=1)
    assert "results of one target" in edgeproof("compare", "cuda-one", "dla-one", status=2)


def test_more_outputs_do_not_read_the_samples_more_often(monkeypatch):
    reads, read = [], Spool.__getitem__
    monkeypatch.setattr(Spool, "__getitem__", lambda *given: reads.append(1) or read(*given))
    save_model("net", " ".join(f"y{i} = Relu(x)" for i in range(40)), x=(1, 8))
    edgeproof("cuda", "net.onnx", "--precision", "fp32")
    assert len(reads) < 40
