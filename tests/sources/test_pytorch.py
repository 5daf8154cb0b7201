import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import edgeproof as api
from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.samples import open_samples
from edgeproof.samples.text import read_lines
from edgeproof.sources.opening import open_source
from edgeproof.sources.pytorch.child.export import Export
from tests.support.commands import edgeproof, stored, write
from tests.support.hub import VOCABULARY, save_hub_model, save_tokenizer

pytestmark = pytest.mark.usefixtures("project")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 32}
NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))

    def forward(self, image):
        return {"features": self.body(image).relu()}

def build():
    return Net(), (torch.rand(1, 3, 8, 8),), {"image": {0: "batch"}}
"""


def built():
    namespace = {}
    exec(NET, namespace)
    return namespace["build"]()[:2]


def gates(report):
    return {check["gate"]: check["status"] for check in report["checks"]}


def test_a_function_is_exported_under_its_own_names():
    write("net.py", NET)
    flags = ["--pin", "batch=2", "--on", "host-cpu", "--out", "out"]
    edgeproof("android", "net.py:build", *flags)
    report = stored("out")
    assert [(port["name"], port["shape"]) for port in report["inputs"]] == [("image", [2, 3, 8, 8])]
    assert [port["name"] for port in report["outputs"]] == ["features"]
    assert "body.0/Conv" in {node["source"] for node in report["placement"]["nodes"]}
    assert gates(report)["export"] == "passed"
    assert "PyTorch" in report["reference"]


def test_a_saved_program_needs_nothing_else():
    module, example = built()
    torch.export.save(torch.export.export(module.eval(), example), "net.pt2")
    edgeproof("cuda", "net.pt2", "--out", "out")
    assert stored("out")["verdict"] == "passed"


def test_a_module_in_training_is_checked_as_it_would_ship_and_left_as_it_was(monkeypatch):
    pair = built()
    assert api.run(pair, "dla", out="out").verdict == "passed"
    assert pair[0].training
    monkeypatch.setattr(Export, "write", lambda *_: pytest.fail("the export was not cached"))
    assert api.run(pair, "cuda", out="again").verdict == "passed"


def test_a_fault_in_the_export_fails_the_run_and_is_blamed(monkeypatch):
    faithful = Export.write

    def faulty(self, path, *arguments):
        faithful(self, path, *arguments)
        model = onnx.load(path, load_external_data=False)
        next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
        onnx.save(model, path)

    monkeypatch.setattr(Export, "write", faulty)
    report = api.run(built(), "android", on="host-cpu", out="out")
    blame = next(check for check in report.checks if check.gate == "export")
    assert (report.verdict, blame.status, blame.output) == ("failed", "failed", "features")
    assert "the exporter is at fault" in blame.detail


def test_a_pickle_is_refused_with_the_lines_that_save_it_properly():
    torch.save(built()[0].state_dict(), "net.pt")
    said = edgeproof("android", "net.pt", status=2)
    assert "torch.export.save(program, 'net.pt2')" in said
    assert "def build():" in said


def test_text_goes_through_the_models_tokenizer_and_init_writes_a_profile_that_runs():
    save_hub_model("bert", "BertModel", vocab_size=VOCABULARY, **SMALL)
    save_tokenizer("bert")
    Path("lines.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\n  a rather longer line \r\n")
    edgeproof("init", "hf:bert", "--inputs", "lines.txt", "--out", "bert.yaml")
    edgeproof("android", "bert.yaml", "--on", "host-cpu", "--out", "out")
    report = stored("out")
    assert report["samples"]["count"] == 2
    assert {port["name"]: port["shape"] for port in report["inputs"]}["input_ids"] == [1, 32]


def test_pictures_go_through_the_models_processor():
    save_hub_model("vit", "ViTForImageClassification", image_size=16, patch_size=8, **SMALL)
    processor = transformers.ViTImageProcessor(
        size={"height": 16, "width": 16}, image_std=[0.2] * 3
    )
    processor.save_pretrained("vit")
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    picture.save("cat.PNG")
    profile = Profile(model="hf:vit", samples="cat.PNG")
    source = open_source(profile)
    wanted = processor(picture, return_tensors="pt")["pixel_values"].numpy()
    np.testing.assert_allclose(open_samples(source, profile).read(0)["pixel_values"], wanted)
    assert source.original.processors["picture"].options["std"] == pytest.approx([0.2] * 3)


def test_sound_is_made_mono_and_resampled():
    from edgeproof.samples.sound import read_sound

    tone = np.sin(np.arange(4410) / 44100 * 2 * np.pi * 440) / 2
    soundfile.write("tone.wav", np.stack([tone, tone], axis=1), 44100)
    wanted = np.sin(np.arange(1600) / 16000 * 2 * np.pi * 440) / 2
    np.testing.assert_allclose(
        read_sound(Path("tone.wav"), 16000)[99:-99], wanted[99:-99], atol=1e-3
    )


@pytest.mark.parametrize(
    ("content", "message"), [("a\nb".encode("utf-16"), "Save it as UTF-8"), (b" \n\n", "no text")]
)
def test_text_that_cannot_be_read_names_the_cause(content, message):
    Path("lines.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_lines(Path("lines.txt"))


def test_a_repositorys_code_is_not_run_unless_asked():
    write("own/config.json", '{"model_type": "own", "auto_map": {"AutoModel": "own.Own"}}')
    write("own/own.py", "open('ran', 'w')")
    assert "trust_remote_code: true" in edgeproof("android", "hf:own", status=2)
    assert not Path("ran").exists()


def test_an_onnx_model_does_not_import_torch():
    run = "edgeproof.run('net.onnx', 'android', on='host-cpu')"
    code = f"import sys, edgeproof; {run}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
